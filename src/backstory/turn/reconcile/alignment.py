"""Compares the history that a request carries with the log's, and amends the log's to what the application sent."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import chain, dropwhile, islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from backstory.formats.base import Format
from backstory.formats.likeness import is_same, is_within
from backstory.ledger.conversations import traces
from backstory.ledger.conversations.amendments import Amendments
from backstory.ledger.conversations.branches import back_from
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Head, Record, Resent, Spoken
from backstory.turn.incoming import Incoming, Sent
from backstory.turn.reconcile import pairing
from backstory.turn.reconcile.anchor import Anchor
from backstory.turn.reconcile.pairing import Slot
from backstory.turn.request import Request
from backstory.turn.tail import Tail

_MOST_LEFT_OUT = 10_000  # entries between two messages of a request


class Aligned(NamedTuple):
    seqs: Sequence[int] = ()  # for each position up to the anchor: its entry's, or else that of the one before it
    amendments: Amendments = Amendments()
    preamble: range = range(0)  # the first positions, if the log has nothing that they stand for


def state_of(log: Log, head: Head) -> tuple[int, int, int]:
    """While this is unchanged, so is every entry that a request was aligned with."""
    return log.shelf.era, head.revision, head.amendments


def align(request: Request, tail: Tail, anchor: Anchor) -> Aligned:
    incoming, head, last = request.incoming, tail.view.head, request.last
    stop, is_at_tip = incoming.after_reply(anchor.position), anchor.end == head.tip
    known: Sequence[int] = ()
    if is_at_tip and last and last.state == state_of(tail.log, head):
        known = last.seqs[incoming.reused.start : incoming.reused.stop][:stop]
    # The last known entry is compared again, since what follows it may be resent as a part of it.
    start = bisect_left(known, known[-1]) if known else 0
    seqs = _as_in_tail(incoming, tail, range(start, stop)) if is_at_tip else None
    if seqs and (not start or seqs[0] == known[start]):
        return Aligned([*known[:start], *seqs])
    return _Alignment(incoming, tail, anchor, known[:start]).result()


def _as_in_tail(incoming: Incoming, tail: Tail, positions: range) -> list[int] | None:
    """Return the seqs of the tail's last messages, if the request has just those there."""
    lines = (line for step in reversed(tail.steps) for line in reversed(step.lines))
    pairs = zip(reversed(positions), lines, strict=False)
    seqs = [
        r.seq
        for _, (r, _) in takewhile(lambda p: _is_as_stored(incoming.wire, incoming.history[p[0]], p[1].record), pairs)
    ]
    return seqs[::-1] if len(seqs) == len(positions) else None


def _is_as_stored(wire: Format, sent: Sent, record: Record) -> bool:
    if record.format == wire.name and not record.interrupted:
        return is_same(sent.message, record.message)
    return sent.mark == record.mark and (record.interrupted or is_within(record.read(), [sent.reading]))


class _Alignment:
    """Works back from the anchor, so its lists have the newest first."""

    def __init__(self, incoming: Incoming, tail: Tail, anchor: Anchor, known: Sequence[int]) -> None:
        self._incoming, self._log, self._known = incoming, tail.log, known
        self._stop = incoming.after_reply(anchor.position)
        count = self._stop - len(known)
        records = back_from(self._log, anchor.end, known[-1] if known else 0, first=2 * count + 16)
        self._unread = chain.from_iterable(map(pairing.slots_of, records))
        self._slots = list(islice(self._unread, None if known else 2 * count + 16))
        self._may_be_erased = bool(tail.view.epoch and tail.view.head.revision)
        self._positions = self._unerased(range(len(known), self._stop))[::-1]
        self._owners: dict[int, Record] = {}  # by position
        self._withheld = set(range(len(known), self._stop)).difference(self._positions)
        self._preamble = range(0)
        self._pair(anchor)

    def result(self) -> Aligned:
        sent_for: dict[int, list[int]] = defaultdict(list)
        seqs, owner = list(self._known), None
        first = self._owners[min(self._owners)] if self._owners else None
        for position in range(len(seqs), self._stop):
            if position not in self._withheld and position not in self._preamble:
                owner = self._owners.get(position) or owner or first  # an inserted message goes with the one before it
                sent_for[owner.seq if owner else 0].append(position)
            seqs.append(owner.seq if owner else seqs[-1] if seqs else 0)
        return Aligned(seqs, self._amendments(self._span(sent_for), sent_for, seqs), self._preamble)

    def _unerased(self, positions: range) -> list[int]:
        if not self._may_be_erased:
            return list(positions)
        incoming, stored = self._incoming, {slot.mark for slot in self._slots}
        unknown = [position for position in positions if incoming.mark(position) not in stored]
        wanted = [incoming.mark(i) and traces.after(incoming.mark_before(i), incoming.mark(i)) for i in unknown]
        left = traces.left(self._log, wanted) if unknown else []
        erased = set()
        for position, has_trace in zip(unknown, left, strict=True):
            if has_trace or (position - 1 in erased and incoming.reading(position).role == "assistant"):
                erased.add(position)  # no trace knows a reworked reply, so that goes with its question
        return [position for position in positions if position not in erased]

    def _pair(self, anchor: Anchor) -> None:
        positions, slots = self._positions, self._slots
        # The anchor is known to be the last reply, even if it is reworked into an older one's words.
        newest = next((slot for slot in slots if slot.mark or slot.record.erased), None)
        marks = [self._incoming.mark(position) for position in positions]
        if newest and newest.mark and anchor.position in positions and newest.record.seq >= anchor.end:
            marks[positions.index(anchor.position)] = newest.mark
        pairs = list(pairing.by_marks(marks, [slot.mark for slot in slots]))
        if any(marks[pairs[-1][0] + 1 if pairs else 0 :]) and (more := list(islice(self._unread, _MOST_LEFT_OUT))):
            slots += more
            pairs = list(pairing.by_marks(marks, [slot.mark for slot in slots]))
        i = j = 0
        for next_i, next_j in pairs:
            self._pair_gap(positions[i:next_i], slots[j:next_j])
            self._owners[positions[next_i]] = slots[next_j].record
            i, j = next_i + 1, next_j + 1
        (self._pair_gap if self._known else self._pair_edge)(positions[i:], slots[j:])

    def _pair_gap(self, positions: list[int], slots: list[Slot], *, has_erased: bool = False) -> None:
        """Beside a tombstone, a message that is no rework of a live entry is taken to be what was erased."""
        has_erased = has_erased or any(slot.record.erased for slot in slots)
        sent = [self._incoming.history[position] for position in positions]
        self._owners |= {positions[i]: slots[j].record for i, j in pairing.in_gap(sent, slots, by_role=not has_erased)}
        if has_erased:
            self._withheld.update(position for position in positions if position not in self._owners)

    def _pair_edge(self, positions: list[int], slots: list[Slot]) -> None:
        """Pair the messages before the first that is known. The entries before that one may just be older."""
        if not positions:
            return
        nearby, is_all = slots[: len(positions)], len(slots) <= len(positions)
        was_emptied = len(slots) < len(positions) and self._may_be_erased and traces.any_left(self._log)
        if is_all or any(slot.record.erased for slot in nearby):
            self._pair_gap(positions, nearby, has_erased=was_emptied)
        else:
            sent = [self._incoming.history[position] for position in positions]
            self._owners |= {positions[i]: slots[j].record for i, j in pairing.at_edge(sent, nearby)}
        if unknown := [*takewhile(lambda i: i not in self._owners and i not in self._withheld, range(self._stop))]:
            self._preamble = range(len(unknown))

    def _span(self, sent_for: dict[int, list[int]]) -> list[Record]:
        """Return the live entries from the first that the request carries to its anchor, oldest first."""
        records = list({slot.record.seq: slot.record for slot in reversed(self._slots)}.values())
        if not self._known:
            first = next((i for i, record in enumerate(records) if record.seq in sent_for), len(records))
            if first < len(records) and not self._is_unchanged(records[first], sent_for[records[first].seq]):
                # The reasoning before a reply is refused without the reply as it was.
                batch = records[first].batch
                while first and records[first - 1].batch == batch and not records[first - 1].mark:
                    first -= 1
            records = _without_older(records[first:], sent_for)
        return [record for record in records if not record.erased]

    def _is_unchanged(self, record: Record, positions: list[int]) -> bool:
        sent = [self._incoming.history[position] for position in positions]
        if len(sent) != 1:
            return False
        # An erasure takes a provider's summary out of its entry, and a resend must not put it back.
        had_summary = self._may_be_erased and sent[0].reading.summary is not None and record.read().summary is None
        return had_summary or _is_as_stored(self._incoming.wire, sent[0], record)

    def _amendments(self, span: list[Record], sent_for: dict[int, list[int]], seqs: list[int]) -> Amendments:
        incoming, records, rewritten = self._incoming, {}, []
        for record in span:
            positions, old = sent_for.get(record.seq, []), record.resent
            if old and _is_resent_as(old, incoming.wire, [incoming.history[position] for position in positions]):
                continue
            new = None if self._is_unchanged(record, positions) else self._resent(record, positions, seqs)
            if new or old:
                records[record.seq] = replace(record, resent=new)
                rewritten += [record.seq] * any(each.omits or len(each.messages) > 1 for each in (old, new) if each)
        return Amendments(records, min(rewritten, default=0), list(self._spoken(span, sent_for, records)))

    def _spoken(
        self, span: list[Record], sent_for: dict[int, list[int]], amended: Container[int]
    ) -> Iterator[tuple[str, int, Spoken]]:
        """Yield the rows by which a later request finds the replies that changed, or whose questions did."""
        incoming, ends = self._incoming, {record.batch: record.seq for record in span}
        for record in (record for record in span if record.seq in amended or record.parent in amended):
            end = ends[record.batch] if record.reply else record.seq
            for position in sent_for.get(record.seq, ()):
                if incoming.reading(position).role == "assistant" and (mark := incoming.mark(position)):
                    yield mark, record.seq, Spoken(incoming.trail(position), end, record.reply)

    def _resent(self, record: Record, positions: list[int], seqs: list[int]) -> Resent:
        history, reading = self._incoming.history, record.read()
        sent = [history[position] for position in positions]
        versions = [each.reading for each in sent]
        if not sent and reading.role == "assistant" and not record.reply:  # a prefill may be joined to its reply
            versions = [each.reading for each in history[bisect_left(seqs, record.seq) :][:1]]
        omits = reading.role != "system" and not is_within(reading, versions)
        return Resent(self._incoming.wire.name, tuple(s.message for s in sent), tuple(s.mark for s in sent), omits)


def _is_resent_as(resent: Resent, wire: Format, sent: list[Sent]) -> bool:
    if resent.marks != tuple(each.mark for each in sent):
        return False
    return resent.format != wire.name or all(map(is_same, resent.messages, (each.message for each in sent)))


def _without_older(records: list[Record], sent_for: dict[int, list[int]]) -> list[Record]:
    """A fixed greeting or examples may open every window. The entries between those and the window are only older."""
    opening = list(takewhile(lambda record: record.seq in sent_for, records))
    skipped: Iterator[Record] = takewhile(lambda record: record.seq not in sent_for, records[len(opening) :])
    if not opening or opening[0].parent or any(record.reply for record in opening):
        return records
    if opening[-1].user_seq == opening[-1].seq or not any(r.reply and r.batch == opening[-1].batch for r in skipped):
        return records
    return [*opening, *dropwhile(lambda record: record.seq not in sent_for, records[len(opening) :])]
