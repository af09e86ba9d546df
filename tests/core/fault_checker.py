"""Judges the fault test's journal. A moment is the number of a line in it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Turn:
    id: str
    user: str
    chat: str
    speaker: str
    asking: int
    prompted: float = math.inf
    answered: float = math.inf
    saved: float = math.inf
    refused: float = math.inf
    read: list = field(default_factory=list)


@dataclass
class Erasure:
    reach: dict
    tries: list = field(default_factory=list)  # [began, acknowledged]

    def covers(self, turn, token):
        facts = {"token": token, "chat": turn.chat, "speaker": turn.speaker if token[0] == "Q" else None}
        return all(facts[name] == self.reach[name] for name in facts if name in self.reach)


class Checker:
    def __init__(self, lines):
        self._lines = list(lines)
        self.counts = Counter(line["kind"] for line in self._lines)
        self.faults = []
        self._turns, self._in_chat, self._erasures = {}, defaultdict(list), defaultdict(dict)
        self._began, self._seqs, self._fates = {}, {}, {}
        self._read()
        for moment, line in enumerate(self._lines):
            self._judge(moment, line)

    def _read(self):
        erasures = {}
        for moment, line in enumerate(self._lines):
            kind, id = line["kind"], line["id"]
            self._began.setdefault(id, moment)
            if kind == "asking":
                self._turns[id] = Turn(id, line["user"], line["chat"], line["speaker"], moment)
                self._in_chat[line["chat"]].append(self._turns[id])
            elif kind in ("prompted", "answered", "saved", "refused"):
                setattr(self._turns[id], kind, moment)
                self._turns[id].read += line.get("shown", ())
            elif kind == "erasing":
                erasures[id] = self._erasures[line["user"]].setdefault(id, Erasure(line))
                erasures[id].tries.append([moment, math.inf])
            elif kind == "erased":
                # An unacknowledged try can land until a later one is acknowledged.
                for attempt in erasures[id].tries:
                    attempt[1] = min(attempt[1], moment)

    def _fate(self, token):
        """Return the moments from which the message may be gone, and must be."""
        if token not in self._fates:
            turn = self._turns[token[1:]]
            tries = [each for e in self._erasures[turn.user].values() if e.covers(turn, token) for each in e.tries]
            self._fates[token] = (
                min((began for began, ended in tries if ended > turn.asking), default=math.inf),
                min((ended for began, ended in tries if began > turn.prompted), default=math.inf),
            )
        return self._fates[token]

    def _judge(self, moment, line):
        id, log = line["id"], {int(seq): token for seq, token in line.get("log", {}).items()}
        for token in {*line.get("shown", ()), *log.values()}:
            turn = self._turns[token[1:]]
            self._require(self._fate(token)[1] > self._began[id], "an erased message came back", token)
            if turn.refused < math.inf and turn.id != id:
                # If the answer to its commit was lost, a turn can land and be erased before its writer hears of it.
                erased_since = max(self._began[id], self._fate(token)[0]) < turn.refused
                self._require(erased_since, "a refused turn was stored", token)
        if line["kind"] == "saved":
            self._place(self._turns[id].chat, log)
            outlasted = any(self._fate(token)[1] < self._turns[id].answered for token in self._turns[id].read)
            self._require(not outlasted, "a turn was saved after what it had read was erased", id)
            for token in {"Q" + id, "A" + id} - set(log.values()):
                self._require(self._fate(token)[0] < moment, "a turn was acknowledged in part", token)
        elif line["kind"] == "refused":
            turn = self._turns[id]
            tries = [each for erasure in self._erasures[turn.user].values() for each in erasure.tries]
            overlaps = any(began < moment and ended > turn.asking for began, ended in tries)
            self._require(overlaps, "a turn was refused though nothing was being erased", id)
        elif line["kind"] == "looked":
            self._require(not line["torn"], "a message was cut short", line["chat"])
            self._place(line["chat"], log)
            self._judge_log(line["chat"], log, self._began[id], moment)

    def _place(self, chat, log):
        for seq, token in log.items():
            self._require(self._turns[token[1:]].chat == chat, "a message is in another conversation", token)
            self._require(self._seqs.setdefault((chat, seq), token) == token, "a seq was used twice", token)
            first = seq - (token[0] == "A")
            self._require(self._seqs.setdefault(token[1:], first) == first, "a turn was doubled or parted", token)

    def _judge_log(self, chat, log, began, ended):
        present = set(log.values())
        for turn in self._in_chat[chat]:
            pair = {"Q" + turn.id, "A" + turn.id}
            if turn.saved < began or pair & present:
                for token in pair - present:
                    self._require(self._fate(token)[0] < ended, "a message was lost", token)

    def _require(self, holds, fault, subject):
        if not holds:
            self.faults.append(f"{fault}: {subject}")
