"""Decides what a request does to the live branch when it goes on from elsewhere. Only certainty sets anything aside."""

import time
from itertools import islice
from typing import NamedTuple

from backstory.formats.base import json_text
from backstory.formats.likeness import is_same, resemblance
from backstory.formats.reading import fingerprint
from backstory.ledger.conversations.append import Branching
from backstory.ledger.conversations.blurring import agree
from backstory.ledger.conversations.branches import Move, plan_move
from backstory.ledger.rows import Habits, Line, Record
from backstory.recall.text.language import is_small_talk
from backstory.turn.reconcile.anchor import Anchor
from backstory.turn.request import Request
from backstory.turn.tail import Tail

_MOST_TURNS, _MOST_TURNS_FROM_THE_START = 20, 10  # that one edit takes away
_RESEMBLES, _CLEARLY_MORE = 0.5, 0.15
_ONE_SITTING = 3600  # seconds


class Fork(NamedTuple):
    after: int
    move: Move
    branching: Branching
    is_at_start: bool = False  # it replaces the first message, or if it goes beside, its client may have restarted


def setup_of(request: Request) -> str:
    wire, body = request.wire, request.body
    fields = [body.get(field) for field in wire.prompt_fields]
    return fingerprint(
        json_text([request.model, wire.reply_cap(body), fields, request.incoming.instructions]), length=16
    )


def is_usual(habits: Habits | None, setup: str) -> bool:
    """Tell whether the request is set up as the conversation's others are. Some clients' differ each time."""
    return habits is not None and (habits.setup == setup or not habits.steady)


def habits_after(habits: Habits | None, request: Request, setup: str, resends: bool, starts_anew: bool) -> Habits:
    opening = request.incoming.mark(0)
    if habits is None:
        return Habits(setup, True, resends, opening)
    is_whole = starts_anew or (resends and agree(opening, habits.opening))
    return Habits(setup, setup == habits.setup, resends or starts_anew, opening if is_whole else "")


def at_reply(tail: Tail, lines: list[Line], anchor: Anchor, setup: str) -> Fork | None:
    """Judge new lines that follow an earlier reply. None means that they go at the end all the same."""
    head, end = tail.view.head, anchor.end
    move = plan_move(tail.log, head, end, head.last)
    leaving = [record for record in move.leaving if not record.erased]
    if move.joining:
        return Fork(end, move, _on_return(tail, lines, move, leaving, setup) if anchor.fit else "goes beside")
    if not any(record.interrupted or record.read().role == "assistant" for record in leaving):
        return None  # what follows was erased, or only appended: there is no reply to take back
    return Fork(end, move, "sets aside" if anchor.fit and _is_an_edit(tail, lines, leaving, setup) else "goes beside")


def at_start(request: Request, tail: Tail, lines: list[Line], setup: str) -> Fork | None:
    """Judge a request that carries no exchange, from a client that has so far sent its whole history.

    That is an edit of the first message, or else the client has restarted and counts on Backstory for the history.
    """
    log, head = tail.log, tail.view.head
    if not (head.habits and head.habits.resends and head.habits.opening and is_usual(head.habits, setup)):
        return None
    asks = len(lines) == 1 and lines[0].reading.role == "user" and not is_small_talk(lines[0].reading.content.text)
    if request.wire.provider_has_history(request.body):
        return None
    if not asks or time.time() - head.updated > _ONE_SITTING or tail.start:
        return None
    turns = list(islice((step for step in tail.steps if step.is_user), _MOST_TURNS_FROM_THE_START + 1))
    if not 0 < len(turns) <= _MOST_TURNS_FROM_THE_START:
        return None
    move = plan_move(log, head, after := turns[0].lines[0].record.parent, head.last)
    leaving = [record for record in move.leaving if not record.erased]
    if _is_by_others(leaving, lines):
        return None
    if _rewords(lines[0], leaving):
        return Fork(after, move, "sets aside", is_at_start=True)
    # A process that served the client's last request has not restarted with it.
    return Fork(after, move, "goes beside", is_at_start=True) if request.last else None


def is_repeat(line: Line, record: Record) -> bool:
    """Tell whether the message is that entry once more, with the same images, files and speaker."""
    if (line.record.mark, line.record.speaker) != (record.mark, record.speaker):
        return False
    has_files = any(content.files for content in line.reading.contents)
    return is_same(line.record.message, record.message) or (
        not has_files and _media(line) == _media(Line(record, record.read()))
    )


def _media(line: Line) -> list[tuple[tuple[str, ...], int]]:
    return [(content.images, content.files) for content in line.reading.contents]


def _on_return(tail: Tail, lines: list[Line], move: Move, leaving: list[Record], setup: str) -> Branching:
    """The user goes on with another branch. That makes it the live one, unless it is a side call's own follow-up."""
    habits, asks = tail.view.head.habits, bool(lines) and lines[0].reading.role == "user"
    if (move.joining[-1].side and not asks) or (habits and not (habits.resends or habits.setup == setup)):
        return "goes beside"
    shared = tail.log.record(move.fork)
    is_another_chat = move.joining[0].side and not (shared and shared.user_seq)
    return "displaces" if is_another_chat or _is_by_others(leaving, lines) else "sets aside"


def _is_an_edit(tail: Tail, lines: list[Line], leaving: list[Record], setup: str) -> bool:
    habits, turns = tail.view.head.habits, sum(record.user_seq == record.seq for record in leaving)
    if not lines or _is_by_others(leaving, lines):
        return False
    regenerates, resends = is_repeat(lines[0], leaving[0]), bool(habits and habits.resends)
    if regenerates:
        return turns <= (_MOST_TURNS if resends else 1)
    if lines[0].record.mark == leaving[0].mark or not (resends and is_usual(habits, setup)):
        return False  # the same words with another photo are a message of their own
    return turns <= 1 or (turns <= _MOST_TURNS and _rewords(lines[0], leaving))


def _rewords(line: Line, leaving: list[Record]) -> bool:
    """Tell whether the message is much like the first of the user's that would go, and less like any other."""
    first, *others = [resemblance(line.reading, r.read()) for r in leaving if r.user_seq == r.seq] or [0]
    return first >= _RESEMBLES and all(other <= first - _CLEARLY_MORE for other in others)


def _is_by_others(leaving: list[Record], lines: list[Line]) -> bool:
    speakers = {line.record.speaker for line in lines if line.reading.role == "user"}
    return bool(speakers) and any(r.speaker not in speakers for r in leaving if r.user_seq == r.seq)
