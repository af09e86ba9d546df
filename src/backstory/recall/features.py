"""The named numbers that describe how each candidate row bears on a query. The ranker weighs them."""

import numpy as np

from backstory.recall import cues, similarity
from backstory.recall.arrays import Array, Floats, Ints, rank, share
from backstory.recall.dates import DAY
from backstory.recall.evidence import Evidence
from backstory.recall.index import NOTE

Features = dict[str, Array]
_REACH = 3  # messages either side


class Candidates:
    """Rows, their features, and what quoting them needs."""

    def __init__(self, evidence: Evidence, rows: Ints) -> None:
        self.evidence, self.rows = evidence, rows
        index = evidence.index
        self._near = {0: rows}
        for step in range(1, _REACH + 1):
            self._near[-step] = index["before"][self._near[1 - step]]
            self._near[step] = index["after"][self._near[step - 1]]
        self._threads, self._thread = np.unique(index["thread"][rows], return_inverse=True)
        self._after_question = index["cues"][self._near[-1]] & cues.BIT["asks"] > 0
        self.features: Features = self._words() | self._passages() | self._context() | self._message() | self._time()
        self.embedded = evidence.vector is not None and bool(index["vectors"][rows].any())
        if evidence.vector is not None and self.embedded:
            self.features |= similarity.features(evidence, evidence.vector, self._near, self._thread_best)
        self.asked = evidence.encoded.cues | {
            "names_speaker": float(bool(evidence.speakers)),
            "dated": float(evidence.encoded.period is not None),
            "terms": float(np.log1p(evidence.stress.sum())),
            "unseen": evidence.unseen,
            "date_share": evidence.encoded.date_share,
        }

    @property
    def kind(self) -> str:
        """Which of the ranker's models suits these candidates."""
        return f"{'english' if self.evidence.encoded.english else 'other'} {'meaning' if self.embedded else 'words'}"

    def matched_words(self, slot: int) -> list[str]:
        """Return the query's words that a candidate holds, the most telling first."""
        terms = self.evidence.encoded.terms
        return list(dict.fromkeys(terms[id].word for id in self.evidence.ids[self._exact[:, slot]].tolist()))

    def passage_covers(self, slot: int) -> list[tuple[int, float]]:
        """Return each of a candidate's matching passages, with the share of the query that it holds."""
        first, last = self._keys.searchsorted((slot << 8, slot + 1 << 8))
        return list(zip((self._keys[first:last] & 255).tolist(), self._covers[first:last].tolist(), strict=True))

    def _thread_best(self, values: Array) -> Floats:
        best = np.full(len(self._threads), values.min(), values.dtype)
        np.maximum.at(best, self._thread, values)
        return best[self._thread]

    def _words(self) -> Features:
        evidence = self.evidence
        closeness = evidence.closeness[:, self.rows]
        self._exact = exact = closeness == 1
        cover, exact_cover = evidence.cover[self.rows], evidence.weights @ exact
        specific = evidence.specific / (evidence.specific.sum() or 1)
        codes = evidence.stress * [evidence.encoded.terms[id].code for id in evidence.ids.tolist()]
        return {
            "code": (codes[:, None] * exact).max(0, initial=0),
            "keywords_exact": exact_cover**2 * evidence.encoded.cues["bare_keywords"],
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

    def _passages(self) -> Features:
        evidence, count = self.evidence, len(self.rows)
        slots = np.full(len(evidence.index.ids), -1, np.int32)
        slots[self.rows] = np.arange(count)
        ours = np.flatnonzero(slots[evidence.rows] >= 0)
        slot, term, strength = slots[evidence.rows[ours]], evidence.terms[ours], evidence.strengths[ours]
        self._keys, passage = np.unique(slot * 256 + evidence.places[ours], return_inverse=True)
        closeness = np.zeros((len(evidence.ids), len(self._keys)), np.float32)
        np.maximum.at(closeness.reshape(-1), term * len(self._keys) + passage, strength)
        self._covers = np.einsum("t,tp->p", evidence.weights, closeness)
        best = np.zeros(count, np.float32)
        np.maximum.at(best, self._keys >> 8, self._covers)

        cells, lengths = term * count + slot, evidence.index["length"][self.rows]
        damping = 1.2 * (0.4 + 0.6 * lengths / lengths.mean().clip(1))
        scores = []
        for amounts in (strength == 1, strength):
            counts = np.bincount(cells, amounts, len(evidence.ids) * count).reshape(-1, count).round(5)
            scores.append(evidence.weights @ (counts / (counts + damping)))
        return {
            "passage": best,
            "passage_share": share(best),
            "bm25": share(scores[0]),
            "soft_bm25": share(scores[1]),
            "density": np.bincount(slot, strength * evidence.stress[term], count) / (lengths + 4),
        }

    def _context(self) -> Features:
        evidence, index, weights = self.evidence, self.evidence.index, self.evidence.weights
        near = {step: evidence.closeness[:, rows] for step, rows in self._near.items()}
        top = evidence.cover[self.rows].max() or 1
        cover = {step: evidence.cover[rows] / top for step, rows in self._near.items()}
        earlier = np.maximum(np.maximum(near[-1], near[-2]), near[-3])
        close = np.maximum(np.maximum(near[-1], near[1]), near[0])
        window = weights @ np.maximum(np.maximum(earlier, close), np.maximum(near[2], near[3]))

        slots = np.full(index.threads, len(self._threads))
        slots[self._threads] = np.arange(len(self._threads))
        width = len(self._threads) + 1
        threads = np.zeros((len(weights), width), np.float32)
        cells = evidence.terms * width + slots[index["thread"][evidence.rows]]
        np.maximum.at(threads.reshape(-1), cells, evidence.strengths)
        threads = threads[:, :-1]
        telling = weights * np.log((width + 1) / ((threads == 1).sum(1) + 1))
        thread_best = self._thread_best(cover[0])
        return {
            "before": cover[-1],
            "after": cover[1],
            "two_before": cover[-2],
            "two_after": cover[2],
            "answers": cover[-1] * self._after_question,
            "with_before": share(weights @ np.maximum(near[-1], near[0])),
            "with_neighbours": share(weights @ close),
            "window": window,
            "window_share": share(window),
            "first_to_say": weights @ (near[0] - earlier).clip(0) / top,
            "thread": share(weights @ threads)[self._thread],
            "thread_telling": share(telling @ (threads == 1))[self._thread],
            "thread_best": thread_best,
            "best_of_thread": cover[0] / thread_best.clip(1e-6),
        }

    def _message(self) -> Features:
        index, rows, asked = self.evidence.index, self.rows, self.evidence.encoded.cues
        own = index["role"][rows] <= NOTE
        bits = index["cues"][rows] * own
        found = {name: bits & bit > 0 for name, bit in cues.BIT.items()}
        standing = bits & cues.STANDING > 0
        subject = self.evidence.spoken_by_subject(rows)
        found |= {name: np.log1p(index[name][rows] * own, dtype=float) for name in (*cues.COUNTED, "rare_words")}
        return found | {
            "rarity": index["rarity"][rows] * own,
            "assistant": ~own,
            "length": np.log1p(index["length"][rows].clip(max=200)) / 3,
            "opens": self._near[-1] == 0,
            "early": self._near[-3] == 0,
            "after_question": self._after_question,
            "subject": subject,
            "not_subject": ~subject & bool(self.evidence.speakers),
            "advice_standing": standing * asked["advice"] * (1 - asked["past"]),
            "identity_identity": found["identity"] * asked["identity"],
            "when_time": found["time"] * asked["when"],
            "amount_number": found["number"] * asked["amount"],
            "assistant_asked": ~own * asked["of_assistant"],
        }

    def _time(self) -> Features:
        index, period = self.evidence.index, self.evidence.encoded.period
        at = index["at"][self.rows]
        start, end = period[:2] if period else (np.inf, np.inf)
        first, last = index["mention_start"][self.rows], index["mention_end"][self.rows]
        meant = (first < end) & (last > start)
        return {
            "in_period": (at >= start) & (at < end),
            "near_period": np.exp(-np.maximum(start - at, at - end).clip(0) / (2 * DAY)),
            "after_period": (at >= end) * np.exp(-(at - end).clip(0) / (10 * DAY)),
            "mentions_period": meant,
            "mentions_date": last > 0,
            "off_period": bool(period) & ~meant & ((at < start - DAY) | (at >= end + DAY)),
        }
