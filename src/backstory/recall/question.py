"""Reads a query: what in it is the question, its terms, its date, its kind and its vector."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from backstory.recall import cues, dates, related
from backstory.recall.analyzer import Analyzer
from backstory.recall.arrays import Floats
from backstory.recall.language import fold
from backstory.recall.source import Query
from backstory.recall.words import Words, term_id, tokens

_SHORT = 600  # characters; a longer query is a question with something pasted
_PASTED = 1500  # characters of that, from each end, that still count a little
_MOST_TERMS = 160
_ENGLISH = Words("en")
_PASTED_WEIGHT, _PREVIOUS_WEIGHT, _FRAME_WEIGHT, _CHARACTER_WEIGHT = 0.05, 0.7, 0.3, 0.6
_SENTENCE = re.compile(r"\n+|(?<=[.!?])\s+|(?<=[。！？])")
_PROSE = re.compile(r"[^\W\d_]|[ ,']")
_LEANS_BACK = re.compile(
    r"^\W*(?:and|but|also|so|then|what about|how about|why\W*$)|\b(?:it|its|that|those|these|them|they|he|she|him|his"
    r"|her|there|ones?|else|another|instead|more|same|former|latter)\b"
)
# Words that frame a request, and say little of its topic.
_FRAME = frozenset(
    """recommend suggest tell remind rememb recal mention say talk discuss ask know think help give get go want need
    like good best great kind type thing way tip idea advic option previous earlier convers chat wonder look tri
    consid""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Term:
    """One term of a query, and the word that it came from."""

    word: str
    weight: float


@dataclass(frozen=True)
class Encoded:
    """A query, read and ready to run against any index."""

    query: Query
    analyzer: Analyzer
    focus: str  # the part that is the question, after the turn before if it leans on that
    terms: dict[int, Term]
    cues: dict[str, float]
    period: tuple[float, float, str] | None
    vector: Floats | None = None
    scale: tuple[float, float] = (1.0, 0.0)
    embed: Callable[[str], Floats] | None = None  # set if embedding another wording is quick and local


def keywords_only(analyzer: Analyzer, query: Query) -> Encoded:
    """Read the query without the embedder."""
    focus = _focus(query.text)
    lowered = " ".join(fold(focus).lower().split())
    period = dates.find(lowered, query.now)
    found = {name: float(bool(pattern.search(lowered))) for name, pattern in cues.QUERY.items()}
    parts = [(focus, 1.0)]
    if found["identity"]:
        parts.append(("name", 1.0))
    elif query.previous and _is_follow_up(analyzer, lowered):
        previous = _focus(query.previous)
        parts.append((previous, _PREVIOUS_WEIGHT))
        focus = f"{previous} {focus}"
    if len(query.text) > _SHORT:
        parts.append((f"{query.text[-_PASTED:]} {query.text[:_PASTED]}", _PASTED_WEIGHT))
    terms = _terms(analyzer, parts, set(tokens(period[2])) if period else set())
    return Encoded(query, analyzer, focus, terms, found, period)


def encode_query(analyzer: Analyzer, query: Query) -> Encoded:
    """Read the query and embed it. Raises whatever the embedder raises."""
    encoded = keywords_only(analyzer, query)
    meaning = analyzer.meaning
    if not analyzer.ready or meaning is None or not meaning.understands(encoded.focus):
        return encoded
    if meaning.default and not _is_english(encoded.focus):
        return encoded
    embed = (lambda text: meaning.embed([text])[0]) if meaning.local else None
    return replace(encoded, vector=meaning.embed([encoded.focus])[0], scale=meaning.scale, embed=embed)


def _terms(analyzer: Analyzer, parts: Iterable[tuple[str, float]], date_words: set[str]) -> dict[int, Term]:
    terms: dict[int, Term] = {}
    for text, weight in parts:
        for token in dict.fromkeys(tokens(text)):
            for term in analyzer.words.terms(token):
                frames = term in _FRAME or token.lower() in date_words
                share = _FRAME_WEIGHT if frames else _CHARACTER_WEIGHT if len(term) == 1 else 1.0
                if len(terms) < _MOST_TERMS:
                    word = term if term in token and not term.isascii() else token
                    terms.setdefault(term_id(term), Term(word, weight * share))
    return terms


def _focus(text: str) -> str:
    """Return a short text whole, and of a long one the sentences at its ends that read like a request."""
    if len(text) <= _SHORT:
        return text.strip()
    head, tail = (
        [sentence for sentence in map(str.strip, _SENTENCE.split(end)) if sentence]
        for end in (text[:_SHORT], text[-_SHORT:])
    )
    ends = list(dict.fromkeys([*head[:1], *tail[-2:]]))
    asked = [sentence for sentence in ends if sentence.endswith(("?", "？"))]
    prose = [sentence for sentence in ends if len(_PROSE.findall(sentence)) >= 0.9 * (len(sentence) - 1)]
    pasted = len(_PROSE.findall(text[-2 * _SHORT :])) < 0.9 * len(text[-2 * _SHORT :])
    chosen = asked if asked and pasted else [sentence for sentence in ends if sentence in asked + prose]
    return " ".join(chosen or ends)[-_SHORT:]


def _is_follow_up(analyzer: Analyzer, lowered: str) -> bool:
    topical = [term for token in tokens(lowered) for term in analyzer.words.terms(token) if term not in _FRAME]
    return not topical or (len(topical) <= 3 and bool(_LEANS_BACK.search(lowered)))


def _is_english(text: str) -> bool:
    words = [token.lower() for token in tokens(text) if token.isalpha()]
    ids = np.array([term_id(term) for word in words for term in _ENGLISH.terms(word)], np.uint32)
    return bool((related.look_up(ids)[1] == 0).sum() <= 0.4 * len(words))
