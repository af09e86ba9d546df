"""Pairs the messages that a request carries with the entries that they stand for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from backstory.formats import FORMATS
from backstory.formats.likeness import is_reworked, resemblance
from backstory.formats.reading import Reading
from backstory.ledger.rows import Record
from backstory.turn.incoming import Sent

_RUN = 4  # of marks that agree, which count in favour of picking up there
_LOOK_BACK = 8
_RESEMBLES = 0.5


class Slot(NamedTuple):
    """One message of an entry, as its client last sent it."""

    record: Record
    mark: str
    number: int | None = None  # among the resent messages

    def read(self) -> Reading:
        if self.record.resent is None or self.number is None:
            return self.record.read()
        return FORMATS[self.record.resent.format].read(self.record.resent.messages[self.number])


def slots_of(record: Record) -> list[Slot]:
    """Return them newest first. An entry that was left out has one too, since it may come back."""
    marks = record.resent.marks if record.resent else ()
    return [Slot(record, mark, number) for number, mark in enumerate(marks)][::-1] or [Slot(record, record.mark)]


def by_marks(sent: Sequence[str], stored: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the positions of equal marks, in order. After a difference it picks up at the nearest that agree."""
    places = defaultdict(list)
    for j, mark in enumerate(stored):
        places[mark].append(j)
    i = j = 0
    while i < len(sent) and j < len(stored):
        if not sent[i] or sent[i] != stored[j]:
            if (nearest := _nearest(sent, stored, places, i, j)) is None:
                return
            i, j = nearest
        yield i, j
        i, j = i + 1, j + 1


def _nearest(
    sent: Sequence[str], stored: Sequence[str], places: dict[str, list[int]], i: int, j: int
) -> tuple[int, int] | None:
    best, least = None, len(sent) + len(stored)
    for a in range(i, len(sent)):
        if a - i - _RUN >= least:
            break
        later = places.get(sent[a], []) if sent[a] else []
        for b in later[(first := bisect_left(later, j)) : first + _RUN]:
            pairs = zip(sent[a : a + _RUN], stored[b : b + _RUN], strict=False)
            if (cost := a - i + b - j - sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))) < least:
                best, least = (a, b), cost
    return best


def in_gap(sent: Sequence[Sent], slots: Sequence[Slot], *, by_role: bool) -> Iterator[tuple[int, int]]:
    """Pair messages whose marks differ: each with an entry that it is a rework of, or else one of the same role."""
    j = 0
    for i, each in enumerate(sent):
        nearby = [(k, slots[k].read()) for k in range(j, min(j + _LOOK_BACK, len(slots))) if not slots[k].record.erased]
        match = next((k for k, reading in nearby if is_reworked(reading, each.reading)), None)
        if match is None and by_role:
            match = next((k for k, reading in nearby if _is_of_a_kind(reading, each.reading)), None)
        if match is not None:
            yield i, match
            j = match + 1


def at_edge(sent: Sequence[Sent], slots: Sequence[Slot]) -> Iterator[tuple[int, int]]:
    """Pair the first messages of a window, for as long as each is clearly a version of the entry in its place."""
    for i, (each, slot) in enumerate(zip(sent, slots, strict=False)):
        reading = None if slot.record.erased else slot.read()
        if not (reading and _is_of_a_kind(reading, each.reading)):
            return
        if not (
            reading.role == "tool"
            or is_reworked(reading, each.reading)
            or resemblance(reading, each.reading) >= _RESEMBLES
        ):
            return
        yield i, i


def _is_of_a_kind(one: Reading, other: Reading) -> bool:
    return (one.role, one.silent) == (other.role, other.silent)
