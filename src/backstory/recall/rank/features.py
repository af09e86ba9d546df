"""The named numbers that describe how each candidate bears on a query. The networks weigh them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints, rank, share
from backstory.recall.index.batch import NOTE
from backstory.recall.index.table import Index
from backstory.recall.rank import similarity, times
from backstory.recall.rank.candidates import Candidates
from backstory.recall.rank.evidence import Evidence
from backstory.recall.text import cues

Features = dict[str, Array]


class Passages(NamedTuple):
    """The candidates' passages that match, with the share of the query that each holds."""

    keys: Ints  # slot and passage, in order
    covers: Floats

    def of(self, slot: int) -> list[tuple[int, float]]:
        first, last = self.keys.searchsorted((slot << 8, slot + 1 << 8))
        return list(zip((self.keys[first:last] & 255).tolist(), self.covers[first:last].tolist(), strict=True))


@dataclass(frozen=True)
class Description:
    """All that the networks know of one index's candidates."""

    rows: Ints
    roles: Array
    conversations: Ints
    features: Features  # of each candidate
    asked: dict[str, float]  # of the query
    passages: Passages
    embedded: bool
    kind: str  # which of the fitted models suits it
    history: int  # the number of sources in the index
    needs_past: float


def describe(evidence: Evidence, candidates: Candidates) -> Description:
    index, parsed, rows = evidence.index, evidence.parsed, candidates.rows
    of_passages, passages = _passages(evidence, rows)
    features = _words(evidence, rows) | of_passages | _context(evidence, candidates) | _message(evidence, candidates)
    embedded = evidence.sense is not None and bool(index["vectors"][rows].any())
    if evidence.sense and embedded:
        features |= similarity.features(evidence, evidence.sense, candidates)
    features |= times.of_period(evidence, rows) | times.of_recency(evidence, candidates, _project(features))
    asked = parsed.cues | {
        "names_speaker": float(bool(evidence.speakers)),
        "dated": float(parsed.period is not None),
        "terms": float(np.log1p(evidence.stress.sum())),
        "unseen": evidence.unseen,
        "date_share": parsed.date_share,
    }
    kind = f"{'english' if parsed.english else 'other'} {'meaning' if embedded else 'words'}"
    return Description(
        rows,
        index["role"][rows],
        candidates.conversation,
        features,
        asked,
        passages,
        embedded,
        kind,
        len(index.sources),
        evidence.sense.needs_past if evidence.sense else 0.0,
    )


def _project(features: Features) -> Floats:
    """Return from 0 to 1 how surely each candidate's conversation is about what the query is."""
    gap = (features["conversation"] + features["conversation_telling"] - 2) / 2
    if "subject_gap" in features:
        gap = gap / 2 + features["subject_gap"] + features["same_project"] + features["cosine_conversation"]
    return np.exp(3 * (gap - gap.max()))  # type: ignore[no-any-return]


def _after_question(index: Index, candidates: Candidates) -> Array:
    return index["cues"][candidates.near[-1]] & cues.BIT["asks"] > 0


def _words(evidence: Evidence, rows: Ints) -> Features:
    closeness = evidence.closeness[:, rows]
    exact = closeness == 1
    cover, exact_cover = evidence.cover[rows], evidence.weights @ exact
    specific = evidence.specific / (evidence.specific.sum() or 1)
    codes = evidence.stress * [evidence.parsed.terms[id].code for id in evidence.ids.tolist()]
    return {
        "code": (codes[:, None] * exact).max(0, initial=0),
        "keywords_exact": exact_cover**2 * evidence.parsed.cues["bare_keywords"],
        "cover": cover,
        "cover_share": share(cover),
        "cover_rank": rank(cover),
        "exact": exact_cover,
        "exact_share": share(exact_cover),
        "exact_terms": np.log1p(evidence.stress @ exact),
        "rarest": ((evidence.stress * evidence.rarity)[:, None] * exact).max(0, initial=0),
        "specific": specific @ closeness,
        "most_specific": (evidence.specific[:, None] * closeness).max(0, initial=0),
        "related": (evidence.stress[:, None] * closeness * ~exact).max(0, initial=0),
        "touched": evidence.weights @ (closeness > 0),
    }


def _passages(evidence: Evidence, rows: Ints) -> tuple[Features, Passages]:
    count, slots = len(rows), np.full(len(evidence.index.ids), -1, np.int32)
    slots[rows] = np.arange(count)
    ours = np.flatnonzero(slots[evidence.rows] >= 0)
    slot, term, strength = slots[evidence.rows[ours]], evidence.terms[ours], evidence.strengths[ours]
    keys, passage = np.unique(slot * 256 + evidence.passages[ours], return_inverse=True)
    closeness = np.zeros((len(evidence.ids), len(keys)), np.float32)
    np.maximum.at(closeness.reshape(-1), term * len(keys) + passage, strength)
    covers = np.einsum("t,tp->p", evidence.weights, closeness)
    best = np.zeros(count, np.float32)
    np.maximum.at(best, keys >> 8, covers)

    cells, lengths = term * count + slot, evidence.index["length"][rows]
    damping = 1.2 * (0.4 + 0.6 * lengths / lengths.mean().clip(1))
    scores = []
    for amounts in (strength == 1, strength):
        counts = np.bincount(cells, amounts, len(evidence.ids) * count).reshape(-1, count).round(5)
        scores.append(evidence.weights @ (counts / (counts + damping)))
    features = {
        "passage": best,
        "passage_share": share(best),
        "bm25": share(scores[0]),
        "soft_bm25": share(scores[1]),
        "density": np.bincount(slot, strength * evidence.stress[term], count) / (lengths + 4),
    }
    return features, Passages(keys, covers)


def _context(evidence: Evidence, candidates: Candidates) -> Features:
    index, weights, conversation = evidence.index, evidence.weights, candidates.conversation
    near = {step: evidence.closeness[:, rows] for step, rows in candidates.near.items()}
    top = evidence.cover[candidates.rows].max() or 1
    cover = {step: evidence.cover[rows] / top for step, rows in candidates.near.items()}
    earlier = np.maximum(np.maximum(near[-1], near[-2]), near[-3])
    close = np.maximum(np.maximum(near[-1], near[1]), near[0])
    window = weights @ np.maximum(np.maximum(earlier, close), np.maximum(near[2], near[3]))

    columns = np.full(index.conversations, len(candidates.conversations))
    columns[candidates.conversations] = np.arange(len(candidates.conversations))
    width = len(candidates.conversations) + 1
    by_conversation = np.zeros((len(weights), width), np.float32)
    cells = evidence.terms * width + columns[index["conversation"][evidence.rows]]
    np.maximum.at(by_conversation.reshape(-1), cells, evidence.strengths)
    by_conversation = by_conversation[:, :-1]
    telling = weights * np.log((width + 1) / ((by_conversation == 1).sum(1) + 1))
    conversation_best = candidates.best_in_conversation(cover[0])
    return {
        "before": cover[-1],
        "after": cover[1],
        "two_before": cover[-2],
        "two_after": cover[2],
        "answers": cover[-1] * _after_question(index, candidates),
        "with_before": share(weights @ np.maximum(near[-1], near[0])),
        "with_neighbours": share(weights @ close),
        "window": window,
        "window_share": share(window),
        "first_to_say": weights @ (near[0] - earlier).clip(0) / top,
        "conversation": share(weights @ by_conversation)[conversation],
        "conversation_telling": share(telling @ (by_conversation == 1))[conversation],
        "conversation_mass": share(np.log1p(candidates.sum_in_conversation(cover[0] ** 2))),
        "conversation_best": conversation_best,
        "best_of_conversation": cover[0] / conversation_best.clip(1e-6),
    }


def _message(evidence: Evidence, candidates: Candidates) -> Features:
    index, rows, asked = evidence.index, candidates.rows, evidence.parsed.cues
    own = index["role"][rows] <= NOTE
    bits = index["cues"][rows] * own
    found = {name: bits & bit > 0 for name, bit in cues.BIT.items()}
    standing = bits & cues.STANDING > 0
    subject = evidence.spoken_by_subject(rows)
    found |= {name: np.log1p(index[name][rows] * own, dtype=float) for name in (*cues.COUNTED, "rare_words")}
    return found | {
        "rarity": index["rarity"][rows] * own,
        "assistant": ~own,
        "length": np.log1p(index["length"][rows].clip(max=200)) / 3,
        "opens": candidates.near[-1] == 0,
        "early": candidates.near[-3] == 0,
        "after_question": _after_question(index, candidates),
        "subject": subject,
        "not_subject": ~subject & bool(evidence.speakers),
        "advice_standing": standing * asked["advice"] * (1 - asked["past"]),
        "identity_identity": found["identity"] * asked["identity"],
        "when_time": found["time"] * asked["when"],
        "amount_number": found["number"] * asked["amount"],
        "assistant_asked": ~own * asked["of_assistant"],
    }
