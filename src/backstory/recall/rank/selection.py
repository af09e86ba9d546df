"""Fills a token budget from ranked candidates: no repeats, the newest of rival facts, and the neighbours they need."""

from collections.abc import Iterator, Sequence

import numpy as np

from backstory.ledger.sources import Source
from backstory.recall import block
from backstory.recall.rank.evidence import InPrompt
from backstory.recall.rank.neighbours import SENTENCE, context_of, pretence_of
from backstory.recall.rank.parsing import Parsed
from backstory.recall.rank.ranking import Ranked, Ranking
from backstory.recall.text import cues
from backstory.recall.text.language import is_small_talk
from backstory.recall.text.words import Words
from backstory.recall.values import Match

GATE = 0.4  # under a half: a missed allergy costs more than a needless line
# The share of being the best one that a lesser candidate needs. A question about the past goes unanswered without its
# evidence, so it gets the most lines. A request for advice gets the fewest, and has the briefing besides.
_FOR_A_QUESTION, _FOR_OTHER_WORK, _FOR_ADVICE = 0.002, 0.024, 0.06
_UNSUPPORTED = 0.25  # of the best one's share, for a candidate with no plain reason
_AS_GOOD = 0.8  # of it, from which any candidate is taken
_ASKS_OF_THE_PAST = ("past", "when", "amount", "several", "of_assistant", "last_time", "dated")
_CONSIDERED = 60
_LONGEST = 1.2  # characters of a sure hit, for each token of the budget
_MOST_MISSES, _MOST_OF_TOOLS, _LEAST_LINE_TOKENS = 3, 3, 16
_FRAGMENT = 40  # characters
_ASKS = cues.BIT["asks"] | cues.BIT["request"]


def select(rankings: Sequence[Ranking], parsed: Parsed, budget: int) -> list[Match]:
    """Return what is worth injecting, best first."""
    chosen = _Chosen(parsed, budget)
    wanted = []
    for ranking in rankings:
        if (ranking.gate >= GATE or ranking.has_all_words()) and (ranked := ranking.best(_CONSIDERED)):
            chosen.note(ranking.evidence.in_prompt)
            best, usual, supported = ranked[0].share, _least_share(ranking), ranking.supported()
            least = np.where(supported, usual, max(usual, _UNSUPPORTED * best)).clip(max=_AS_GOOD * best)
            least[~supported & _is_general(ranking)] = np.inf
            wanted += [each for each in ranked if each.share >= least[each.slot] and not each.repeat]
    misses = 0
    for each in _newest_rival_first(sorted(wanted, key=lambda each: -each.score), parsed.words):
        misses += not chosen.offer(each)
        if misses == _MOST_MISSES or chosen.is_full():
            break
    return sorted(chosen.matches, key=lambda match: -match.score)


def _is_general(ranking: Ranking) -> bool:
    """Tell whether the answer seems the same for everyone, so that no guess is worth a line."""
    described = ranking.described
    if described.needs_past or not described.embedded:
        return described.needs_past < 0
    return not (described.asked["personal"] or described.asked["advice"])  # another embedder's vector does not tell


def _least_share(ranking: Ranking) -> float:
    asked = ranking.described.asked
    if asked["sums_up"] or asked["date_share"] == 1 or asked["names_speaker"]:
        return _FOR_A_QUESTION
    if asked["sentences"] and asked["resumes"]:
        return _FOR_OTHER_WORK
    if asked["advice"] and not (asked["past"] or asked["of_assistant"]):
        return _FOR_ADVICE
    is_question = asked["question"] and asked["personal"] and not asked["sentences"]
    is_about_the_past = any(map(asked.get, _ASKS_OF_THE_PAST)) and (asked["question"] or not asked["personal"])
    return _FOR_A_QUESTION if is_question or is_about_the_past else _FOR_OTHER_WORK


def _newest_rival_first(wanted: list[Ranked], words: Words) -> Iterator[Ranked]:
    """Yield the candidates, led by the latest restatement of the best one: it may be the only one still true."""
    if wanted and (best := wanted[0].source).role in ("user", "note"):
        terms = _terms(words, wanted[0].match(2 * SENTENCE))
        later = [each for each in wanted if each.source.at > best.at and each.source.role in ("user", "note")]
        for each in sorted(later, key=lambda each: -each.source.at):
            if each.source.speaker == best.speaker and len(each.source.text) <= 3 * len(best.text) + SENTENCE:
                others = _terms(words, each.match(2 * SENTENCE))
                if 3 * len(terms & others) >= len(terms | others) or each.share >= 0.5 * wanted[0].share:
                    yield each
                    break
    yield from wanted


class _Chosen:
    def __init__(self, parsed: Parsed, budget: int) -> None:
        self._words, self._asked = parsed.words, parsed.query.text.strip().casefold()
        self.matches: list[Match] = []
        self._budget, self._room = budget, block.Room(budget, parsed.query.zone)
        self._prints: set[int] = set()
        self._said: list[tuple[Source, set[int]]] = []

    def note(self, in_prompt: InPrompt) -> None:
        self._prints.update(in_prompt.fingerprints)
        self._said += in_prompt.said

    def is_full(self) -> bool:
        return bool(self.matches) and self._room.tokens < _LEAST_LINE_TOKENS

    def offer(self, ranked: Ranked) -> bool:
        """Add a candidate unless it repeats something. Return False if there was no room for it."""
        index, source = ranked.ranking.index, ranked.source
        fingerprint = int(index["fingerprint"][ranked.row])
        if fingerprint in self._prints or self._has(source) or self._is_empty(source):
            return True
        if _is_of_a_tool(source) and sum(_is_of_a_tool(match.source) for match in self.matches) >= _MOST_OF_TOOLS:
            return True
        size = int(SENTENCE + ranked.share * self._budget * _LONGEST)
        match = ranked.match(size)
        terms = _terms(self._words, match)
        if self._repeats(source, terms):
            return True
        # The best hit is cut as far as it takes; a lesser one is not worth less than a sentence.
        least = SENTENCE if self.matches else _FRAGMENT // 2
        if (pretence := pretence_of(ranked)) and not (self._has(pretence.source) or self._add(pretence)):
            return False
        while not self._add(match):
            if size <= least:
                return False
            size = max(least, min(size, match.end - match.start) * 2 // 3)
            match = ranked.match(size)
        self._prints.add(fingerprint)
        self._said.append((source, terms))
        neighbour = context_of(ranked)
        if neighbour and (cues.says_yes_or_no(neighbour.source.text) or not self._is_empty(neighbour.source)):
            self._add(neighbour)
        return True

    def _is_empty(self, source: Source) -> bool:
        """Tell whether it is only an acknowledgement, or this very request made before."""
        if source.role == "assistant":
            return is_small_talk(source.text)
        return source.text.strip().casefold() == self._asked and bool(cues.of_message(self._asked) & _ASKS)

    def _has(self, source: Source) -> bool:
        return any(other.source.id == source.id for other in self.matches)

    def _add(self, match: Match) -> bool:
        if fits := not self._has(match.source) and self._room.take([match]):
            self.matches.append(match)
        return fits

    def _repeats(self, source: Source, terms: set[int]) -> bool:
        for other, said in self._said:
            if source.role == "assistant" and other.role in ("user", "note") and "?" not in other.text:
                if len(terms & said) >= 0.6 * len(said) > 0 and len(terms - said) <= max(4, len(said) // 2):
                    return True  # an echo
            elif terms and terms == said and source.speaker == other.speaker and source.at <= other.at:
                return True
        return False


def _is_of_a_tool(source: Source) -> bool:
    return source.role == "tool" or not source.said


def _terms(words: Words, match: Match) -> set[int]:
    return words.ids(match.source.text[match.start : match.end])
