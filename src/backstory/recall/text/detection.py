"""Tells which language a text is in. English is told by its words, so that its writers never load the detector."""

import re
from functools import cache
from typing import Any

import numpy as np

from backstory.recall.text import related
from backstory.recall.text.language import first_person_words, fold, foreign_stop_words
from backstory.recall.text.words import term_id, words_of
from backstory.runtime.forks import no_fork

# Those with a stemmer, or that the multilingual encoder was trained on. The detector's rarer ones only confuse it.
_LANGUAGES = """ar bg ca cs da de el en es et fa fi fr ga gu he hi hr hu hy id it ja ka ko lt lv mk mn mr my ne nl no pl
pt ro ru sk sl sq sr sv sw ta th tr uk ur vi zh""".split()  # noqa: SIM905
_EDGE = 250  # characters at each end of a long text
_WORD = re.compile(r"(?<![\w/.@\\$=<-])[^\W\d_]+(?![\w/@\\=(>]|\.\w)")  # not a part of code or of an address
_LATIN, _OTHER_SCRIPT = re.compile("[A-Za-z]"), re.compile(r"(?:[^\W\d\0-\u02ff]|[\u0900-\u0eff]){2,}")
_UNSPACED = {
    "ja": re.compile("[\u3041-\u30fa]"),
    "ko": re.compile("[\uac00-\ud7af]"),
    "zh": re.compile("[\u3400-\u9fff]"),
}
_LETTERS_IN_A_CHARACTER = 3  # of those scripts
_COMMON_IN_ENGLISH = 1e-3
_STOP_WORD_BONUS, _LEAD, _CLEAR_LEAD = 5, 9, 18  # in the detector's log-likelihoods
_CLEAR_WORDS = 4


def at_a_glance(text: str, assumed: str) -> str | None:
    """Return the language if that takes no detector. Where nothing speaks for any, it is the `assumed` one."""
    sample = fold(_sample(text))
    if not sample.isascii() and (others := sum(map(len, _OTHER_SCRIPT.findall(sample)))):
        latin = len(_LATIN.findall(sample))
        unspaced = next((language for language, script in _UNSPACED.items() if script.search(sample)), None)
        if others * (_LETTERS_IN_A_CHARACTER if unspaced else 1) >= latin:
            return "ja" if unspaced == "zh" and assumed == "ja" else unspaced
    english, foreign = _votes(sample)
    if foreign >= 2 and foreign > english:
        return None
    return "en" if english >= 3 * max(foreign, 1) else assumed


def language_of(text: str, assumed: str) -> str:
    if language := at_a_glance(text, assumed):
        return language
    sample = _sample(text)
    scores: dict[str, float] = dict(_detector().rank(sample))
    written = set(_WORD.findall(fold(sample).casefold()))
    for word in written:
        for language in [*foreign_stop_words().get(word, ()), *["en"] * (word in words_of("en").stop)]:
            scores[language] += _STOP_WORD_BONUS
    best = max(scores, key=scores.__getitem__)
    lead = scores[best] - scores.get(assumed, scores["en"])
    if not sample.isascii() or not first_person_words().isdisjoint(written):
        return best if lead >= _LEAD else assumed
    return best if lead >= _CLEAR_LEAD and len(written) >= _CLEAR_WORDS else assumed  # not "pico de gallo"


def _sample(text: str) -> str:
    return text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]} {text[-_EDGE:]}"


def _votes(sample: str) -> tuple[float, float]:
    """Weigh the words that are English against those that are not. A name is neither."""
    words, written, elsewhere = words_of("en"), list(dict.fromkeys(_WORD.findall(sample))), foreign_stop_words()
    lowered = [word.casefold() for word in written]
    english = 2.0 * sum(word in words.stop and word not in elsewhere and len(word) > 1 for word in lowered)
    content = [(word, lower) for word, lower in zip(written, lowered, strict=True) if lower not in words.stop]
    if english >= max(len(content), 6):
        return english, 0
    ids = np.array([term_id(next(iter(words.terms(lower)), lower)) for _, lower in content], np.uint32)
    foreign = 0.0
    for (word, lower), known, share in zip(content, related.known(ids), related.share(ids), strict=True):
        if lower in elsewhere and share < _COMMON_IN_ENGLISH and not word[1:].isupper():
            foreign += 2 if len(word) > 1 else 1
        elif known:
            english += 0.5
        elif len(word) > 2 and (word.islower() or word is written[0]):
            foreign += 1
    return english, foreign


@cache
def _detector() -> Any:
    with no_fork:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

        detector = LanguageIdentifier.from_model_file(MODEL_FILE)
    detector.set_languages(_LANGUAGES)
    return detector
