"""Picks what to quote of the last few conversations: a line for each, and for the newest how it ended."""

import re
from collections.abc import Callable, Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from backstory import tokens
from backstory.briefing import block
from backstory.ledger import ids, sources
from backstory.ledger.conversations.ends import Ends
from backstory.ledger.rows import Section
from backstory.ledger.sources import Source
from backstory.recall.values import Match, Shown

_LINE, _RECAP_LINE, _TITLE, _ACKNOWLEDGEMENT = 70, 120, 60, 80  # characters
_OPENER, _SUMMARY, _LAST_ASKED, _LAST_ANSWER = 120, 360, 160, 240
_SCALES = (2, 1.4, 1, 0.7, 0.45, 0.25)  # of those for the newest, tried in turn until it fits
_NEWEST_SHARE = 0.7
_SPACE = re.compile(r"\s+")


class Quoting(NamedTuple):
    zone: str
    taken: Shown  # what must not be quoted: it is in the prompt already, or outdated, or dismissed
    unanswered: Container[str]  # the messages whose answers are left out too, since they may echo them
    unrecapped: Container[str]  # the keys of logs
    says_something: Callable[[str], bool]  # more than a greeting


def quotes(conversations: Sequence[Ends], room: int, quoting: Quoting) -> list[Match]:
    """Return the quotes of as many conversations as fit in so many tokens, newest first."""
    chosen: list[Match] = []
    for number, ends in enumerate(conversations):
        said = [s for r in ends.records if (s := sources.of_record(ends.log_key, ends.head.id, r)) and s.said]
        if number:
            tries, most = iter([_in_a_line(ends, said, quoting)]), float(room)
        else:
            tries = (_at_length(ends, said, scale, quoting) for scale in _SCALES)
            most = room * (_NEWEST_SHARE if len(conversations) > 1 else 1)
        for matches in filter(_tells_something, tries):
            if (cost := tokens.estimate("\n" + block.conversation(matches, quoting.zone))) <= most:
                chosen, room = chosen + matches, room - cost
                break
    return chosen


def _tells_something(matches: Sequence[Match]) -> bool:
    """If all that the user said is among the facts, a short answer to it is only an acknowledgement."""
    return any(
        m.section != "recent" or m.source.role != "assistant" or len(m.source.text) > _ACKNOWLEDGEMENT for m in matches
    )


def _in_a_line(ends: Ends, said: Sequence[Source], quoting: Quoting) -> list[Match]:
    asked = _asked(said, quoting)
    # The line takes its date from its quote, so one that went on for days is known by its newest message.
    telling = [source for source in asked if ends.head.updated - source.at < 12 * 3600] or asked[-1:] or said[-1:]
    title = _title(ends, telling)
    if telling and (recap := _recap(ends, telling[0].at, quoting)):
        return [*title, Match(recap, 0, _word_end(recap.text, _RECAP_LINE), 1.0, "", section="recap")]
    return title + (_both_ends(telling[0], _LINE // (1 + len(title)), quoting.taken) if telling else [])


def _at_length(ends: Ends, said: Sequence[Source], scale: float, quoting: Quoting) -> list[Match]:
    asked, matches = _asked(said, quoting), _title(ends, said[-1:])
    sizes = dict.fromkeys(asked[:1], _OPENER)
    is_recapped = ends.recap and not (ends.digest and ends.digest.covers_through > ends.recap[0])
    if said and is_recapped and (recap := _recap(ends, said[0].at, quoting)):
        matches, sizes = matches + _both_ends(recap, int(_SUMMARY * scale), Shown(), "recap"), {}
    elif ends.digest and said:
        summary = Source(
            ids.entry_id(ends.log_key, ends.digest.covers_through), ends.digest.summary, "assistant", said[0].at
        )
        matches, sizes = matches + _both_ends(summary, int(_SUMMARY * scale), Shown(), "summary"), {}
    # The answer stops at the user's next message, which can only be a closing "thanks".
    after = said[said.index(asked[-1]) + 1 :] if asked else said
    answers = [
        source for source in takewhile(lambda source: source.role != "user", after) if source.role == "assistant"
    ]
    sizes |= dict.fromkeys(asked[-1:], _LAST_ASKED)
    if not (asked and asked[-1].id in quoting.unanswered):
        sizes |= dict.fromkeys(answers[-1:], _LAST_ANSWER)
    return matches + [m for source, size in sizes.items() for m in _both_ends(source, int(size * scale), quoting.taken)]


def _recap(ends: Ends, at: float, quoting: Quoting) -> Source | None:
    """One is not shown if it may repeat something of its conversation that is outdated or dismissed."""
    if ends.recap is None or ends.log_key in quoting.unrecapped:
        return None
    return Source(ids.entry_id(ends.log_key, ends.recap[0]), ends.recap[1], "assistant", at)


def _asked(said: Sequence[Source], quoting: Quoting) -> list[Source]:
    own = [source for source in said if source.role == "user"]
    return [source for source in own if quoting.says_something(source.text)] or own


def _title(ends: Ends, dating: Sequence[Source]) -> list[Match]:
    if not (ends.head.title and dating):
        return []
    title = Source(dating[0].id, ends.head.title, "assistant", dating[0].at)
    return [Match(title, 0, _word_end(title.text, _TITLE), 1.0, "", section="title")]


def _both_ends(source: Source, characters: int, taken: Shown, section: Section = "recent") -> list[Match]:
    """A request says what it wants at its start or at its end, and an answer ends with what is left to do."""
    text, at_start = source.said, characters * (1 if source.role == "assistant" else 2) // 3
    bounds = [(0, len(text))]
    if len(text) > characters * 1.2:
        space = _SPACE.search(text, cut := len(text) - characters + at_start, cut + 20)
        bounds = [(0, _word_end(text, at_start)), (space.end() if space else cut, len(text))]
    pieces = (piece for start, end in bounds for piece in taken.pieces(source.id, start, end))
    return [
        Match(source, *piece, 1.0, "a recent conversation", section=section)
        for piece in pieces
        if text[slice(*piece)].strip()
    ]


def _word_end(text: str, most: int) -> int:
    return len(text) if len(text) <= most else max(text.rfind(" ", most // 2, most + 1), 0) or most
