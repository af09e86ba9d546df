"""An embedder as recall uses it: checked unit vectors, failures kept to their texts, and cosines on one scale."""

import logging
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backstory.recall.arrays import Floats
from backstory.recall.embed.protocol import Embedder
from backstory.runtime.cached import cached_property
from backstory.runtime.forks import no_fork

logger = logging.getLogger("backstory")

CAUSES = Path(__file__).with_name("causes.npz")  # made by scripts/ranker/causes.py

_LONGEST = 800
_BATCH = 32
_GIVE_UP = 12  # failed calls in a row: the embedder is down, and halving further would only hammer it
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")

# The ranker is fitted to the default encoder's cosines. Another model's are mapped onto those, by how it scores
# these pairs and their mismatches.
_PROBES = (
    ("Which instrument do I play?", "I have been learning the cello since March."),
    ("How do I get to work?", "I cycle to the office every morning."),
    ("Find me a film for tonight.", "Horror movies are not for me."),
    ("Why is the build failing?", "The compiler cannot find a header file."),
    ("What should I plant this spring?", "Our garden gets very little sun."),
    ("When is the rent due?", "I pay my landlord on the first of the month."),
)
_DEFAULT_UNRELATED, _DEFAULT_RELATED = 0.03, 0.45


class Sense(NamedTuple):
    """What a query means."""

    vector: Floats
    cause: Floats | None  # lies near what the query may follow from, as a recipe does from an allergy
    needs_past: float  # from -1, if its answer is the same for everyone, to 1
    scale: tuple[float, float]  # the factor and the offset that turn its cosines into the default encoder's


class Meaning:
    """Thread-safe, if its embedder is."""

    def __init__(self, embedder: Embedder, is_built_in: bool) -> None:
        self._embedder, self._is_built_in = embedder, is_built_in
        self._prefixes = getattr(embedder, "query_prefix", ""), getattr(embedder, "text_prefix", "")

    def of_query(self, texts: Sequence[str]) -> Sense:
        vector = _unit(self.embed([self._prefixes[0] + text for text in texts]).sum(0))
        if not self._is_built_in:
            return Sense(vector, None, 0.0, self._scale)
        narrow, widen, shift, needs_past = _causes()
        cause = _unit(vector + np.einsum("oi,i->o", widen, np.einsum("oi,i->o", narrow, vector)) + shift)
        return Sense(vector, cause, float(np.tanh(needs_past @ np.append(vector, 1) / 2)), self._scale)

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a unit vector for each text."""
        sendable = [_UNSENDABLE.sub(" ", text[:_LONGEST]) for text in texts]
        vectors = np.array(list(self._embedder.embed(sendable)), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
            raise ValueError(f"embedder {self._embedder.name!r} must return one row of finite numbers for each text")
        return _unit(vectors)

    @cached_property
    def _scale(self) -> tuple[float, float]:
        if self._is_built_in:
            return 1.0, 0.0
        vectors = self.embed(
            [prefix + text for pair in _PROBES for prefix, text in zip(self._prefixes, pair, strict=True)]
        )
        cosines = vectors[::2] @ vectors[1::2].T
        related, unrelated = cosines.diagonal().mean(), cosines[~np.eye(len(_PROBES), dtype=bool)].mean()
        if related - unrelated < 0.02:  # it makes nothing of the probes, so they say nothing of its scale
            return 1.0, 0.0
        factor = float((_DEFAULT_RELATED - _DEFAULT_UNRELATED) / (related - unrelated))
        return factor, float(_DEFAULT_UNRELATED - factor * unrelated)

    def pack(self, groups: Iterable[list[str]]) -> list[tuple[bytes, bytes] | None]:
        """Return each group's vectors as int8 with their scales, or None for a group with a text that failed."""
        groups = [[self._prefixes[1] + text for text in group if text.strip()] for group in groups]
        vectors = self._embed_what_works(list(dict.fromkeys(text for group in groups for text in group)))
        return [
            _quantize([vectors[text] for text in group]) if all(text in vectors for text in group) else None
            for group in groups
        ]

    def _embed_what_works(self, texts: list[str]) -> dict[str, Floats]:
        vectors: dict[str, Floats] = {}
        waiting = [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
        failures, cause = 0, ""
        while waiting and failures < _GIVE_UP:
            batch = waiting.pop()
            try:
                vectors.update(zip(batch, self.embed(batch), strict=True))
                failures = 0
            except Exception as error:
                failures, cause = failures + 1, type(error).__name__  # its message may quote the user's text
                if half := len(batch) // 2:
                    waiting += [batch[:half], batch[half:]]
        if failed := len(texts) - len(vectors):
            logger.warning("The embedder failed on %d passages (%s); keywords find them meanwhile", failed, cause)
        return vectors


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)  # type: ignore[no-any-return]


@cache
def _causes() -> list[Floats]:
    with no_fork, np.load(CAUSES) as arrays:  # numpy imports what it needs for this as it goes
        return [arrays[name].astype(np.float32) for name in ("narrow", "widen", "shift", "needs_past")]


def _quantize(vectors: list[Floats]) -> tuple[bytes, bytes]:
    if not vectors:
        return b"", b""
    matrix = np.array(vectors)
    scales = np.abs(matrix).max(1, keepdims=True).clip(1e-12) / 127
    return np.round(matrix / scales).astype(np.int8).tobytes(), scales.astype("<f4").tobytes()
