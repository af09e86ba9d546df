"""The first, cheap pass: from a whole index down to the hundred or two rows that the ranker looks at."""

from dataclasses import dataclass

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints, better_in_group, firsts, near_top
from backstory.recall.index.batch import NOTE, TOOL
from backstory.recall.index.table import Index
from backstory.recall.rank.evidence import Evidence
from backstory.recall.text.cues import STANDING
from backstory.recall.text.dates import DAY

_SHORTLIST = 240
_BY_WORDS, _BY_MEANING, _BY_DATE, _CAUSES = 55, 45, 15, 22
_RECENT_CONVERSATIONS, _OF_EACH_RECENT = 10, 2
_WITH_NEIGHBOURS = 10
_TOOL_FAVOUR = 0.4
_ROUNDS = 3
_REACH = 3  # messages either side


@dataclass(frozen=True)
class Candidates:
    """Rows of an index, oldest first. A *slot* is a position among them."""

    rows: Ints
    near: dict[int, Ints]  # the rows so many messages after each, or before it; 0 where there is none
    conversations: Ints  # the distinct ones
    conversation: Ints  # for each slot, a position in `conversations`

    def best_in_conversation(self, values: Array) -> Floats:
        best = np.full(len(self.conversations), values.min(), values.dtype)
        np.maximum.at(best, self.conversation, values)
        return best[self.conversation]

    def sum_in_conversation(self, values: Array) -> Floats:
        return np.bincount(self.conversation, values)[self.conversation].astype(float)


def gather(evidence: Evidence, depth: int) -> Candidates:
    """Return the rows worth ranking. A `depth` over 1 widens the net by that factor."""
    index, allowed = evidence.index, evidence.allowed
    rows = np.flatnonzero(allowed)
    if len(rows) > (_BY_WORDS + _BY_MEANING) * depth:
        by_words = _by_words(evidence, depth)
        by_meaning, causes = _by_meaning(evidence, depth)
        leaders = np.concatenate([by_words[:_WITH_NEIGHBOURS], by_meaning[: _WITH_NEIGHBOURS // 2]])
        before, after = index["before"][leaders], index["after"][leaders]
        around = [before, after, index["before"][before], index["after"][after]]
        by_time = _by_date(evidence, depth), _by_recency(evidence)
        rows = np.unique(np.concatenate([by_words, by_meaning, causes, *by_time, *around]))
        rows = rows[allowed[rows]]
    rows = rows[np.lexsort((index["tie"][rows], index["seq"][rows], index["at"][rows]))]
    near: dict[int, Ints] = {0: rows}
    for step in range(1, _REACH + 1):
        near[-step], near[step] = index["before"][near[1 - step]], index["after"][near[step - 1]]
    return Candidates(rows, near, *np.unique(index["conversation"][rows], return_inverse=True))


def _best(index: Index, rows: Array, scores: Floats, count: int) -> Ints:
    """Return the best rows, in order. Repeats of a text come last, so that they cannot crowd the others out."""
    rows = rows[np.lexsort((index["tie"][rows], -index["at"][rows], -scores))]
    fresh = firsts(index["fingerprint"][rows])
    if fresh.sum() < count:
        return np.concatenate([rows[fresh], rows[~fresh & firsts(rows)]])[:count]
    return rows[fresh][:count]


def _shortlist(index: Index, values: Array, count: int, owners: Array | None = None) -> Ints:
    """Return the positions of about `count` of the largest values. Value n is of row `owners[n]`, or of row n."""
    found = []
    for _ in range(_ROUNDS):
        positions = near_top(values, count)
        rows = positions if owners is None else owners[positions]
        prints = index["fingerprint"][rows]
        flooded = len(positions) >= count > 8 * np.count_nonzero(np.diff(np.sort(prints)))
        if len(positions) > 2 * count:
            order = np.lexsort((index["tie"][rows], -index["at"][rows], -values[positions].astype(float)))
            positions = positions[order[(np.arange(len(order)) < 2 * count) | (firsts(prints[order]) & flooded)]]
        found.append(positions)
        if not flooded:
            break
        # Copies of a few texts took every position, so look again without them.
        values = values * ~np.isin(index["fingerprint"] if owners is None else index["fingerprint"][owners], prints)
    return np.concatenate(found)


def _standing(index: Index) -> Array:
    role = index["role"]
    return (role == NOTE) | ((role < NOTE) & (index["cues"] & STANDING > 0))  # type: ignore[no-any-return]


def _favour(evidence: Evidence, rows: Array) -> Floats:
    """Return a factor for each row: who said it and when."""
    index, period = evidence.index, evidence.parsed.period
    role = index["role"][rows]
    factor = np.where(role == TOOL, _TOOL_FAVOUR, np.where(role > NOTE, 0.8, 1.0))
    if evidence.speakers:
        factor *= 1 + 0.4 * evidence.spoken_by_subject(rows)
    if period:
        at = index["at"][rows]
        factor *= 1 + 0.8 * ((at >= period[0] - DAY) & (at < period[1] + 7 * DAY))
    return factor


def _by_words(evidence: Evidence, depth: int) -> Ints:
    index, cover = evidence.index, evidence.cover
    brevity = 1 / (1 + index["length"].astype(np.float32) / 150)
    rows = _shortlist(
        index,
        cover * brevity * evidence.allowed * np.where(index["role"] == TOOL, _TOOL_FAVOUR, np.float32(1)),
        2 * _SHORTLIST * depth,
    )
    context = 0.3 * cover[index["before"][rows]] + 0.15 * cover[index["after"][rows]]
    return _best(index, rows, (cover[rows] + context) * brevity[rows] * _favour(evidence, rows), _BY_WORDS * depth)


def _by_meaning(evidence: Evidence, depth: int) -> tuple[Ints, Ints]:
    """Return the closest rows, and those that the query may follow from: with no vectors, any lasting facts."""
    index, vectors = evidence.index, evidence.index.vectors
    if (sense := evidence.sense) is None:
        standing = _standing(index) & evidence.allowed
        rows = near_top((evidence.cover + 1e-12 * (index["at"].clip(0) + 1)) * standing, _SHORTLIST)
        return rows[:0], _best(index, rows, evidence.cover[rows], _CAUSES)
    own = evidence.allowed & (index["role"] <= NOTE)
    causes = (sense.vector, own & _standing(index)) if sense.cause is None else (sense.cause, own)
    owners, found = vectors.owners[: vectors.size], []
    for vector, among, shortlist, count in (
        (sense.vector, evidence.allowed, _SHORTLIST * depth, _BY_MEANING * depth),
        (*causes, _SHORTLIST // 2, _CAUSES),
    ):
        positions = _shortlist(index, vectors.agreement(vector) * among.take(owners), shortlist, owners)
        rows, cosines = owners[positions], np.einsum("ij,j->i", vectors.get(positions), vector)
        cosines = cosines * sense.scale[0] + sense.scale[1]
        found.append(_best(index, rows, cosines * np.sqrt(_favour(evidence, rows)), count))
    return found[0], found[1]


def _by_date(evidence: Evidence, depth: int) -> Ints:
    index, period = evidence.index, evidence.parsed.period
    if period is None:
        return np.empty(0, np.intp)
    said = (index["at"] >= period[0]) & (index["at"] < period[1] + DAY)
    meant = (index["mention_start"] < period[1] + DAY) & (index["mention_end"] > period[0] - DAY)
    rows = np.flatnonzero((said | meant) & evidence.allowed & (index["role"] <= NOTE))
    scores = (evidence.cover[rows] + 0.1 * meant[rows] + 0.001 * index["length"][rows].clip(1, 30)) * _favour(
        evidence, rows
    )
    top = near_top(scores, _SHORTLIST * depth)
    rows, scores = rows[top], scores[top]
    # Each conversation's best comes before any one's second, so that a week is covered.
    return _best(
        index, rows, scores - better_in_group(index["conversation"][rows], scores).clip(max=1), _BY_DATE * depth
    )


def _by_recency(evidence: Evidence) -> Ints:
    """Return the best rows of the last few conversations. With no word to go by, those are where each began."""
    index = evidence.index
    rows = np.flatnonzero((evidence.newer < _RECENT_CONVERSATIONS).take(index["conversation"]) & evidence.allowed)
    scores = evidence.cover[rows] * _favour(evidence, rows) + 0.05 * (index["role"][rows] < NOTE) / index["seq"][
        rows
    ].clip(1)
    top = near_top(scores, 4 * _SHORTLIST)
    return rows[top][better_in_group(index["conversation"][rows[top]], scores[top]) < _OF_EACH_RECENT]
