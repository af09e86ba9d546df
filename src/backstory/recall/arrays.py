"""Small array helpers that the index and the ranker share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def grown(array: Array, size: int) -> Array:
    """Return the array, or a longer copy padded with zeros if it has fewer than `size` rows."""
    if size <= len(array):
        return array
    longer = np.zeros((size + size // 4, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def ranges(starts: Array, counts: Array) -> Ints:
    """Return `range(start, start + count)` for each pair, joined."""
    ends = np.cumsum(counts, dtype=np.int64)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + counts, counts)


def near_top(values: Array, count: int) -> Ints:
    """Return the positions of the `count` largest positive values, and of any that tie with the last."""
    positive = np.flatnonzero(values > 0)
    if len(positive) <= count:
        return positive
    kept = values[positive]
    return positive[kept >= np.partition(kept, -count)[-count]]  # type: ignore[no-any-return]
