"""The end of a conversation, as far back as a prompt can reach."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from backstory.ledger import ids
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.branches import plan_move
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.steps import continues, steps_of
from backstory.ledger.rows import Head, Line, Record
from backstory.ledger.shelf import FIRST_PAGE, Shelf
from backstory.records import Digest
from backstory.turn import rider
from backstory.turn.prompt.step import Step, extended
from backstory.turn.prompt.sums import Sums
from backstory.turn.rider import Rider

_MOST_CHARACTERS_PER_TOKEN = 8
_LINE_BYTES = 1500


@dataclass(frozen=True, slots=True)
class Tail:
    log: Log
    view: View
    digest: Digest | None
    start: int  # the steps hold the live entries after this seq
    opening: Step | None  # the user's message before `start` that the first step is still working on
    lead: Step | None  # the step at `start`, which is kept if what comes next belongs to it
    steps: list[Step]
    reach: float  # the largest window that it holds enough for
    expires: float = math.inf  # when a note that it quotes does
    nbytes: int = _LINE_BYTES
    sums: Sums = field(default_factory=Sums)
    leaving: tuple[str, ...] = ()  # the ids that this turn's commit will set aside

    def steps_with(self, lines: Sequence[Line], riders: Mapping[int, Rider]) -> list[Step]:
        if self.lead and lines and not self.steps and continues(self.lead.lines[-1], lines[0]):
            return extended(self.log.key, [self.lead], lines, riders)
        return extended(self.log.key, self.steps, lines, riders)

    def last_turn(self) -> str:
        """Return the user's last message and its answer, which a follow-up is searched with."""
        texts: list[str] = []
        for step in reversed(self.steps[-8:]):
            texts[:0] = [line.reading.content.text for line in step.lines]
            if step.is_user:
                break
        return "\n".join(filter(None, texts))

    def with_lines(self, view: View, lines: Sequence[Line], riders: Mapping[int, Rider]) -> "Tail":
        quoted = [match.source for each in riders.values() for match in each.matches]
        return replace(
            self,
            view=view,
            steps=self.steps_with(lines, riders),
            expires=min([self.expires, *(source.expires for source in quoted if source.expires is not None)]),
            nbytes=self.nbytes + sum(map(_nbytes, lines)) + sum(len(source.text) for source in quoted),
        )

    def with_records(self, view: View, records: Iterable[Record], also: Sequence[Shelf]) -> "Tail":
        lines = [record.line() for record in records if record.live]
        return self.with_lines(view, lines, _riders(self.log, also, lines))

    def branched(self, tip: int, limit: int, also: Sequence[Shelf]) -> "Tail":
        """Return the tail as it will be once the live branch ends at `tip`."""
        log, head = self.log, self.view.head
        move = plan_move(log, head, tip, head.last)
        newest_first = chain(reversed(move.revived), log.records(move.head.cut, move.fork, reverse=True))
        moved = _read(log, self.view, move.head, newest_first, limit, also)
        return replace(moved, leaving=tuple(ids.entry_id(log.key, record.seq) for record in move.hidden))


def read(log: Log, view: View, limit: int, also: Sequence[Shelf]) -> Tail:
    """Read enough for a window of `limit` tokens. `also` has the other shelves that quotes may be read from."""
    return _read(log, view, view.head, log.records(view.head.cut, view.head.last, reverse=True), limit, also)


def _read(log: Log, view: View, head: Head, newest_first: Iterable[Record], limit: int, also: Sequence[Shelf]) -> Tail:
    start, reach = head.cut, math.inf
    lines: list[Line] = []
    characters = 0
    for line in (record.line() for record in newest_first if record.live):
        lines.append(line)
        characters += len(line.reading.content.text) + 4 * _MOST_CHARACTERS_PER_TOKEN
        if characters > limit * _MOST_CHARACTERS_PER_TOKEN and len(lines) > FIRST_PAGE:
            reach = limit
            break
    lines.reverse()
    if reach == limit:  # no prompt reaches this far, and the oldest step that was read may be only half of one
        oldest = next(steps_of(lines))
        start, lines = oldest[-1].record.seq, lines[len(oldest) :]
    mid_turn = start and (not lines or lines[0].reading.role != "user")
    asked = log.record(lines[0].record.user_seq if lines else head.user_seq) if mid_turn else None
    opening = [asked.line()] if asked and asked.live else []
    riders = _riders(log, also, opening + lines)
    first = next(iter(extended(log.key, [], opening, riders)), None)
    lead = _step_ending_at(log, start) if mid_turn else None
    empty = Tail(log, view, digests.ending_at(log, head.digest), start, first, lead, [], reach)
    return empty.with_lines(view, lines, riders)


def _step_ending_at(log: Log, seq: int) -> Step | None:
    """Return the assistant's step that ends here. A caller's own `compact` can end in the middle of one."""
    lines: list[Line] = []
    for line in (record.line() for record in log.records(through=seq, reverse=True, first=8) if record.live):
        if lines and not continues(line, lines[0]):
            break
        lines.insert(0, line)
    return Step(log.key, lines) if lines and lines[0].reading.role == "assistant" else None


def _riders(log: Log, also: Sequence[Shelf], lines: Sequence[Line]) -> dict[int, Rider]:
    return rider.resolve(log.shelf, also, {record.seq: record.rider for record, _ in lines})


def _nbytes(line: Line) -> int:
    reading = line.reading
    contents = reading.contents
    media = sum(2 * sum(map(len, content.images)) + content.files * 2**20 for content in contents)
    return _LINE_BYTES + media + 2 * sum(len(content.text) for content in contents) + 8 * reading.hidden_tokens
