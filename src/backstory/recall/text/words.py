"""Turns text into search terms: stems, whole identifiers, and pairs of characters for scripts without spaces."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from zlib import crc32

import Stemmer

from backstory.recall.text.language import first_person_words, fold, stop_words

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HANGUL = "\uac00-\ud7af"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc{_HANGUL}{_HAN}"
_LETTER = f"[^\\W_{_UNSPACED}]"
_SPACED = f"(?:{_LETTER}+|[\u0900-\u0963\u0966-\u0dff]+)++"  # \w leaves out the vowel signs of Indic scripts
_TOKEN = re.compile(f"{_SPACED}(?:[-_./@]{_SPACED})*+|[{_UNSPACED}]+")
_JOINT = re.compile(r"[-_./@]|(?<=[a-z]{2})(?=[A-Z])|(?<=\d)(?=[a-zA-Z]{2,4}$)")
is_unspaced = re.compile(f"[{_UNSPACED}]").match
_WORD_CHARACTERS = re.compile(f"^[{_HANGUL}]|[{_HAN}]")  # these can be a word on their own
_LONGEST = 100
_KNOWN_WORDS, _KNOWN_CHARACTERS = 50_000, 24
_IRREGULAR = dict(
    pair.split(":")
    for pair in """ate:eat eaten:eat became:become began:begin begun:begin bought:buy broke:break broken:break
    brought:bring built:build came:come caught:catch children:child chose:choose chosen:choose drank:drink drew:draw
    drawn:draw drove:drive driven:drive fed:feed feet:foot felt:feel flew:fly flown:fly forgot:forget found:find
    gave:give given:give goes:go gone:go went:go got:get gotten:get grew:grow grown:grow heard:hear held:hold
    kept:keep knew:know known:know led:lead lost:lose made:make meant:mean men:man met:meet paid:pay ran:run rode:ride
    said:say sang:sing saw:see seen:see sent:send slept:sleep sold:sell spent:spend spoke:speak swam:swim taught:teach
    teeth:tooth thought:think threw:throw told:tell took:take taken:take woke:wake women:woman won:win wore:wear
    worn:wear wrote:write written:write favourite:favorite fave:favorite fav:favorite colour:color""".split()  # noqa: SIM905
)


def tokens(text: str) -> list[str]:
    """Return the text's words, identifiers and unspaced runs, in order."""
    return _TOKEN.findall(fold(text))


def is_in_first_person(lowered: str) -> bool:
    """Tell whether text in another language than English says "I", "my" or the like."""
    pieces = {piece for token in tokens(lowered) for piece in (token, *(token if is_unspaced(token) else ()))}
    return not first_person_words().isdisjoint(pieces)


def term_id(term: str) -> int:
    """Return the number that stands for a term in an index."""
    return crc32(term.encode(errors="replace"))


class _Stemming(threading.local):
    """A stemmer has state, so each thread gets its own."""

    def __init__(self, language: str) -> None:
        try:
            self.stem: Callable[[str], str] = Stemmer.Stemmer(language, 0).stemWord
        except KeyError:  # Snowball has none for this language, and its writers borrow English words
            self.stem = Stemmer.Stemmer("en", 0).stemWord


class Words:
    """The terms of one language. Thread-safe."""

    def __init__(self, language: str) -> None:
        self.language = language
        self.stop = stop_words(language)
        self._stemming = _Stemming(language)
        self._irregular = _IRREGULAR if language == "en" else {}
        self._known: dict[str, list[int]] = {}
        self._usual_terms = lru_cache(_KNOWN_WORDS)(self._terms)

    def terms(self, token: str) -> Sequence[str]:
        """Return the terms of one token. A stop word has none."""
        if token in self.stop:
            return ()
        return self._usual_terms(token) if len(token) <= _KNOWN_CHARACTERS else self._terms(token)

    def _terms(self, token: str) -> Sequence[str]:
        if is_unspaced(token):
            pairs = [token[i : i + 2] for i in range(len(token) - 1)] or [token]
            found = dict.fromkeys(pairs + _WORD_CHARACTERS.findall(token))
            return [term for term in found if term not in self.stop and self.stop.isdisjoint(term)]
        token = token[:_LONGEST]
        parts = [token] if token.isalpha() and token[1:].islower() else _JOINT.split(token)
        words = [word for part in [*parts, token][: len(parts) + (len(parts) > 1)] if (word := part.casefold())]
        return [self.stem(word) for word in words if word not in self.stop]

    def stem(self, word: str) -> str:
        return self._stemming.stem(self._irregular.get(word, word))

    def ids(self, text: str) -> set[int]:
        """Return the ids of the text's terms."""
        if len(self._known) > _KNOWN_WORDS:
            self._known = {}
        known = self._known
        found: set[int] = set()
        for chunk in text.split():
            if (ids := known.get(chunk)) is None:
                ids = [term_id(term) for token in tokens(chunk) for term in self.terms(token)]
                if len(chunk) <= _KNOWN_CHARACTERS:
                    known[chunk] = ids
            found.update(ids)
        return found


words_of = cache(Words)
