"""Runs the fitted networks in weights/. scripts/profile/training.py has their twins in PyTorch."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backstory.briefing.facts import wording
from backstory.recall.arrays import Array, Floats
from backstory.runtime.forks import no_fork

FOLDER = Path(__file__).with_name("weights")
OUTPUTS = ("fact", "foreign", "cost", "change", "adds", "opens", "closes")  # of a reader; then the topics
ENGLISH_READERS, MULTILINGUAL_READERS = ("meaning-0", "meaning-1", "meaning-2"), ("multilingual-0", "multilingual-1")
VECTOR_SIZE = 384
_CAUTION = 0.5  # readers disagree about sentences unlike any that they were fitted on, and few of those are facts


class Network:
    def __init__(self, name: str) -> None:
        with no_fork, np.load(FOLDER / f"{name}.npz") as arrays:  # numpy imports what it needs for this as it goes
            self._weights: dict[str, Array] = {
                key: array if key == "bag.weight" else array.astype(np.float32) for key, array in arrays.items()
            }

    def layer(self, name: str, *inputs: Array) -> Floats:
        # Not `@`: BLAS would wake its threads, which then spin for longer than this takes.
        rows = np.concatenate(inputs, axis=1, dtype=np.float32)
        summed: Floats = np.einsum("ri,oi->ro", rows, self._weights[f"{name}.weight"])
        return summed + self._weights[f"{name}.bias"]

    def hidden(self, name: str, *inputs: Array) -> Floats:
        return np.maximum(self.layer(name, *inputs), 0)

    def bags(self, texts: Sequence[str]) -> Floats:
        table, hashed = self._weights["bag.weight"], map(wording.hashed_words, texts)
        return np.array([table[buckets].sum(0, dtype=np.float32) / len(buckets) ** 0.5 for buckets in hashed])


network = cache(Network)


class Judged(NamedTuple):
    """What the readers make of a message's sentences."""

    logits: Floats  # a row for each
    tags: list[Floats]  # for each token of each, the chance that it helps to state a fact; none without the encoder


def judge_by_words(sentences: Sequence[str], layout: Array) -> Judged:
    reader = network("words")
    return Judged(_in_context(reader, reader.bags(sentences), layout), [])


def judge_by_meaning(readers: Sequence[str], states: Sequence[Floats], layout: Array) -> Judged:
    logits, tags = [], []
    for reader in map(network, readers):
        summed, tagged = zip(*(_sum_up(reader, tokens) for tokens in states), strict=True)
        logits.append(_in_context(reader, np.array(summed), layout))
        tags.append(tagged)
    mean = np.mean(logits, axis=0)
    mean[:, 0] -= _CAUTION * np.std(logits, axis=0)[:, 0]
    return Judged(mean, [np.mean(each, axis=0) for each in zip(*tags, strict=True)])


def sigmoid(logits: Array) -> Floats:
    return 1 / (1 + np.exp(-logits.clip(-30, 30)))  # type: ignore[no-any-return]


def _sum_up(reader: Network, states: Floats) -> tuple[Floats, Floats]:
    """Tag the tokens that state a fact, and sum the sentence up with the stress on those."""
    tokens = reader.hidden("tokens.narrow", states)
    mean = tokens.mean(0)
    before, after = _neighbours(tokens)
    tokens = tokens + reader.hidden("tokens.mix", before, tokens, after, np.broadcast_to(mean, tokens.shape))
    tags = sigmoid(reader.layer("tokens.tag", tokens))
    stress = tags + 0.02
    return np.concatenate([mean, tokens.max(0), (tokens * stress).sum(0) / stress.sum()]), tags[:, 0]


def _in_context(reader: Network, summed: Floats, layout: Array) -> Floats:
    own = reader.hidden("own", summed, layout)
    before, after = _neighbours(reader.hidden("frame", own))
    ever_before, ever_after = np.maximum.accumulate(before), np.maximum.accumulate(after[::-1])[::-1]
    return reader.layer("out", own, reader.hidden("context", own, before, after, ever_before, ever_after))


def _neighbours(rows: Floats) -> tuple[Floats, Floats]:
    """Return the row before each row, and the one after it, with zeros where there is none."""
    nothing = np.zeros_like(rows[:1])
    return np.concatenate([nothing, rows[:-1]]), np.concatenate([rows[1:], nothing])
