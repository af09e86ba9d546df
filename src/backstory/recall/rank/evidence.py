"""What one index holds for one query: which rows may be returned, and which of them match each term."""

import re

import numpy as np

from backstory.recall.arrays import Array, Floats
from backstory.recall.index.table import Index, speaker_id
from backstory.recall.rank.parsing import Parsed
from backstory.recall.text import related
from backstory.recall.text.language import fold
from backstory.recall.text.words import term_id, tokens

_PRIOR_MESSAGES = 30  # a short history says little about how rare a word is, so ordinary English is mixed in
_EXPANDED_TERMS = 12
_MOST_RELATED_POSTINGS = 1500  # a related word as common as this picks nothing out
_MOST_CELLS = 1_600_000  # terms times rows: a long query on a large index keeps its rarest terms
_NAME_WEIGHT, _GUESS_WEIGHT = 0.05, 0.1
_CLOSE = 0.25  # cosines between words mean nothing below this


class Evidence:
    """`closeness[term, row]` is 1 where the row holds the term, and less where it holds a related word."""

    def __init__(self, index: Index, parsed: Parsed) -> None:
        self.index, self.parsed = index, parsed
        self.visible = _visible(index, parsed)
        self.allowed = self.visible.copy()
        self.allowed[[index.rows.get(id, 0) for id in parsed.query.exclude]] = False
        names = _named_speakers(index, parsed)
        self.speakers = [speaker_id(name) for name in names]
        if not names and parsed.cues["personal"] and parsed.query.speaker in index.speakers:
            self.speakers = [speaker_id(parsed.query.speaker)]
        self.vector = _vector(index, parsed, set(names.values()))
        self._match_terms({term_id(t) for word in names.values() for t in parsed.words.terms(word)})

    def spoken_by_subject(self, rows: Array) -> Array:
        """Tell which rows were said by someone whom the query is about."""
        return (self.index["speaker"][rows, None] == np.array(self.speakers, np.uint32)).any(1)  # type: ignore[no-any-return]

    def matched_words(self, row: int) -> list[str]:
        """Return the query's words that a row holds, the most telling first."""
        terms = self.parsed.terms
        return list(dict.fromkeys(terms[id].word for id in self.ids[self.closeness[:, row] == 1].tolist()))

    def _match_terms(self, names: set[int]) -> None:
        size, terms = len(self.index.ids), self.parsed.terms
        ids = np.array(list(terms), np.uint32)
        stress = np.array([_NAME_WEIGHT if id in names else term.weight for id, term in terms.items()])
        which, rows, _ = self.index.postings.find(ids, np.full(len(ids), np.inf))
        distinct = np.ones(len(rows), bool)
        distinct[1:] = (rows[1:] != rows[:-1]) | (which[1:] != which[:-1])
        holders = np.bincount(which[distinct], minlength=len(ids))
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

        term, wanted, closeness = related.expand(self.ids)
        exact = closeness == 1
        use = exact | ((term < _EXPANDED_TERMS) & (self.stress[term] > 0.5) & (closeness > _CLOSE) & english)
        most = np.where(exact[use], np.inf, _MOST_RELATED_POSTINGS)
        which, self.rows, self.passages = self.index.postings.find(wanted[use], most)
        self.terms, self.strengths = term[use][which], ((closeness[use] - _CLOSE) / (1 - _CLOSE))[which]
        self.closeness = np.zeros((len(self.ids), size), np.float32)
        np.maximum.at(self.closeness.reshape(-1), self.terms * size + self.rows, self.strengths)
        self.cover: Floats = np.einsum("t,tr->r", self.weights, self.closeness)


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


def _named_speakers(index: Index, parsed: Parsed) -> dict[str, str]:
    """Return the speakers whom the query names, in full or by first name, each with the words that name them."""
    if not index.speakers:
        return {}
    said = f" {' '.join(tokens(parsed.focus)).casefold()} "
    names = {name: tokens(name.casefold()) for name in index.speakers}
    full = {name: " ".join(words) for name, words in names.items() if words and f" {' '.join(words)} " in said}
    first = {name: words[0] for name, words in names.items() if words and f" {words[0]} " in said}
    return {name: word for name, word in (full or first).items() if word not in parsed.words.stop}


def _vector(index: Index, parsed: Parsed, names: set[str]) -> Floats | None:
    if parsed.embed is None or not index.vectors.size:
        return None
    text = parsed.focus
    if names:  # people call themselves "I": with their name in it, a query is closest to the greetings they received
        pattern = rf"(?i)\b(?:{'|'.join(map(re.escape, sorted(names)))})\b('s)?"
        text = re.sub(pattern, lambda found: "my" if found[1] else "I", fold(text))
    vector = parsed.embed(text)
    return vector if len(vector) == index.vectors.dimensions else None
