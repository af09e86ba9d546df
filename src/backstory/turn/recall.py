"""The fourth step: what rides on the user's newest message. That is a briefing where one is due, and then a search."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from backstory import tokens
from backstory.briefing.compose import Occasion
from backstory.briefing.service import Briefing, Earlier
from backstory.events import Briefed, Recalled
from backstory.ledger.pins import Pinned
from backstory.ledger.rows import Line, Pin, Stamp
from backstory.ledger.standing import Standing
from backstory.recall.service import SKIPPED, Recollection
from backstory.recall.values import Allowance, Query, ShelfAt, Shown
from backstory.records import Json
from backstory.turn.prompt.budget import briefing_share, recall_share
from backstory.turn.request import Request, Scope
from backstory.turn.rider import Rider
from backstory.turn.services import Services

_UNBRIEFED = Briefing((), Stamp(), "skipped")


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Where to recall from, what the prompt already holds, and the room that is left in it."""

    shelves: Sequence[ShelfAt]
    standing: Standing
    pinned: Sequence[Pinned]
    log_key: str  # of the turn's own conversation, where it has one
    shown: Shown
    previous: str  # the turn before
    earlier: Earlier
    allowance: Allowance
    briefing_share: int
    spare: int


@dataclass(frozen=True, slots=True)
class Attached:
    """A turn's new lines, with a rider stored in the one at `position`."""

    lines: list[Line]
    position: int | None = None
    briefing: Briefing = _UNBRIEFED
    recollection: Recollection = SKIPPED

    @property
    def rider(self) -> Rider:
        return Rider(self.briefing.matches, self.recollection.matches, self.briefing.stamp)

    def unridden(self) -> "Attached":
        return Attached([Line(msgspec.structs.replace(r, quotes=(), stamp=None), reading) for r, reading in self.lines])

    def onto(self, request: Request, messages: Sequence[Json]) -> list[Json]:
        """Return the messages, which end with the new lines, with the rider on its message."""
        ridden = list(messages)
        if self.position is not None:
            from_end = self.position - len(self.lines)
            ridden[from_end] = self.rider.onto(request.wire, ridden[from_end])
        return ridden


def newest_of_user(lines: Sequence[Line]) -> int | None:
    return next((i for i in reversed(range(len(lines))) if lines[i].reading.role == "user"), None)


def unfitted(
    services: Services,
    scope: Scope,
    shelves: Sequence[ShelfAt],
    standing: Standing,
    *,
    log_key: str = "",
    entry_ids: Iterable[str] = (),
    riders: Sequence[Rider] = (),
    previous: str = "",
    last_said: float = 0,
) -> Surroundings:
    """Return the surroundings in a prompt that Backstory does not fit to the window, from its entries and riders."""
    shown = Shown.of(entry_ids, (match for rider in riders for match in rider.matches))
    dated = [rider.stamp for rider in riders if rider.stamp.today]
    spent = sum(match.end - match.start for rider in riders for match in rider.briefed) // tokens.CHARACTERS
    earlier = Earlier(any(stamp.opens for stamp in dated), dated[-1].today if dated else "", spent, 0, last_said)
    allowance = Allowance(recall_share(scope.context_tokens, services.recall_tokens))
    share = briefing_share(scope.context_tokens, services.briefing_tokens)
    return Surroundings(shelves, standing, standing.pinned, log_key, shown, previous, earlier, allowance, share, share)


def attach(services: Services, scope: Scope, lines: list[Line], position: int | None, around: Surroundings) -> Attached:
    """Brief and recall for the user's message at this position among the new lines. With none, nothing is searched."""
    began, now = time.monotonic(), time.time()
    text = "" if position is None else lines[position].reading.content.text
    briefing = brief(services, scope, around, text, now, began)
    query = Query(
        text=text, now=now, previous=around.previous, speaker=scope.speaker, zone=scope.zone, log_key=around.log_key
    )
    attached = Attached(lines, position, briefing, search(services, query, around, briefing, began))
    if services.events.listener:
        _announce(services, scope, attached)
    if position is None:
        return attached
    stored = Line(attached.rider.stored_in(lines[position].record), lines[position].reading)
    return replace(attached, lines=[*lines[:position], stored, *lines[position + 1 :]])


def brief(services: Services, scope: Scope, around: Surroundings, text: str, now: float, began: float) -> Briefing:
    if services.briefer is None or scope.user is None or around.spare <= 0:
        return Briefing((), Stamp(scope.zone), "skipped")
    share, said = around.briefing_share, f"{around.previous}\n{text}"
    pinned = [each.passage for each in around.pinned if isinstance(each, Pin)]  # these come with recall
    shown = around.shown.plus(passages=pinned) if pinned else around.shown
    occasion = Occasion(share, around.spare, scope.zone, scope.speaker, shown, around.log_key, said)
    return services.briefer.brief(around.shelves[0].shelf, around.standing, occasion, around.earlier, now, began)


def search(services: Services, query: Query, around: Surroundings, briefing: Briefing, began: float) -> Recollection:
    """Return what a search adds to the prompt and the briefing."""
    if services.recaller is None:
        return SKIPPED
    shown, profile = around.shown, briefing.profile
    shown = shown.plus(briefing.matches) if briefing.matches else shown
    searched = services.recaller.recall(around.shelves, query, around.allowance, around.pinned, shown, began)
    if not (services.briefer and profile):
        return searched
    shelf = around.shelves[0].shelf
    return services.briefer.amend(shelf, profile, searched, query, around.briefing_share, shown, around.allowance)


def _announce(services: Services, scope: Scope, attached: Attached) -> None:
    briefed, recalled = attached.briefing.public(), attached.recollection.public(scope.zone)
    for kind, block in (Briefed, briefed), (Recalled, recalled):
        if block.text:
            services.events.emit(kind(scope.user, scope.conversation, block.text, block.hits))
