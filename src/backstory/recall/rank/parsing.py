"""Reads a query: which part of it asks, its terms, its date and its kind."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from backstory.recall.text import cues, dates, passages, related
from backstory.recall.text.language import fold, with_times_in_english
from backstory.recall.text.words import Words, is_in_first_person, is_unspaced, term_id, tokens, words_of
from backstory.recall.values import Query

_SHORT = 600  # characters; a longer query is a request with something pasted
_PASTED = 1500  # characters of that, from each end, that still count a little
_MOST_TERMS, _FOLLOW_UP_TERMS = 300, 3
_EMBEDDED_WHOLE, _GIST_WORDS, _FOREIGN_PASSAGE = 150, 10, 30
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

    @property
    def english(self) -> bool:
        """English cues and related words apply."""
        return self.words.language == "en"


def parse(query: Query, focus: str, language: str) -> Parsed:
    """`focus` is `focus_of` its text."""
    words = words_of(language)
    lowered = " ".join(with_times_in_english(fold(focus).lower(), language).split())
    period = dates.find(lowered, query.now, query.zone)
    parts = [(focus, 1.0)]
    is_follow_up = query.previous and not cues.QUERY["last_time"].search(lowered) and _is_follow_up(words, lowered)
    if cues.QUERY["identity"].search(lowered):
        parts.append(("name", 1.0))
    elif is_follow_up:
        previous = focus_of(query.previous)
        parts.append((previous, _PREVIOUS_WEIGHT))
        focus, lowered = f"{previous} {focus}", f"{fold(previous).lower()} {lowered}"
    if len(query.text) > _SHORT:
        parts.append((f"{query.text[-_PASTED:]} {query.text[:_PASTED]}", _PASTED_WEIGHT))
    found = {name: float(bool(pattern.search(lowered))) for name, pattern in cues.QUERY.items()}
    found["bare_keywords"] = float(len(said := lowered.split()) <= 4 and words.stop.isdisjoint(said))
    found["question"], found["sentences"] = float("?" in lowered), math.log(min(len(_SENTENCE.split(focus)), 8))
    if language != "en" and is_in_first_person(lowered):
        found["personal"] = 1.0
    terms = _terms(words, parts, set(tokens(period[2] if period else "")))
    date_share = bool(period) / (1 + sum(term.weight >= 1 for term in terms.values()))
    return Parsed(query, words, focus, terms, found, period, date_share)


def named_speakers(parsed: Parsed, speakers: Collection[str]) -> dict[str, str]:
    """Return the speakers whom the query names, in full or by first name, each with the words that name them."""
    if not speakers:
        return {}
    said = f" {' '.join(tokens(parsed.focus)).casefold()} "
    names = {name: tokens(name.casefold()) for name in speakers}
    full = {name: " ".join(words) for name, words in names.items() if words and f" {' '.join(words)} " in said}
    first = {name: words[0] for name, words in names.items() if words and f" {words[0]} " in said}
    return {name: word for name, word in (full or first).items() if word not in parsed.words.stop}


def to_embed(parsed: Parsed, speakers: Collection[str], is_built_in: bool) -> list[str]:
    """Return the texts whose mean is the query's vector.

    An encoder's time goes with a text's length, and the English one makes nearly as much of a long query's rarest
    words. The multilingual one is good only on sentences.
    """
    text = parsed.focus
    if not parsed.english:
        ends = passages.split(text, _FOREIGN_PASSAGE) if is_built_in else [len(text)]
        return [text[start:end] for start, end in pairwise([0, *ends])]
    if is_built_in and len(text) > _EMBEDDED_WHOLE and parsed.terms:
        terms = list(parsed.terms.values())
        telling = related.rarity(np.array(list(parsed.terms), np.uint32)) * [term.weight for term in terms]
        rarest = sorted(np.argsort(-telling, kind="stable")[:_GIST_WORDS].tolist())
        text = " ".join(dict.fromkeys(terms[position].word for position in rarest))
    return [_in_first_person(text, parsed, speakers)]


def _in_first_person(text: str, parsed: Parsed, speakers: Collection[str]) -> str:
    """People call themselves "I": with their name in it, a query is closest to the greetings that they received."""
    if not (names := named_speakers(parsed, speakers)):
        return text
    pattern = rf"(?i)\b(?:{'|'.join(map(re.escape, sorted(set(names.values()))))})\b('s)?"
    return re.sub(pattern, lambda found: "my" if found[1] else "I", fold(text))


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


def focus_of(text: str) -> str:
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
    terms = (term for token in tokens(lowered) for term in words.terms(token) if term not in _FRAME)
    topical = list(islice(terms, _FOLLOW_UP_TERMS + 1))
    return not topical or (len(topical) <= _FOLLOW_UP_TERMS and bool(_LEANS_BACK.search(lowered)))
