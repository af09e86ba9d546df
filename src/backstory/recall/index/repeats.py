"""Counts how many different messages have each line or sentence, to tell which of those are boilerplate."""

import numpy as np

from backstory.recall.arrays import Array
from backstory.recall.index.batch import Batch
from backstory.recall.index.postings import Postings
from backstory.recall.text.boilerplate import LEAST_MESSAGES

_MOST_COPIES = 500  # a piece that so many have, and that is still not repeated, is of one message sent over and over


class Repeats:
    def __init__(self) -> None:
        self.hashes: set[int] = set()  # only ever added to, so other threads may look a hash up
        self._holders = Postings()
        self.keep = self._holders.keep

    @property
    def nbytes(self) -> int:
        return self._holders.nbytes + 64 * len(self.hashes)

    def add(self, rows: Array, batch: Batch, fingerprints: Array) -> list[int]:
        """Count the rows' pieces, and return the rows, new or old, that may have more boilerplate than is known."""
        hashes = np.frombuffer(batch.pieces, "<u4")
        if not len(hashes):
            return []
        owners = np.repeat(rows, batch.piece_counts)
        is_known = np.fromiter(map(self.hashes.__contains__, hashes.tolist()), bool, len(hashes))
        self._holders.add(hashes[~is_known], owners[~is_known], np.zeros(1, np.uint8))
        counted, in_batch = np.unique(hashes[~is_known], return_counts=True)
        which, holders, _ = self._holders.find(counted, _MOST_COPIES + in_batch)
        different = np.unique(which.astype(np.int64) << 32 | fingerprints[holders]) >> 32
        is_repeated = np.bincount(different, minlength=len(counted)) >= LEAST_MESSAGES
        self.hashes.update(counted[is_repeated].tolist())
        without_any = {
            row for row, each in zip(rows.tolist(), batch.sources, strict=True) if each.id not in batch.boilerplate
        }
        return sorted({*without_any.intersection(owners[is_known].tolist()), *holders[is_repeated[which]].tolist()})
