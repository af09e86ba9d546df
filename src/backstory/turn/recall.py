"""The fourth step: what rides on the user's newest message."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from backstory.events import Recalled
from backstory.ledger.rows import Line, NoteRow
from backstory.recall.service import SKIPPED, Recollection
from backstory.recall.values import Allowance, Query, ShelfAt, Shown
from backstory.records import Json
from backstory.turn.prompt.budget import recall_share
from backstory.turn.request import Request, Scope
from backstory.turn.rider import Rider
from backstory.turn.services import Services


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Where to recall from, and what the prompt already holds."""

    shelves: Sequence[ShelfAt]
    pinned: Sequence[NoteRow]
    shown: Shown
    previous: str  # the turn before
    allowance: Allowance


@dataclass(frozen=True, slots=True)
class Attached:
    """A turn's new lines, with a rider stored in the one at `position`."""

    lines: list[Line]
    position: int | None = None
    recollection: Recollection = SKIPPED

    @property
    def rider(self) -> Rider:
        return Rider(self.recollection.matches)

    def onto(self, request: Request, messages: Sequence[Json]) -> list[Json]:
        """Return the messages, which end with the new lines, with the rider on its message."""
        ridden = list(messages)
        if self.position is not None:
            from_end = self.position - len(self.lines)
            ridden[from_end] = self.rider.onto(request.wire, ridden[from_end])
        return ridden


def newest_of_user(lines: Sequence[Line]) -> int | None:
    return next((i for i in reversed(range(len(lines))) if lines[i].reading.role == "user"), None)


def full_allowance(services: Services, scope: Scope) -> Allowance:
    """For a prompt that Backstory does not fit to the window."""
    return Allowance(recall_share(scope.context_tokens, services.recall_tokens))


def attach(services: Services, scope: Scope, lines: list[Line], position: int, around: Surroundings) -> Attached:
    """Recall for the user's message at this position among the new lines."""
    record, reading = lines[position]
    attached = Attached(lines, position, recall(services, scope, reading.content.text, around))
    stored = Line(attached.rider.stored_in(record), reading)
    return Attached([*lines[:position], stored, *lines[position + 1 :]], position, attached.recollection)


def recall(services: Services, scope: Scope, text: str, around: Surroundings) -> Recollection:
    if services.recaller is None:
        return SKIPPED
    query = Query(text=text, now=time.time(), previous=around.previous, speaker=scope.speaker)
    recollection = services.recaller.recall(around.shelves, query, around.allowance, around.pinned, around.shown)
    if recollection.matches and services.events.listener:
        public = recollection.public()
        services.events.emit(Recalled(scope.user, scope.conversation, public.text, public.hits))
    return recollection
