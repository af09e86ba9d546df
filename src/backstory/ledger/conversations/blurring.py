"""Keeps the marks of erased messages out of the store, where they would confirm a guess at the text.

A *blurred* mark has only its first digits, which one message in 256 shares. A log blurs every mark that begins as one
of its erased messages' did, so it need not know which those were. A thread blurs all, since threads fork.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from backstory.formats.reading import MARK_LENGTH
from backstory.ledger import ids
from backstory.ledger.rows import Head

DIGITS = 2
UNBOUND = "erased"  # in place of the hash of a prompt that held an erased message

_REST = "-" * (MARK_LENGTH - DIGITS)


def blurred(marks: str, head: Head) -> str:
    is_thread = ids.is_thread_id(head.id)
    if not (is_thread or head.blurred):
        return marks
    starts = set(_split(head.blurred, DIGITS))
    each = _split(marks, MARK_LENGTH)
    return "".join(mark[:DIGITS] + _REST if is_thread or mark[:DIGITS] in starts else mark for mark in each)


def with_blurred(head: Head, more: Iterable[str] = ()) -> Head:
    """Return the head with its own marks blurred, and with `more` first digits to blur from now on."""
    if starts := set(more):
        head = replace(head, blurred="".join(sorted(starts.union(_split(head.blurred, DIGITS)))))
    habits = head.habits and replace(head.habits, opening=blurred(head.habits.opening, head))
    return replace(head, trail=blurred(head.trail, head), habits=habits)


def agree(one: str, other: str) -> bool:
    """Tell whether two marks may be of the same message."""
    return one == other or (one[:DIGITS] == other[:DIGITS] and _REST in (one[DIGITS:], other[DIGITS:]))


def agreement(one: str, other: str) -> list[bool]:
    """Compare two trails mark by mark, from their ends."""
    return list(map(agree, *(reversed(list(_split(trail, MARK_LENGTH))) for trail in (one, other))))


def _split(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(0, len(text), length))
