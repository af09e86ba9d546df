"""The two blocks that a new conversation's first turn would get, each by itself."""

import time

from backstory.briefing.service import Briefing
from backstory.errors import StoreError
from backstory.events import Part
from backstory.ledger import standing
from backstory.ledger.rows import NOT_SAID, Stamp
from backstory.recall.values import Query, ShelfAt
from backstory.records import Recall
from backstory.turn.recall import Surroundings, brief, search, unfitted
from backstory.turn.request import Scope
from backstory.turn.services import Services


def briefing(services: Services, scope: Scope, now: float, *, whole: bool = True) -> Recall:
    """Unless it is `whole`, it has no titles or summary: no hit names those, so an erasure would miss a stored copy."""
    began = time.monotonic()
    if scope.user is None or services.briefer is None:
        return Recall("", [], "skipped")
    if (around := _surroundings(services, scope, "briefing")) is None:
        return Recall("", [], "failed")
    made = brief(services, scope, around, "", now, began)
    return made._replace(matches=[m for m in made.matches if whole or m.section not in NOT_SAID]).public()


def recall(services: Services, scope: Scope, query: Query) -> Recall:
    """What a search finds is returned whether or not a briefing would hold it too."""
    began = time.monotonic()
    if scope.user is None or services.recaller is None:
        return Recall("", [], "skipped")
    if (around := _surroundings(services, scope, "recall")) is None:
        return Recall("", [], "failed")
    briefer, shelf = services.briefer, around.shelves[0].shelf
    profile = briefer.profile_in_time(shelf, around.standing, began) if briefer else None
    return search(services, query, around, Briefing((), Stamp(), "skipped", profile), began).public(scope.zone)


def _surroundings(services: Services, scope: Scope, part: Part) -> Surroundings | None:
    shelf = scope.namespace.shelf(scope.user or "")
    try:
        read = standing.read(shelf, services.wanted(scope.user))
    except StoreError as error:
        services.events.degraded(part, error, scope.user)
        return None
    return unfitted(services, scope, [ShelfAt(shelf, read.version)], read)
