"""One index's answer to a query: its candidates in order, each able to quote itself and say why it is there."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from backstory.ledger.sources import Source
from backstory.recall.arrays import Array
from backstory.recall.index import cutting
from backstory.recall.index.batch import USER
from backstory.recall.rank import networks, similarity
from backstory.recall.rank.evidence import Evidence
from backstory.recall.rank.excerpt import excerpt
from backstory.recall.rank.features import Description
from backstory.recall.text import cues
from backstory.recall.values import Match
from backstory.runtime.cached import cached_property

_FAINT_COSINE = 0.12
_CLEAR_COSINE = 0.3
_FAINT_CAUSE, _CLEAR_CAUSE = 0.05, 0.25
_FAINTLY_RELATED, _CLEARLY_RELATED = 0.1, 0.2
_REPEAT_FADE = 0.01
_BOILERPLATE_COSTS = 0.01  # so that it is quoted only for a word that it holds


class Ranking:
    """`gate` is the chance that any of the candidates is wanted."""

    def __init__(self, evidence: Evidence, described: Description, models: networks.Models) -> None:
        self.evidence, self.index, self.parsed = evidence, evidence.index, evidence.parsed
        self.described, self.features = described, described.features
        self.gate, self.shares, self.scores = networks.judge(described, models)

    def best(self, limit: int) -> list["Ranked"]:
        """Return the best candidates that have some reason to be there. Ties go to the newer."""
        slots = np.flatnonzero(self._reasoned())[::-1]
        rows = self.described.rows[slots]
        prints = self.index["fingerprint"][rows]
        _, newest, group = np.unique(prints, return_index=True, return_inverse=True)
        # The newest copy of a text stands in for its best copy, and the older ones fade.
        leader = np.empty(len(newest), np.intp)
        rising = np.argsort(self.shares[slots], kind="stable")
        leader[group[rising]] = slots[rising]
        repeat = newest[group] != np.arange(len(slots))
        fade = np.where(repeat, _REPEAT_FADE, 1.0)
        scores, shares = self.scores[leader[group]] * fade, self.shares[leader[group]] * fade
        best = np.argsort(-scores, kind="stable")[:limit]
        columns = (column[best].tolist() for column in (slots, rows, scores, shares, repeat))
        return [Ranked(self, *values) for values in zip(*columns, strict=True)]

    @cached_property
    def pretence_rows(self) -> Array:
        """The user's messages that begin or end a role-play."""
        rows = np.flatnonzero(self.index["cues"] & (cues.BIT["pretends"] | cues.BIT["stops_pretending"]))
        return rows[self.index["role"][rows] == USER]  # type: ignore[no-any-return]

    def has_all_words(self) -> bool:
        """Tell whether one passage has every word of a query of several. The gate may miss that in a long answer."""
        several = self.features["exact_terms"] >= np.log1p(2) - 1e-6
        return bool((several & (self.features["exact"] > 0.999) & (self.features["passage"] > 0.999)).any())

    def supported(self) -> Array:
        """Tell which candidates, or their neighbours, plainly touch the query's topic, or limit what it may advise."""
        features = self.features
        plain = (features["exact"] > 0) | (features["related"] >= _CLEARLY_RELATED) | features["in_period"]
        plain |= features["last_time_newest"]
        plain |= features["advice_standing"] * (features["limit"] | features["taste"]) > 0
        plain |= (features["window"] >= 0.3) & (features["with_neighbours"] >= 0.3)
        if self.described.embedded:
            plain |= features["cosine"] >= _CLEAR_COSINE
            plain |= (features["cause"] >= _CLEAR_CAUSE) & (self.described.needs_past > 0)
        return plain

    def reasons(self, slot: int, row: int) -> str:
        """Say why a candidate is there."""
        features, period, reasons = self.features, self.parsed.period, []
        if words := self.evidence.matched_words(row)[:4]:
            reasons.append(f"words: {', '.join(words)}")
        if self.described.embedded and features["cosine"][slot] >= _CLEAR_COSINE:
            reasons.append("similar meaning")
        elif not words and features["related"][slot] >= _FAINTLY_RELATED:
            reasons.append("related words")
        if period and (features["in_period"][slot] or features["mentions_period"][slot]):
            reasons.append(f"date: {period[2]}")
        if features["last_time_newest"][slot]:
            reasons.append("the last conversation")
        if features["subject"][slot]:
            reasons.append(f"said by {self.index.source(row).speaker}")
        if features["answers"][slot] >= 0.5:
            reasons.append("answers a matching question")
        if not reasons and self.index["cues"][row] & cues.STANDING:
            reasons.append("a lasting fact or preference")
        return "; ".join(reasons) or ("next to a match" if features["window"][slot] else "loosely related")

    def _reasoned(self) -> Array:
        features, asked = self.features, self.described.asked
        reasons = [
            features["exact"] > 0,
            features["related"] >= np.where(features["first_person"], _FAINTLY_RELATED, _CLEARLY_RELATED),
            features["answers"] >= 0.5,
            (features["in_period"] | features["mentions_period"]) & ~features["assistant"],
            features["advice_standing"] * features["limit"] > 0,
            features["identity_identity"] > 0,
            features["last_time_newest"],
            features["subject"] & (asked["terms"] < 0.5),
        ]
        if self.described.embedded:
            reasons += [
                features["cosine"] >= np.where(features["first_person"], _FAINT_COSINE / 2, _FAINT_COSINE),
                features["cause"] >= _FAINT_CAUSE,
                features["with_neighbours"] >= 0.5,
                features["advice_standing"] > 0,
            ]
        return np.any(reasons, axis=0)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Ranked:
    """One candidate of a ranking."""

    ranking: Ranking
    slot: int
    row: int
    score: float
    share: float
    repeat: bool

    @cached_property
    def source(self) -> Source:
        return self.ranking.index.source(self.row)

    def match(self, characters: int) -> Match:
        """Return the candidate with a passage of about so many characters at most."""
        source, ranges = self.source, self.ranking.index.boilerplate.get(self.source.id, ())
        if len(source.text) <= characters and not ranges:
            return Match(source, 0, len(source.text), self.score, self._why)
        cuts, worth = self._passages
        best = max(range(len(cuts)), key=worth.__getitem__)
        # A quote does not run on from the user's own words into boilerplate.
        runs = (list(run) for _, run in groupby(range(len(cuts)), lambda number: cuts[number].is_boilerplate))
        run = next(run for run in runs if best in run)
        bounds = [(cuts[number].start, cuts[number].end) for number in run]
        start, end = excerpt(source.text, bounds, worth[run[0] : run[-1] + 1], characters, self.ranking.parsed)
        return Match(source, start, end, self.score, self._why)

    @cached_property
    def _passages(self) -> tuple[list[cutting.Cut], list[float]]:
        """Its passages, and how well each matches."""
        cuts = cutting.cut(self.source, self.ranking.index.boilerplate.get(self.source.id, ()))
        worth = [-_BOILERPLATE_COSTS * passage.is_boilerplate for passage in cuts]
        for passage, cover in self.ranking.described.passages.of(self.slot):
            worth[passage] += cover
        if self.source.role in ("user", "note"):
            embedded = cutting.embedded(cuts)
            cosines = similarity.passage_cosines(self.ranking.evidence, self.row)
            for passage, cosine in zip(embedded, cosines, strict=True) if len(cosines) == len(embedded) else ():
                worth[passage] += max(cosine, 0)
        return cuts, worth

    @cached_property
    def _why(self) -> str:
        return self.ranking.reasons(self.slot, self.row)
