"""Which passages hold which terms.

A posting is one uint64: term, row and passage. They lie in a few sorted runs, each much smaller than the one before,
so adding a message sorts only a short run and a look-up is a few binary searches.
"""

import numpy as np

from backstory.recall.arrays import Array, Ints, ranges

MOST_ROWS = 2**24
_RATIO = 32
_BULK = 10_000  # postings, as from a pack: keeping the usual ratio would copy them too often


class Postings:
    """The inverted index of one user."""

    def __init__(self) -> None:
        self._runs: list[Array] = []

    @property
    def nbytes(self) -> int:
        """The memory in use."""
        return sum(run.nbytes for run in self._runs)

    def add(self, terms: Array, rows: Array, passages: Array) -> None:
        """Add one posting for each position of the three arrays."""
        run = np.sort(terms.astype(np.uint64) << 32 | rows.astype(np.uint64) << 8 | passages)
        ratio = 2 if len(run) >= _BULK else _RATIO
        while self._runs and len(self._runs[-1]) < ratio * max(len(run), 256):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")  # merges two sorted halves in linear time
        self._runs.append(run)

    def keep(self, alive: Array) -> None:
        """Drop the postings of rows that are not alive."""
        self._runs = [run[alive[run.astype(np.uint32) >> 8]] for run in self._runs]

    def find(self, terms: Array, most: Array) -> tuple[Ints, Ints, Ints]:
        """Return the terms' postings as: which term, row, passage. A term with more than its `most` gives none."""
        order = np.argsort(terms)  # searching in order stays within the processor's cache
        low, most = terms[order].astype(np.uint64) << 32, most[order]
        bounds = [(run.searchsorted(low), run.searchsorted(low | 0xFFFFFFFF, "right")) for run in self._runs]
        wanted = sum(end - start for start, end in bounds) <= most
        which, found = [np.empty(0, np.intp)], [np.empty(0, np.uint64)]
        for run, (start, end) in zip(self._runs, bounds, strict=True):
            counts = (end - start) * wanted
            which.append(np.repeat(order, counts))
            found.append(run[ranges(start, counts)])
        keys = np.concatenate(found).view(np.int64)
        return np.concatenate(which), keys >> 8 & MOST_ROWS - 1, keys & 255
