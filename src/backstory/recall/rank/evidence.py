"""What one index holds for one query: which rows may be returned, and which of them match each term."""

import copy
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from backstory.ledger import ids as entry_ids
from backstory.ledger.sources import Source
from backstory.recall.arrays import Array, Floats, Ints, near_top
from backstory.recall.embed.meaning import Sense
from backstory.recall.index.batch import NOTE, TOOL, speaker_id
from backstory.recall.index.table import Index
from backstory.recall.rank import spellings
from backstory.recall.rank.parsing import Parsed, named_speakers
from backstory.recall.rank.spellings import Spellings
from backstory.recall.text import related
from backstory.recall.text.words import term_id

_PRIOR_MESSAGES = 30  # a short history says little about how rare a word is, so ordinary English is mixed in
_EXPANDED_TERMS = 12
_MOST_RELATED_POSTINGS = 1500  # a related word as common as this picks nothing out
_MOST_CELLS = 1_600_000  # terms times rows: a long query on a large index keeps its rarest terms
_NAME_WEIGHT, _GUESS_WEIGHT = 0.05, 0.1
_TOOL_COUNTS = 0.1  # as so much of a message, in how common a word is: one file can be read a hundred times
_LONG_AGO = 20  # conversations: what is added for a note, and for those that are left out
_SHORT_TERMS, _NEAREST = 40, 5
_CLOSE = 0.25  # cosines between words mean nothing below this


class InPrompt(NamedTuple):
    """What the prompt says already, and so need not be said again."""

    fingerprints: list[int]
    said: list[tuple[Source, set[int]]]  # the user's short messages that match best, with their terms


class Evidence:
    """`closeness[term, row]` is 1 where the row holds the term, and less where it holds a related word."""

    def __init__(self, index: Index, parsed: Parsed) -> None:
        self.index, self.parsed, self.revision = index, parsed, index.revision
        self.sense: Sense | None = None
        self.visible = _visible(index, parsed)
        self.allowed = self.visible.copy()
        self.allowed[np.fromiter(map(index.rows.get, parsed.query.exclude, repeat(0)), np.intp)] = False
        names = named_speakers(parsed, index.speakers)
        self.speakers = [speaker_id(name) for name in names]
        if not names and parsed.cues["personal"] and parsed.query.speaker in index.speakers:
            self.speakers = [speaker_id(parsed.query.speaker)]
        self.newer = _newer_conversations(index, parsed)
        self._match_terms({term_id(t) for word in names.values() for t in parsed.words.terms(word)})
        self.in_prompt = self._in_prompt()

    def with_sense(self, sense: Sense | None) -> Self:
        """Return it with the query's vector, if the index has any to compare that with."""
        both, vectors = copy.copy(self), self.index.vectors
        both.sense = sense if sense and len(sense.vector) == vectors.dimensions else None
        return both

    def spoken_by_subject(self, rows: Array) -> Array:
        """Tell which rows were said by someone whom the query is about."""
        return (self.index["speaker"][rows, None] == np.array(self.speakers, np.uint32)).any(1)  # type: ignore[no-any-return]

    def matched_words(self, row: int) -> list[str]:
        """Return the query's words that a row holds, the most telling first."""
        terms = self.parsed.terms
        return list(dict.fromkeys(terms[id].word for id in self.ids[self.closeness[:, row] == 1].tolist()))

    def _in_prompt(self) -> InPrompt:
        index, shown = self.index, self.visible & ~self.allowed
        short = shown & (index["role"] <= NOTE) & (index["length"] < _SHORT_TERMS)
        nearest = map(index.source, near_top(self.cover * short, _NEAREST)[: 4 * _NEAREST])
        said = [(source, self.parsed.words.ids(source.text[:1000])) for source in nearest]
        return InPrompt(index["fingerprint"][shown].tolist(), said)

    def _match_terms(self, names: set[int]) -> None:
        size, terms = len(self.index.ids), self.parsed.terms
        ids = np.array(list(terms), np.uint32)
        stress = np.array([_NAME_WEIGHT if id in names else term.weight for id, term in terms.items()])
        (stands_for, spelled), holders = self._spell()
        stress[(holders == 0) & np.array([term.guessed for term in terms.values()], bool)] *= _GUESS_WEIGHT
        english = self.parsed.english
        usual = related.share(ids) * english
        count = len(self.index.sources) + _PRIOR_MESSAGES
        rarity = np.log((count + 1) / (holders + _PRIOR_MESSAGES * usual + 0.5)) / np.log(2 * count + 2)
        self.total = float((stress * rarity).sum()) or 1.0
        self.unseen = float((stress * rarity)[holders == 0].sum()) / self.total
        kept = np.argsort(-stress * rarity * np.where(holders, 1, 0.5), kind="stable")[: max(8, _MOST_CELLS // size)]
        self.ids, self.stress, self.rarity = ids[kept], stress[kept], rarity[kept]
        self.weights: Floats = (self.stress * self.rarity / self.total).astype(np.float32)
        self.specific: Floats = self.stress * related.rarity(self.ids)

        position = np.full(len(ids), -1)
        position[kept] = np.arange(len(kept))
        term, wanted, closeness = related.expand(self.ids)
        term, wanted = spellings.joined((position[stands_for], spelled), (term, wanted))
        closeness = np.concatenate([np.ones(len(spelled), np.float32), closeness])
        exact = closeness == 1
        use = (term >= 0) & (
            exact | ((term < _EXPANDED_TERMS) & (self.stress[term] > 0.5) & (closeness > _CLOSE) & english)
        )
        most = np.where(exact[use], np.inf, _MOST_RELATED_POSTINGS)
        which, self.rows, self.passages = self.index.postings.find(wanted[use], most)
        self.terms, self.strengths = term[use][which], ((closeness[use] - _CLOSE) / (1 - _CLOSE))[which]
        self.closeness = np.zeros((len(self.ids), size), np.float32)
        np.maximum.at(self.closeness.reshape(-1), self.terms * size + self.rows, self.strengths)
        self.cover: Floats = np.einsum("t,tr->r", self.weights, self.closeness)

    def _spell(self) -> tuple[Spellings, Floats]:
        """Return what to look each term up by, and how many messages hold it. One that none does gets other tries."""
        spelled = spellings.stems(self.parsed, self.index.languages)
        holders = self._holders(spelled)
        if not holders.all():
            more = spellings.typos(self.parsed, holders == 0)
            if self.index.boilerplate:
                more = spellings.joined(more, spellings.in_boilerplate(self.parsed, spelled, holders == 0))
            if len(more[0]):
                spelled, holders = spellings.joined(spelled, more), holders + self._holders(more)
        return spelled, holders

    def _holders(self, spelled: Spellings) -> Floats:
        which, rows, _ = self.index.postings.find(spelled[1], np.full(len(spelled[1]), np.inf))
        distinct = np.ones(len(rows), bool)
        distinct[1:] = (rows[1:] != rows[:-1]) | (which[1:] != which[:-1])
        counts = np.where(self.index["role"][rows[distinct]] == TOOL, _TOOL_COUNTS, 1)
        return np.bincount(spelled[0][which[distinct]], counts, len(self.parsed.terms)).astype(float)


def _newer_conversations(index: Index, parsed: Parsed) -> Ints:
    """Return how many conversations went on later than each, leaving out the query's own and any after its time."""
    latest = index.latest[: index.conversations].copy()
    latest[latest > parsed.query.now] = 0
    latest[index["conversation"][index.rows.get(entry_ids.entry_id(parsed.query.log_key, 1), 0)]] = 0
    return np.searchsorted(np.sort(-latest), -latest) + (latest == 0) * _LONG_AGO  # type: ignore[no-any-return]


def _visible(index: Index, parsed: Parsed) -> Array:
    query = parsed.query
    visible: Array = (index["role"] > 0) & (index["expires"] > query.now)
    if query.since is not None:
        visible &= index["at"] >= query.since
    if query.until is not None:
        visible &= index["at"] <= query.until
    if wanted := set(query.tags):
        tagged = np.zeros_like(visible)
        tagged[[index.rows[id] for id in index.tagged if wanted.issubset(index.sources[id].tags)]] = True
        visible &= tagged
    return visible
