"""What is listed of each language: stop words, greetings and words for times. And folding, for all of them."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

from backstory.errors import InvalidInput

_FILE = Path(__file__).with_name("languages.toml")
_CODE = re.compile(r"[A-Za-z]{2,3}(?:[-_][A-Za-z0-9]{2,8})*")
_ACCENTS = re.compile("(?<=[A-Za-zΑ-ω])[\u0300-\u036f]+|[\u064b-\u0652\u0591-\u05bd]")
_NOT_LATIN = re.compile(r"[^\W\0-\u024f]")
_LONGEST_SMALL_TALK = 80
_STRETCH = re.compile(r"(?s).{1,200}\S{0,100}")  # normalizing takes quadratic time over a run of combining marks


class Language(msgspec.Struct, frozen=True):
    """One table of languages.toml."""

    stop: str = ""
    small_talk: str = ""
    first_person: str = ""
    in_english: dict[str, str] = {}  # for an English phrase that dates and cues know: its own ways to say it


def check_language(language: str) -> None:
    """Refuse anything that is not shaped like a language code."""
    if not isinstance(language, str) or not _CODE.fullmatch(language):
        raise InvalidInput(f"language must be a code such as 'en', 'de' or 'pt-BR', not {language!r}")


def primary(language: str) -> str:
    """Return "pt" for "pt-BR"."""
    return re.split("[-_]", language)[0].lower()


def fold(text: str) -> str:
    """Return the text without accents, optional vowel marks, and wide or curly forms of its characters."""
    if text.isascii():
        return text
    plain = (_ACCENTS.sub("", unicodedata.normalize("NFKD", stretch)) for stretch in _STRETCH.findall(text))
    return "".join(unicodedata.normalize("NFC", stretch) for stretch in plain).replace("’", "'")


def is_small_talk(text: str) -> bool:
    """Tell whether the text is nothing but greetings and acknowledgements, in any listed language."""
    if len(text) > _LONGEST_SMALL_TALK:
        return False
    return not _small_talk().sub("", " ".join(_plain(text))).strip()


def with_times_in_english(lowered: str, language: str) -> str:
    """Return folded, lower-case text with "ayer" replaced by "yesterday", and so on."""
    for pattern, english in _translations(language):
        lowered = pattern.sub(english, lowered)
    return lowered


def phrases_for(english: str, language: str) -> list[str]:
    """Return a language's listed ways to say "yesterday", and so on."""
    listed = _languages().get(language, Language()).in_english.get(english, "")
    return [phrase.strip() for phrase in listed.split(",") if phrase]


@cache
def stop_words(language: str) -> frozenset[str]:
    """Return the words that say nothing about a topic. English and Chinese ones are always among them."""
    return _words(table.stop for code, table in _languages().items() if code in ("en", "zh", language))


@cache
def foreign_stop_words() -> dict[str, list[str]]:
    """Return the stop words of every listed language but English, each with the languages that have it."""
    languages = defaultdict(list)
    for code in _languages().keys() - {"en"}:
        for word in _words([_languages()[code].stop]):
            languages[word].append(code)
    return dict(languages)


@cache
def first_person_words() -> frozenset[str]:
    """Return "I", "my" and the like in every listed language but English."""
    return _words(table.first_person for table in _languages().values())


def mostly_latin(text: str) -> bool:
    """Tell whether other scripts than Latin make up only a small part of the text."""
    return text.isascii() or len(_NOT_LATIN.findall(text)) < len(text.strip()) / 4


def _words(lists: Iterable[str]) -> frozenset[str]:
    return frozenset(fold(" ".join(lists)).casefold().split())


def _plain(text: str) -> list[str]:
    kept = (c if unicodedata.category(c)[0] in "LMN" and c != "\ufe0f" else " " for c in fold(text).replace("'", ""))
    return "".join(kept).casefold().split()


@cache
def _small_talk() -> re.Pattern[str]:
    phrases = {" ".join(_plain(phrase)) for table in _languages().values() for phrase in table.small_talk.split(",")}
    return re.compile(rf"(?<!\S)(?:{'|'.join(sorted(phrases - {''}, key=len, reverse=True))})(?!\S)")


@cache
def _translations(language: str) -> list[tuple[re.Pattern[str], str]]:
    """Longer phrases come first, since "the day before yesterday" often holds "yesterday"."""
    listed = _languages().get(language, Language()).in_english
    pairs = [(fold(phrase), english) for english in listed for phrase in phrases_for(english, language)]
    edge = "" if language in ("zh", "ja", "ko") else r"\b"
    return [(re.compile(edge + phrase + edge), f" {to} ") for phrase, to in sorted(pairs, key=lambda p: -len(p[0]))]


@cache
def _languages() -> dict[str, Language]:
    return msgspec.convert(tomllib.loads(_FILE.read_text("utf-8")), dict[str, Language])
