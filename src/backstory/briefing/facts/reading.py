"""Reads one message or note for statements of lasting fact."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from backstory import tokens
from backstory.briefing.facts import networks, sentences, wording
from backstory.briefing.facts.networks import OUTPUTS, VECTOR_SIZE, sigmoid
from backstory.briefing.facts.statement import Statement
from backstory.briefing.facts.topics import KIND_OF, TOPICS
from backstory.ledger.rows import LearnedRow, Passage
from backstory.ledger.sources import Source
from backstory.recall.arrays import Floats
from backstory.recall.embed.encoder import Encoder
from backstory.recall.embed.multilingual import Multilingual, in_default_space
from backstory.recall.text.credentials import masked
from backstory.recall.text.language import mostly_latin
from backstory.recall.text.words import term_id, words_of
from backstory.recall.text.words import tokens as words

FACT, FOREIGN, COST, CHANGE, ADDS, OPENS, CLOSES = range(len(OUTPUTS))

_WORTH_ENCODING = -6.5  # the words' logit under which a sentence is so unlike a fact that the encoder is spared
_MOST_ENCODED = 60
_SHARE_OF_WORDS = 0.2  # in a judgement by both
_LEAST_SURENESS, _LEAST_OF_A_QUESTION, _MOST_FOREIGN = 0.08, 0.6, 0.4
_CLEAR_KIND = 0.65  # a sentence that is of no kind in particular is less likely to be a fact
_PRETENDS, _STOPS_PRETENDING = 0.8, 0.3
_TRIMMED_OVER, _NEEDED_TAG = 60, 0.15  # characters; and how much a clause must help to state the fact, to be quoted
_LEAST_WORDS = 3
_SETTING = 60  # characters
_NOTE_CHARACTERS = 400  # by which a note's topic is told
_CLAUSE_END = re.compile(r"[,;:]\s+|\s+[-–—]+\s+|—")
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|im|ive|me|my|we|us|our)\b")
_BULLET = re.compile(r"(?:[-*•]|\d{1,2}[.)])\s+")
_JOINT = re.compile(r"(?i)(?:(?:and|but|so|also|because|since)\s+)+")
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|cannot|dont|cant)\b|n['’]t\b")
SAYS_CHANGED = re.compile(
    r"(?i)\b(?:just (?:\w+ed|got|bought|left|had)|now|nowadays|these days|new|no longer|no more|any ?more|instead"
    r"|(?:mov|relocat|switch|swapp|chang|upgrad|replac|migrat|start|stopp|join|retir|graduat|promot|divorc)ed"
    r"|used to|dropped|quit|sold|left|g[ia]ven? up|broken? up|split up|(?:c[ao]me|taken|took \w+|went|gone) off"
    r"|actually|correction)\b"
)
_SAYS_ALSO = re.compile(r"(?i)\b(?:also|too\W*$|as well|another|second|third|both|still|on the side|on top of)\b")
_CUE = 0.6  # how much such a word says by itself
_SAME_KIND = np.array([[KIND_OF[one] == KIND_OF[other] for other in TOPICS] for one in TOPICS])


class Read(NamedTuple):
    statements: list[Statement]
    opens_pretence: bool = False  # the speaker's next messages are in a role, or are not their own words
    closes_pretence: bool = False


class Sentence(NamedTuple):
    start: int
    end: int
    logits: Floats
    states: Floats | None = None
    tags: Floats | None = None


def read(source: Source, language: str, encoder: Encoder | Multilingual | None) -> Read:
    """Only English can be read without an encoder."""
    text = source.text
    if source.learned:
        return Read([_learned(source, source.learned, language, encoder)])
    if source.role == "note":
        [whole] = _judge(text, [(0, min(len(text), _NOTE_CHARACTERS))], encoder, always=True)
        return Read([statement(source, language, whole._replace(end=len(text)))])
    bounds = [each for each in sentences.bounds(text) if language != "en" or mostly_latin(text[slice(*each)])]
    if not (bounds and (language == "en" or encoder)):
        return Read([])
    judged = _judge(text, bounds, encoder)
    chances = sigmoid(np.array([sentence.logits[: len(OUTPUTS)] for sentence in judged]))
    least = [_LEAST_OF_A_QUESTION if text[each.end - 1] in "?？" else _LEAST_SURENESS for each in judged]
    own = (chances[:, FACT] >= least) & (chances[:, FOREIGN] <= _MOST_FOREIGN)
    trimmed = (_trimmed(text, sentence, encoder) for sentence, is_own in zip(judged, own, strict=True) if is_own)
    quotable = (_without_bullet(text, sentence) for sentence in trimmed)
    return Read(
        [
            statement(source, language, each)
            for each in quotable
            if masked(text, each.start, each.end) == text[each.start : each.end]
        ],
        bool(chances[:, OPENS].max() >= _PRETENDS),
        bool(chances[:, CLOSES].max() >= _STOPS_PRETENDING),
    )


def _learned(source: Source, row: LearnedRow, language: str, encoder: Encoder | Multilingual | None) -> Statement:
    """It is compared with others by the user's own sentence, since the networks know the first person."""
    [whole] = _judge(row.said, [(0, len(row.said))], encoder, always=True)
    said = statement(replace(source, text=row.said), language, whole)
    own = statement(source, language, whole._replace(end=len(source.text)))
    of_its_kind = [i for i, topic in enumerate(TOPICS) if row.kind in (KIND_OF[topic], "other")]
    topic = said.topic if said.topic in of_its_kind else max(of_its_kind, key=said.topics.__getitem__)
    return replace(
        own,
        sureness=1.0,
        change=said.change,
        adds=said.adds,
        topic=topic,
        settings=(),
        basis=row.basis,
        covers=np.array([*words_of(language).ids(f"{row.quote} {row.text}")], "<u4").tobytes(),
        replaces=row.replaces,
    )


def statement(source: Source, language: str, sentence: Sentence) -> Statement:
    text, chances = source.text[sentence.start : sentence.end], sigmoid(sentence.logits[: len(OUTPUTS)])
    odds = np.exp(sentence.logits[len(OUTPUTS) :] - sentence.logits[len(OUTPUTS) :].max())
    of_kind = (_SAME_KIND * (of_topic := odds / odds.sum())).sum(1)
    # Statements with the same terms are one fact. Outside English, the word that denies may be any stop word.
    denial = {term_id("not")} if _NEGATION.search(text) else set()
    terms = words_of(language).ids(text) | (denial if language == "en" else {term_id(" ".join(words(text.lower())))})
    return Statement(
        passage=Passage(source.id, sentence.start, sentence.end),
        at=source.at,
        speaker=source.speaker,
        tokens=tokens.estimate(" ".join(text.split())),
        sureness=round(float(chances[FACT] * min(of_kind.max() / _CLEAR_KIND, 1) ** 0.5), 3),
        cost=round(float(chances[COST]), 3),
        change=_with_cue(chances[CHANGE], SAYS_CHANGED, text),
        adds=_with_cue(chances[ADDS], _SAYS_ALSO, text),
        topic=int((of_topic + of_kind).argmax()),
        topics=(of_topic * 255).round().astype(np.uint8).tobytes(),
        terms=np.array(sorted(terms), "<u4").tobytes(),
        vector=_vector(sentence, language),
        expires=source.expires,
        pinned=source.pinned,
        corrects=source.corrects,
        message=term_id(source.text),
        settings=_settings(source.text, sentence),
    )


def _settings(text: str, sentence: Sentence) -> tuple[int, ...]:
    stretches = (sentence.start - _SETTING, sentence.end), (sentence.start, sentence.end + _SETTING)
    first = sentences.after_header(text)
    return tuple(term_id(text[start:end]) for start, end in stretches if start >= first and end <= len(text))


def _with_cue(chance: float, cue: re.Pattern[str], text: str) -> float:
    return round(float(1 - (1 - chance) * (1 - _CUE) if cue.search(text) else chance), 3)


def _judge(
    text: str, bounds: Sequence[tuple[int, int]], encoder: Encoder | Multilingual | None, always: bool = False
) -> list[Sentence]:
    """Judge every sentence by its words. With an encoder, judge the likely ones again, with their frames."""
    texts, layout = [text[start:end] for start, end in bounds], np.array(list(wording.layouts(text, bounds)))
    if isinstance(encoder, Multilingual):
        return _judge_by_meaning_alone(texts, bounds, layout, encoder)
    by_words = networks.judge_by_words(texts, layout).logits
    judged = [Sentence(start, end, logits) for (start, end), logits in zip(bounds, by_words, strict=True)]
    promise = by_words[:, [FACT, OPENS, CLOSES]].max(1)
    likely = [i for i in np.argsort(-promise)[:_MOST_ENCODED] if always or promise[i] >= _WORTH_ENCODING]
    if encoder is None or not likely:
        return judged
    chosen = sorted({0, 1, len(bounds) - 1, *likely, *(i - 1 for i in likely)} & set(range(len(bounds))))
    states = [encoder.token_states(texts[i]) for i in chosen]
    by_meaning = networks.judge_by_meaning(networks.ENGLISH_READERS, states, layout[chosen])
    for i, logits, each, tags in zip(chosen, by_meaning.logits, states, by_meaning.tags, strict=True):
        judged[i] = Sentence(*bounds[i], logits + _SHARE_OF_WORDS * (by_words[i] - logits), each, tags)
    return judged


def _judge_by_meaning_alone(
    texts: Sequence[str], bounds: Sequence[tuple[int, int]], layout: Floats, encoder: Multilingual
) -> list[Sentence]:
    """With no words to pick the likely sentences by, those at the ends of a long message are judged."""
    kept = [i for i in range(len(bounds)) if min(i, len(bounds) - 1 - i) < _MOST_ENCODED // 4]
    states = [encoder.token_states(texts[i]) for i in kept]
    judged = networks.judge_by_meaning(networks.MULTILINGUAL_READERS, states, layout[kept])
    rows = zip(kept, judged.logits, states, judged.tags, strict=True)
    return [Sentence(*bounds[i], logits, each, tags) for i, logits, each, tags in rows]


def _trimmed(text: str, sentence: Sentence, encoder: Encoder | Multilingual | None) -> Sentence:
    """Leave out the clauses at either end of a long sentence that are about something else."""
    start, end, tags = sentence.start, sentence.end, sentence.tags
    if not isinstance(encoder, Encoder) or tags is None or end - start <= _TRIMMED_OVER:
        return sentence
    breaks = list(_CLAUSE_END.finditer(text, start, end))
    starts, ends = [start, *(each.end() for each in breaks)], [*(each.start() for each in breaks), end]
    first_tokens = [1 + encoder.count_tokens(text[start:cut]) for cut in (*starts, end)]
    strengths = [float(tags[first:last].max(initial=0)) for first, last in pairwise(first_tokens)]
    needed = [i for i, strength in enumerate(strengths) if strength >= _NEEDED_TAG * max(strengths)]
    start, end = starts[needed[0]], ends[needed[-1]]
    # A clause that does not say whom it is about cannot stand alone.
    if len(text[start:end].split()) < _LEAST_WORDS or not _FIRST_PERSON.search(text, start, end):
        return sentence
    joint = _JOINT.match(text, start, end)
    return sentence._replace(start=joint.end() if joint else start, end=end)


def _without_bullet(text: str, sentence: Sentence) -> Sentence:
    bullet = _BULLET.match(text, sentence.start, sentence.end)
    return sentence._replace(start=bullet.end()) if bullet else sentence


def _vector(sentence: Sentence, language: str) -> bytes:
    """The sentence's vector with the stress on its fact, so that a fact in passing is near what needs it."""
    if sentence.states is None or sentence.tags is None:
        return b""
    vector = np.einsum("t,td->d", sentence.tags + 0.05, sentence.states[:, :VECTOR_SIZE])
    vector = vector if language == "en" else in_default_space(vector)
    return bytes((vector / np.abs(vector).max() * 127).round().astype(np.int8).tobytes())
