"""Small array helpers that the index and the ranker share."""

from typing import Any

import numpy as np
import numpy.ma  # `unique` imports it at its first call, where a fork could leave that locked
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def grown(array: Array, size: int) -> Array:
    """Return the array, or a longer copy padded with zeros if it has fewer than `size` rows."""
    if size <= len(array):
        return array
    longer = np.zeros((size + size // 8, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def ranges(starts: Array, counts: Array) -> Ints:
    """Return `range(start, start + count)` for each pair, joined."""
    ends = np.cumsum(counts, dtype=np.int64)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + counts, counts)


def firsts(values: Array) -> Array:
    """Tell which values have no equal before them."""
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first


def better_in_group(groups: Array, values: Array) -> Ints:
    """Return for each value how many of its group come before it, when the largest is first."""
    order = np.lexsort((-values, groups))
    before = np.empty(len(order), np.intp)
    before[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return before


def near_top(values: Array, count: int) -> Ints:
    """Return the positions of the `count` largest positive values, and of any that tie with the last."""
    # The top of a sample bounds the top of the whole from below, which spares sorting most of a large array.
    sample = values[::8] if len(values) > 32 * count else values[:0]
    floor = np.partition(sample, -count)[-count] if len(sample) else 0
    positive = np.flatnonzero(values >= floor if floor > 0 else values > 0)
    if len(positive) <= count:
        return positive
    kept = values[positive]
    return positive[kept >= np.partition(kept, -count)[-count]]  # type: ignore[no-any-return]


def share(values: Array) -> Floats:
    """Return the values as fractions of the largest."""
    return values / (values.max() or 1)


def rank(values: Array) -> Floats:
    """Return 1 for the largest value and less for each one below it. Equal values get the same."""
    return 1 / np.sqrt(1 + np.searchsorted(np.sort(-values), -values))
