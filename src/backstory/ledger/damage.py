"""Tells a row that is missing from one that was never there."""

from collections.abc import Iterable
from itertools import pairwise

from backstory.errors import Damaged
from backstory.ledger.rows import Head, Stretches


def in_conversation(name: str, cause: Damaged | str) -> Damaged:
    return Damaged(f"The conversation {name!r} is damaged. {cause}")


def gaps(seqs: Iterable[int], after: int, through: int) -> Stretches:
    """Return the stretches with `after < seq <= through` that have none of the seqs."""
    bounds = [after, *sorted(seq for seq in seqs if after < seq <= through), through + 1]
    return tuple((low + 1, high - 1) for low, high in pairwise(bounds) if high - low > 1)


def first_missing(head: Head, seqs: Iterable[int], after: int, through: int) -> int | None:
    """Return the first seq in the range that the head vouches for, and that is not among those read."""
    for first, last in gaps(seqs, after, min(through, head.last)):
        for low, high in head.gaps:
            first = high + 1 if low <= first <= high else first
        if first <= last:
            return first
    return None
