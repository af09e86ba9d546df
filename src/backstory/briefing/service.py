"""Briefs a turn. Like recall it keeps to a deadline and fails open; `profile` waits and raises."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from backstory import zones
from backstory.briefing import amend, block, compose
from backstory.briefing.background import Readers
from backstory.briefing.compose import Occasion
from backstory.briefing.profile import Profile
from backstory.briefing.profiles import Profiles
from backstory.events import Events
from backstory.ledger import standing as standings
from backstory.ledger.rows import NOT_SAID, Stamp
from backstory.ledger.shelf import Shelf
from backstory.ledger.standing import Standing
from backstory.recall import block as recalled
from backstory.recall.service import Recaller, Recollection, Understood
from backstory.recall.values import Allowance, Match, Query, Shown
from backstory.records import Recall
from backstory.runtime.workers import Workers

# Shares of recall's deadline by which each stage must be over. The search has the rest.
_READ_BY, _LOADED_BY = 0.5, 0.7
_PAUSE_HOURS = 6  # from which the model is told how long it has been


class Earlier(NamedTuple):
    """The briefing that a prompt has already."""

    opened: bool = False
    today: str = ""  # the last date that it gave
    tokens: int = 0
    cut_at: int = 0  # the seq up to which the conversation's own messages are out of the prompt
    last_said: float = 0  # when the conversation's last message was said, if it has one


_NO_EARLIER = Earlier()


class Briefing(NamedTuple):
    matches: Sequence[Match]
    stamp: Stamp
    status: Literal["found", "nothing", "skipped", "failed"]
    profile: Profile | None = None

    def public(self) -> Recall:
        said = {(match.source.id, match.start): match for match in self.matches if match.section not in NOT_SAID}
        return Recall(block.render(self.matches, self.stamp), list(map(recalled.hit, said.values())), self.status)


class Briefer:
    def __init__(self, recaller: Recaller, timeout: float, events: Events) -> None:
        self._recaller, self._timeout, self._events = recaller, timeout, events
        self._profiles, self._workers = Profiles(), Workers("briefing", 8)
        self._readers = Readers(self._profiles, recaller, events)
        self.flush = self._readers.flush

    def read_later(self, shelf: Shelf) -> None:
        self._readers.schedule(shelf)

    def refresh(self, shelf: Shelf) -> None:
        """After an erasure, drop the profile from memory, and have it made again before a turn needs it."""
        if self._profiles.drop(shelf):
            self._readers.schedule(shelf, thorough=True)

    def profile(self, shelf: Shelf) -> Profile:
        """Return the profile of all that the user has written."""
        self._readers.finish(shelf)
        return self._profiles.load(shelf, standings.read(shelf, standings.FOR_BRIEFING))

    def brief(
        self, shelf: Shelf, standing: Standing, occasion: Occasion, earlier: Earlier, now: float, began: float
    ) -> Briefing:
        """Return a whole briefing if the prompt has none, and otherwise what is new since. `began` is monotonic."""
        today = zones.local(now, occasion.zone).date().isoformat()
        if (profile := self.profile_in_time(shelf, standing, began, occasion.log_key, earlier)) is None:
            return Briefing((), Stamp(occasion.zone), "failed")
        try:
            if earlier.opened:
                matches = compose.update(shelf, profile, occasion, earlier.tokens)
                stamp = Stamp(occasion.zone, today if today != earlier.today else "")
            else:
                matches = compose.opening(shelf, profile, occasion, standing.recent, self._recaller.is_searched)
                stamp = Stamp(occasion.zone, today, opens=True) if matches else Stamp(occasion.zone)
        except Exception as error:
            self._events.degraded("briefing", error, shelf.user)
            return Briefing((), Stamp(occasion.zone), "failed")
        if earlier.last_said and (hours := int(now - earlier.last_said) // 3600) >= _PAUSE_HOURS:
            paused_on = zones.local(earlier.last_said, occasion.zone).date().isoformat()
            stamp = replace(stamp, today=today, paused_on=paused_on, paused_hours=hours)
        return Briefing(matches, stamp, "found" if matches or stamp.today else "nothing", profile)

    def profile_in_time(
        self, shelf: Shelf, standing: Standing, began: float, log_key: str = "", earlier: Earlier = _NO_EARLIER
    ) -> Profile | None:
        """Wait for unread text only where the prompt does not show it: in other conversations, or behind a cut."""
        behind_cut = log_key in standing.unread and standing.read_through < earlier.cut_at
        try:
            if is_behind := behind_cut or any(name != log_key for name in standing.unread):
                self._readers.hurry(shelf, began + self._timeout * _READ_BY - time.monotonic())
                standing = standings.read(shelf, standings.FOR_BRIEFING)
            if profile := self._profiles.cached(shelf, standing):
                return profile
            self._readers.schedule(shelf, thorough=True)
            if earlier.opened and not is_behind and (profile := self._profiles.nearly_current(shelf, standing)):
                return profile  # what it lacks comes with a later turn
            loading = self._workers.submit(partial(self._profiles.load, shelf, standing))
            return loading.result(max(began + self._timeout * _LOADED_BY - time.monotonic(), 0))
        except Exception as error:
            self._events.degraded("briefing", error, shelf.user)
            return None

    def amend(
        self,
        shelf: Shelf,
        profile: Profile,
        searched: Recollection,
        query: Query,
        share: int,
        shown: Shown,
        allowance: Allowance,
    ) -> Recollection:
        """Add to a search the facts that did not fit in a briefing of `share` tokens, and those that changed."""
        if not (profile.known and self._recaller.is_searched(query.text)):
            return searched
        try:
            briefed = compose.leading(profile, query.speaker, share)
            request = searched.understood or Understood(query.text, is_english=True, vector=None)
            facts = amend.needed(profile, request, query.speaker, briefed, shown, allowance.tokens)
            matches = amend.without_repeats(profile, searched.matches, shown)
            matches = amend.amended(shelf, profile, matches, facts, shown, allowance, query.zone)
        except Exception as error:
            self._events.degraded("briefing", error, shelf.user)
            return searched
        return Recollection(matches, "failed" if searched.status == "failed" else "found" if matches else "nothing")

    def close(self, timeout: float) -> None:
        self._readers.close(timeout)
        self._workers.close(timeout)
