"""Tells which facts a request needs without naming them: a recipe needs an allergy."""

from collections.abc import Sequence

import numpy as np

from backstory.briefing.facts.networks import VECTOR_SIZE, network, sigmoid
from backstory.briefing.facts.statement import Statement
from backstory.briefing.facts.table import Table
from backstory.recall.arrays import Array, Floats

VECTOR_SCALE = 8  # brings a unit vector's values to about the size of the network's other inputs
_READ_CHARACTERS = 600
_SURENESS_COUNTS = 0.3  # as a power
_ANY_NEEDED = 0.9  # the chance, under which the answer is taken to be the same for everyone


def inputs(topic_logits: Array, wanted: Array, table: Table, vector: Floats) -> Array:
    """Return a row for each fact: how much the request needs its topic, and how near it is to what is `wanted`."""
    of_topic = np.einsum("ft,t->f", table.topics, sigmoid(topic_logits))
    cosines, fits = np.einsum("fd,qd->qf", table.vectors, np.stack([vector, wanted]))
    return np.stack([np.log(of_topic + 1e-3) / 3, of_topic, 4 * cosines, fits / 4, table.embedded & vector.any()], 1)


class Needs:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._table, self._topics, self._needs = Table(statements), network("topics"), network("needs")
        self._trust = np.array([each.sureness for each in statements]) ** _SURENESS_COUNTS

    def likeliest(self, request: str, vector: Floats | None, least: float) -> list[tuple[float, int]]:
        """Return the chances of at least `least`, each with its statement's position, highest first.

        `request` is empty unless it is in English. `vector` is from a built-in encoder.
        """
        topics, needs = self._topics, self._needs
        vector = np.zeros(VECTOR_SIZE, np.float32) if vector is None else vector
        hidden = topics.hidden("hidden", topics.bags([request[-_READ_CHARACTERS:]]), VECTOR_SCALE * vector[None])
        if sigmoid(topics.layer("any", hidden))[0, 0] < _ANY_NEEDED:
            return []
        rows = inputs(topics.layer("out", hidden)[0], topics.layer("wanted", hidden)[0], self._table, vector)
        chances = sigmoid(needs.layer("out", needs.hidden("hidden", rows)))[:, 0] * self._trust
        likely = np.flatnonzero(chances >= least)
        return sorted(zip(chances[likely].tolist(), likely.tolist(), strict=True), reverse=True)
