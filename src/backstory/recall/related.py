"""What is known of English words without any model: how common each is, and which others are close in meaning."""

from functools import cache
from pathlib import Path

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints

FILE = Path(__file__).parent / "data/related.npz"  # made by scripts/ranker/related_words.py


def look_up(ids: Array) -> tuple[Array, Floats]:
    """Return whether each term is an English word, and the share of ordinary messages that hold it."""
    known, rows = _rows(ids)
    return known, _table()["share"][rows].astype(np.float64) * known


def expand(ids: Array) -> tuple[Ints, Array, Floats]:
    """Return the terms and those related to them, as: which of `ids` each stands for, its id, its closeness."""
    known, rows = _rows(ids)
    table = _table()
    neighbours = table["ids"][table["neighbours"][rows[known]]]
    closeness = table["fiftieths"][rows[known]].ravel() / np.float32(50)
    return (
        np.concatenate([np.arange(len(ids)), np.repeat(np.flatnonzero(known), neighbours.shape[1])]),
        np.concatenate([ids, neighbours.ravel()]),
        np.concatenate([np.ones(len(ids), np.float32), closeness.clip(max=0.9)]),
    )


def _rows(ids: Array) -> tuple[Array, Ints]:
    listed = _table()["ids"]
    rows = np.searchsorted(listed, ids) % len(listed)
    return listed[rows] == ids, rows


@cache
def _table() -> dict[str, Array]:
    with np.load(FILE) as arrays:
        return dict(arrays)
