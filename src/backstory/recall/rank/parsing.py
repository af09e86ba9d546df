"""Reads a query: which part of it asks, its terms, its date, its kind and its vector."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from backstory.recall.arrays import Floats
from backstory.recall.embed.meaning import Meaning
from backstory.recall.text import cues, dates, related
from backstory.recall.text.language import first_person_words, fold, foreign_stop_words, mostly_latin
from backstory.recall.text.words import Words, is_unspaced, term_id, tokens
from backstory.recall.values import Query

_SHORT = 600  # characters; a longer query is a request with something pasted
_PASTED = 1500  # characters of that, from each end, that still count a little
_MOST_TERMS = 300
_ENGLISH = Words("en")
_PASTED_WEIGHT, _PREVIOUS_WEIGHT, _FRAME_WEIGHT = 0.05, 0.7, 0.3
_SENTENCE = re.compile(r"\n+|(?<=[.!?])\s+|(?<=[。！？])")
_CODE = re.compile(r"[_/@]|\d{5}|[a-z][-.]?\d|\d-[a-z\d]|\w\w\.\w")
_PROSE = re.compile(r"[^\W\d_]|[ ,']")
_LEANS_BACK = re.compile(
    r"^\W*(?:and|but|also|so|then|what about|how about|why\W*$)|\b(?:it|its|that|those|these|them|they|he|she|him|his"
    r"|her|there|ones?|else|another|instead|more|same|former|latter)\b"
)
# Words that frame a request, and say little of its topic.
_FRAME = frozenset(
    """recommend suggest tell remind rememb recal mention say talk discuss ask know think help give get go want need
    like good best great kind type thing way tip idea advic option previous earlier convers chat wonder look tri
    consid last note histori""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Term:
    """One term of a query, and the word that it came from."""

    word: str
    weight: float
    guessed: bool  # a pair of characters from a script without spaces, which may be no word at all
    code: bool  # a whole identifier, path or long number, which nothing but itself can stand in for


@dataclass(frozen=True)
class Parsed:
    """A query, read and ready to run against any index."""

    query: Query
    words: Words
    focus: str  # the part that asks, after the turn before if it leans on that
    terms: dict[int, Term]
    cues: dict[str, float]
    period: tuple[float, float, str] | None
    date_share: float  # 1 if the date is all that it asks by, and less with each word of a topic
    english: bool  # so English cues and related words apply
    embed: Callable[[str], Floats] | None = None  # gives the vector of `focus`, or of a rewording, without waiting
    scale: tuple[float, float] = (1.0, 0.0)


def by_words(words: Words, query: Query) -> Parsed:
    """Read the query without the embedder."""
    focus = _focus(query.text)
    lowered = " ".join(fold(focus).lower().split())
    period = dates.find(lowered, query.now, query.zone)
    parts = [(focus, 1.0)]
    if cues.QUERY["identity"].search(lowered):
        parts.append(("name", 1.0))
    elif query.previous and _is_follow_up(words, lowered):
        previous = _focus(query.previous)
        parts.append((previous, _PREVIOUS_WEIGHT))
        focus, lowered = f"{previous} {focus}", f"{fold(previous).lower()} {lowered}"
    if len(query.text) > _SHORT:
        parts.append((f"{query.text[-_PASTED:]} {query.text[:_PASTED]}", _PASTED_WEIGHT))
    english = words.language == "en" and _is_english(focus)
    found = {name: float(bool(pattern.search(lowered))) for name, pattern in cues.QUERY.items()}
    found["bare_keywords"] = float(len(said := lowered.split()) <= 4 and words.stop.isdisjoint(said))
    if not english and _is_personal(lowered):
        found["personal"] = 1.0
    minor = {*tokens(period[2] if period else ""), *(() if english else foreign_stop_words())}
    terms = _terms(words, parts, minor)
    date_share = bool(period) / (1 + sum(term.weight >= 1 for term in terms.values()))
    return Parsed(query, words, focus, terms, found, period, date_share, english)


def with_meaning(words: Words, meaning: Meaning | None, query: Query) -> Parsed:
    """Read the query and embed it. Raises whatever the embedder raises."""
    parsed = by_words(words, query)
    if meaning is None or not meaning.understands(parsed.focus):
        return parsed
    if meaning.default and not (parsed.english or _is_english(parsed.focus)):
        return parsed
    if meaning.local:  # a millisecond, best spent once the index has told which names in the query are speakers
        return replace(parsed, embed=cache(lambda text: meaning.embed([text])[0]), scale=meaning.scale)
    vector = meaning.embed([parsed.focus])[0]
    return replace(parsed, embed=lambda _: vector, scale=meaning.scale)


def _terms(words: Words, parts: Iterable[tuple[str, float]], minor: set[str]) -> dict[int, Term]:
    terms: dict[int, Term] = {}
    for text, weight in parts:
        found = [(term, token) for token in tokens(text) for term in words.terms(token)]
        counts = Counter(term for term, _ in found)
        for term, token in found:
            if len(terms) < _MOST_TERMS and term_id(term) not in terms:
                word = term if is_unspaced(token) else token
                frames = term in _FRAME or word.lower() in minor
                stress = (_FRAME_WEIGHT if frames else 1.0) * min(counts[term], 4) ** 0.5
                guessed = bool(is_unspaced(token)) and len(term) > 1
                terms[term_id(term)] = Term(word, weight * stress, guessed, bool(_CODE.search(term)))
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


def _is_follow_up(words: Words, lowered: str) -> bool:
    topical = [term for token in tokens(lowered) for term in words.terms(token) if term not in _FRAME]
    return not topical or (len(topical) <= 3 and bool(_LEANS_BACK.search(lowered)))


def _is_english(text: str) -> bool:
    words = [token.lower() for token in tokens(text) if token.isalpha()]
    content = [(word, terms[0]) for word in words if (terms := _ENGLISH.terms(word))]
    ids = np.array([term_id(term) for _, term in content], np.uint32)
    foreign = np.array([word in foreign_stop_words() for word, _ in content], bool) & (related.share(ids) < 1e-3)
    return mostly_latin(text) and bool(np.where(foreign, 2, ~related.known(ids)).sum() <= len(words) / 2)


def _is_personal(text: str) -> bool:
    pieces = {piece for token in tokens(text) for piece in (token, *(token if is_unspaced(token) else ()))}
    return not first_person_words().isdisjoint(pieces)
