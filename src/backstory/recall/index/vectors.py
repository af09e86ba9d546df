"""Passage vectors: a byte a dimension for scoring, and a bit a dimension for scanning all of them quickly."""

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints, grown


class Vectors:
    """The vectors of one user. Each belongs to a row of the index; row 0 owns the erased ones."""

    def __init__(self) -> None:
        self.size = 0
        self.expected = 0  # room for so many is made at once, which spares copying them as they load
        self.owners: Array = np.zeros(0, np.int32)
        self._scales: Array = np.zeros(0, np.float32)
        self._values: Array = np.zeros((0, 0), np.int8)
        self._signs: list[Array] = []  # one array for each 64 dimensions

    @property
    def dimensions(self) -> int:
        """The length of a vector, or 0 before the first."""
        return int(self._values.shape[1])

    @property
    def nbytes(self) -> int:
        """The memory in use."""
        return len(self.owners) * (8 + self.dimensions + 8 * len(self._signs))

    def add(self, owners: Array, values: Array, scales: Array) -> None:
        """Append vectors."""
        signs = _signs(values)
        if not self.size:
            self._values = np.zeros((0, values.shape[1]), np.int8)
            self._signs = [np.zeros(0, np.uint64) for _ in signs]
        self.owners = self._extended(self.owners, owners)
        self._scales = self._extended(self._scales, scales)
        self._values = self._extended(self._values, values)
        self._signs = [self._extended(old, new) for old, new in zip(self._signs, signs, strict=True)]
        self.size += len(owners)

    def erase(self, positions: Ints) -> None:
        """Blank vectors out."""
        for array in (self.owners, self._scales, self._values, *self._signs):
            array[positions] = 0

    def get(self, positions: Ints) -> Floats:
        """Return unit vectors."""
        vectors: Floats = self._values.take(positions, 0).astype(np.float32)
        vectors *= self._scales[positions, None]
        return vectors

    def agreement(self, query: Floats) -> Array:
        """Return a rough closeness to the query for every vector: one more than the number of signs they share."""
        shared = np.ones(self.size, np.uint16)
        for signs, wanted in zip(self._signs, ~_signs(query[None]), strict=True):
            shared += np.bitwise_count(signs[: self.size] ^ wanted)
        return shared

    def _extended(self, array: Array, more: Array) -> Array:
        if (needed := self.size + len(more)) > len(array):
            array = grown(array[: self.size], max(needed, self.expected))
        array[self.size : self.size + len(more)] = more
        return array


def _signs(vectors: Array) -> Array:
    bits = np.zeros((len(vectors), -(-vectors.shape[1] // 64) * 64), bool)
    bits[:, : vectors.shape[1]] = vectors > 0
    return np.packbits(bits, axis=1).view(np.uint64).T
