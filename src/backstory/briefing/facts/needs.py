"""Tells which facts a request needs without naming them: a recipe needs an allergy."""

import numpy as np

from backstory.briefing.facts.networks import VECTOR_SIZE, network, sigmoid
from backstory.briefing.facts.table import Table
from backstory.recall.arrays import Array, Floats

VECTOR_SCALE = 8  # brings a unit vector's values to about the size of the network's other inputs
_READ_CHARACTERS = 600
_ANY_NEEDED = 0.9  # the chance, under which the answer is taken to be the same for everyone


def inputs(topic_logits: Array, wanted: Array, table: Table, vector: Floats) -> Array:
    """Return a row for each fact: how much the request needs its topic, and how near it is to what is `wanted`."""
    of_topic = np.einsum("ft,t->f", table.topics, sigmoid(topic_logits))
    cosines, fits = np.einsum("fd,qd->qf", table.vectors, np.stack([vector, wanted]))
    return np.stack([np.log(of_topic + 1e-3) / 3, of_topic, 4 * cosines, fits / 4, table.embedded & vector.any()], 1)


def chances(table: Table, request: str, vector: Floats | None) -> Floats:
    """`request` is empty unless it is in English. `vector` is from a built-in encoder."""
    topics, needs = network("topics"), network("needs")
    vector = np.zeros(VECTOR_SIZE, np.float32) if vector is None else vector
    hidden = topics.hidden("hidden", topics.bags([request[-_READ_CHARACTERS:]]), VECTOR_SCALE * vector[None])
    if sigmoid(topics.layer("any", hidden))[0, 0] < _ANY_NEEDED:
        return np.zeros(len(table.statements))
    rows = inputs(topics.layer("out", hidden)[0], topics.layer("wanted", hidden)[0], table, vector)
    return sigmoid(needs.layer("out", needs.hidden("hidden", rows)))[:, 0]
