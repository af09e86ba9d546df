"""The end of a conversation, as far back as a prompt can reach."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from backstory.ledger import ids
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.amendments import Amendments, seqs_in
from backstory.ledger.conversations.branches import Move, joined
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
    left_out: frozenset[str]  # the ids of the entries that the application resends with omissions
    expires: float = math.inf  # when a note that it quotes does
    nbytes: int = _LINE_BYTES
    sums: Sums = field(default_factory=Sums)
    leaving: tuple[str, ...] = ()  # the ids of the live branch's entries that this turn branches away from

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
            nbytes=self.nbytes
            + sum(_LINE_BYTES + line.reading.nbytes() for line in lines)
            + sum(len(source.text) for source in quoted),
        )

    def with_records(self, view: View, records: Iterable[Record], also: Sequence[Shelf]) -> "Tail":
        lines = [line for record in records for line in record.lines()]
        return self.with_lines(view, lines, _riders(self.log, also, lines, self.left_out))

    def revised(
        self, move: Move | None, amendments: Amendments, limit: int, also: Sequence[Shelf], *, widens: bool
    ) -> "Tail":
        """Return the tail as it would be after the move, the amendments and widening. Its view stays the store's."""
        log, stored = self.log, self.view.head
        head = amendments.head(log, move.head if move else stored)
        head = digests.widened(log, head) if widens else head
        left_out = _left_out(log, head)

        def amended(records: Iterable[Record]) -> Iterator[Record]:
            return (amendments.records.get(record.seq, record) for record in records)

        if move:
            newest_first = chain(
                map(joined, amended(reversed(move.joining))), amended(log.records(head.cut, move.fork, reverse=True))
            )
            leaving = tuple(ids.entry_id(log.key, record.seq) for record in move.leaving)
            return replace(_read(log, self.view, head, newest_first, limit, also), leaving=leaving)
        first, quoted = (
            min(amendments.records, default=0),
            (match for step in self.steps for match in step.rider.matches),
        )
        if (
            widens
            or first <= self.start
            or (left_out - self.left_out and any(match.source.id in left_out for match in quoted))
        ):
            return _read(log, self.view, head, amended(log.records(head.cut, head.last, reverse=True)), limit, also)
        steps = self.steps[: bisect_left(self.steps, first, key=lambda step: step.last_seq)]
        while steps and len(steps) < len(self.steps) and steps[-1].last_seq == self.steps[len(steps)].first_seq:
            steps.pop()
        later = amended(log.records(steps[-1].last_seq if steps else self.start, head.last))
        return replace(self, steps=steps, left_out=left_out).with_records(self.view, later, also)


def read(log: Log, view: View, limit: int, also: Sequence[Shelf]) -> Tail:
    """Read enough for a window of `limit` tokens. `also` has the other shelves that quotes may be read from."""
    return _read(log, view, view.head, log.records(view.head.cut, view.head.last, reverse=True), limit, also)


def _read(log: Log, view: View, head: Head, newest_first: Iterable[Record], limit: int, also: Sequence[Shelf]) -> Tail:
    start, reach, left_out = head.cut, math.inf, _left_out(log, head)
    lines: list[Line] = []
    characters = 0
    for record in newest_first:
        lines += reversed(own := record.lines())
        characters += sum(len(line.reading.content.text) + 4 * _MOST_CHARACTERS_PER_TOKEN for line in own)
        if characters > limit * _MOST_CHARACTERS_PER_TOKEN and len(lines) > FIRST_PAGE:
            reach = limit
            break
    lines.reverse()
    if reach == limit:  # no prompt reaches this far, and the oldest step that was read may be only half of one
        start = next(steps_of(lines))[-1].record.seq
        lines = [line for line in lines if line.record.seq > start]
    mid_turn = start and (not lines or lines[0].reading.role != "user")
    asked = log.record(lines[0].record.user_seq if lines else head.user_seq) if mid_turn else None
    opening = asked.lines()[:1] if asked and asked.seq <= start else []
    riders = _riders(log, also, opening + lines, left_out)
    first = next(iter(extended(log.key, [], opening, riders)), None)
    lead = _step_ending_at(log, start) if mid_turn else None
    empty = Tail(log, view, digests.ending_at(log, head.digest), start, first, lead, [], reach, left_out)
    return empty.with_lines(view, lines, riders)


def _left_out(log: Log, head: Head) -> frozenset[str]:
    return frozenset(ids.entry_id(log.key, seq) for seq in seqs_in(head.left_out))


def _step_ending_at(log: Log, seq: int) -> Step | None:
    """Return the assistant's step that ends here. A caller's own `compact` can end in the middle of one."""
    lines: list[Line] = []
    for line in (line for record in log.records(through=seq, reverse=True, first=8) for line in record.lines()[::-1]):
        if lines and not continues(line, lines[0]):
            break
        lines.insert(0, line)
    return Step(log.key, lines) if lines and lines[0].reading.role == "assistant" else None


def _riders(log: Log, also: Sequence[Shelf], lines: Sequence[Line], left_out: frozenset[str]) -> dict[int, Rider]:
    stored = {record.seq: record.rider for record, _ in lines}
    return rider.resolve(log.shelf, also, {seq: row and row.without(left_out) for seq, row in stored.items()})
