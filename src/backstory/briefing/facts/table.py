"""Statements as arrays, for the networks that compare them with each other and with a request."""

from collections.abc import Sequence

import numpy as np

from backstory.briefing.facts.networks import VECTOR_SIZE
from backstory.briefing.facts.statement import Statement
from backstory.briefing.facts.topics import TOPICS
from backstory.recall.arrays import Floats


class Table:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        topics = np.frombuffer(b"".join(each.topics for each in statements), np.uint8)
        self.topics: Floats = topics.reshape(-1, len(TOPICS)) / np.float32(255)
        packed = np.frombuffer(b"".join(each.vector or bytes(VECTOR_SIZE) for each in statements), np.int8)
        vectors = packed.reshape(-1, VECTOR_SIZE).astype(np.float32)
        self.vectors: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)  # zero if it has none
        self.embedded = np.array([bool(each.vector) for each in statements], bool)
        self.change, self.adds = np.array([(each.change, each.adds) for each in statements]).reshape(-1, 2).T
