"""What is known of English words without any model: how common each is, and which others are close in meaning."""

import math
from functools import cache
from pathlib import Path

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints
from backstory.runtime.forks import no_fork

FILE = Path(__file__).parent / "related.npz"  # made by scripts/ranker/related_words.py
_RAREST = 1e-4


def known(ids: Array) -> Array:
    """Tell which terms are English words."""
    return _rows(ids)[0]


def share(ids: Array) -> Floats:
    """Return the share of ordinary English messages that hold each term."""
    listed, rows = _rows(ids)
    return _table()["share"][rows].astype(np.float64) * listed


def rarity(ids: Array) -> Floats:
    """Return how rare each term is in ordinary English, from 0 to 1."""
    return np.log(share(ids) + _RAREST) / math.log(_RAREST)  # type: ignore[no-any-return]


def expand(ids: Array) -> tuple[Ints, Array, Floats]:
    """Return the terms that are related to these, as: which of `ids` each stands for, its id, its closeness."""
    listed, rows = _rows(ids)
    table = _table()
    neighbours = table["ids"][table["neighbours"][rows[listed]]]
    closeness = table["fiftieths"][rows[listed]].ravel() / np.float32(50)
    return np.repeat(np.flatnonzero(listed), neighbours.shape[1]), neighbours.ravel(), closeness.clip(max=0.9)


def _rows(ids: Array) -> tuple[Array, Ints]:
    words = _table()["ids"]
    rows = np.searchsorted(words, ids) % len(words)
    return words[rows] == ids, rows


@cache
def _table() -> dict[str, Array]:
    with no_fork, np.load(FILE) as arrays:  # numpy imports what it needs for this as it goes
        return dict(arrays)
