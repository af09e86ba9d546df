"""One index's answer to a query: its candidates in order, each able to quote itself and say why it is there."""

from dataclasses import dataclass

import numpy as np

from backstory.recall import analysis, cues, ranker, similarity
from backstory.recall.arrays import Array
from backstory.recall.features import Candidates
from backstory.recall.quote import quote
from backstory.recall.source import Match, Source
from backstory.runtime.cached import cached_property

_FAINT_COSINE = 0.12
_CLEAR_COSINE = 0.3
_FAINTLY_RELATED, _CLEARLY_RELATED = 0.1, 0.2
_REPEAT_FADE = 0.01


class Ranking:
    """`gate` is the chance that any of the candidates is wanted."""

    def __init__(self, candidates: Candidates, models: ranker.Models) -> None:
        self.candidates, self.index = candidates, candidates.evidence.index
        self.encoded = candidates.evidence.encoded
        self.gate, self.shares, self.scores = ranker.judge(candidates, models)

    def found(self, limit: int) -> list["Found"]:
        """Return the best candidates that have some reason to be there. Ties go to the newer."""
        slots = np.flatnonzero(self._reasoned())[::-1]
        prints = self.index["fingerprint"][self.candidates.rows[slots]]
        _, newest, group = np.unique(prints, return_index=True, return_inverse=True)
        # The newest copy of a text takes the place of its best copy, and the older ones fade.
        leader = np.empty(len(newest), np.intp)
        rising = np.argsort(self.shares[slots], kind="stable")
        leader[group[rising]] = slots[rising]
        repeat = newest[group] != np.arange(len(slots))
        fade = np.where(repeat, _REPEAT_FADE, 1.0)
        scores, shares = self.scores[leader[group]] * fade, self.shares[leader[group]] * fade
        best = np.argsort(-scores, kind="stable")[:limit]
        columns = (column[best].tolist() for column in (slots, scores, shares, repeat))
        return [Found(self, *values) for values in zip(*columns, strict=True)]

    def supported(self) -> Array:
        """Tell which candidates, or their neighbours, plainly touch the query's topic, or limit what it may advise."""
        features = self.candidates.features
        plain = (features["exact"] > 0) | (features["related"] >= _CLEARLY_RELATED) | features["in_period"]
        plain |= features["advice_standing"] * (features["limit"] | features["taste"]) > 0
        plain |= (features["window"] >= 0.3) & (features["with_neighbours"] >= 0.3)
        return plain | (features["cosine"] >= _CLEAR_COSINE) if self.candidates.embedded else plain

    def _reasoned(self) -> Array:
        features, asked = self.candidates.features, self.candidates.asked
        reasons = [
            features["exact"] > 0,
            features["related"] >= np.where(features["first_person"], _FAINTLY_RELATED, _CLEARLY_RELATED),
            features["answers"] >= 0.5,
            (features["in_period"] | features["mentions_period"]) & ~features["assistant"],
            features["advice_standing"] * features["limit"] > 0,
            features["identity_identity"] > 0,
            features["subject"] & (asked["terms"] < 0.5),
        ]
        if self.candidates.embedded:
            reasons += [
                features["cosine"] >= np.where(features["first_person"], _FAINT_COSINE / 2, _FAINT_COSINE),
                features["with_neighbours"] >= 0.5,
                features["advice_standing"] > 0,
            ]
        return np.any(reasons, axis=0)  # type: ignore[no-any-return]


@dataclass
class Found:
    """One candidate of a ranking."""

    ranking: Ranking
    slot: int
    score: float
    share: float
    repeat: bool

    @property
    def row(self) -> int:
        """Its row in the index."""
        return int(self.ranking.candidates.rows[self.slot])

    @cached_property
    def source(self) -> Source:
        """The message or note."""
        return self.ranking.index.source(self.row)

    def match(self, characters: int) -> Match:
        """Return it with its best stretch of about so many characters."""
        source = self.source
        if len(source.text) <= characters:
            return Match(source, 0, len(source.text), self.score, self._why)
        spans = analysis.spans(source)
        start, end = quote(source.text, spans, self._worth(len(spans)), characters, self.ranking.encoded)
        return Match(source, start, end, self.score, self._why)

    def _worth(self, count: int) -> list[float]:
        """Return how well each passage matches."""
        candidates, worth = self.ranking.candidates, [0.0] * count
        for place, cover in candidates.passage_covers(self.slot):
            worth[place] = cover
        if self.source.role in ("user", "note"):
            places = analysis.embedded_places(count)
            cosines = similarity.passage_cosines(candidates.evidence, self.row)
            for place, cosine in zip(places, cosines, strict=True) if len(cosines) == len(places) else ():
                worth[place] += max(cosine, 0)
        return worth

    @cached_property
    def _why(self) -> str:
        candidates, slot, encoded = self.ranking.candidates, self.slot, self.ranking.encoded
        features, reasons = candidates.features, []
        if words := candidates.matched_words(slot)[:4]:
            reasons.append(f"words: {', '.join(words)}")
        if candidates.embedded and features["cosine"][slot] >= _CLEAR_COSINE:
            reasons.append("similar meaning")
        elif not words and features["related"][slot] >= _FAINTLY_RELATED:
            reasons.append("related words")
        if encoded.period and (features["in_period"][slot] or features["mentions_period"][slot]):
            reasons.append(f"date: {encoded.period[2]}")
        if features["subject"][slot]:
            reasons.append(f"said by {self.source.speaker}")
        if features["answers"][slot] >= 0.5:
            reasons.append("answers a matching question")
        if not reasons and self.ranking.index["cues"][self.row] & cues.STANDING:
            reasons.append("a lasting fact or preference")
        return "; ".join(reasons) or ("next to a match" if features["window"][slot] else "loosely related")
