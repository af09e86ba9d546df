"""Holds users' profiles in memory. One that is not there is read as it was stored, or else worked out anew."""

import time
from contextlib import suppress

import msgspec

from backstory.briefing import profile as codec
from backstory.briefing.profile import Profile
from backstory.errors import Damaged
from backstory.ledger import facts
from backstory.ledger.shelf import Shelf
from backstory.ledger.standing import Standing
from backstory.runtime.forks import no_fork
from backstory.runtime.lru import Lru

_MANY_FACTS = 200
_CACHE_BYTES, _FACT_BYTES = 128 * 2**20, 3000


class Profiles:
    def __init__(self) -> None:
        self._cache: Lru[tuple[str, int], Profile] = Lru(_CACHE_BYTES)

    def cached(self, shelf: Shelf, standing: Standing) -> Profile | None:
        """Return the profile, if this process has it as of that standing."""
        if not standing.facts_version:
            return Profile(0, standing.epoch)
        profile = self._cache.get((shelf.name, shelf.era))
        return profile if profile and _holds(profile, standing) else None

    def nearly_current(self, shelf: Shelf, standing: Standing) -> Profile | None:
        """Return a profile that is slow to make anew, if it lacks only additions: nothing in it has been withdrawn."""
        profile = self._cache.get((shelf.name, shelf.era))
        is_sound = profile and profile.epoch == standing.epoch and time.time() < profile.expires
        return profile if profile and is_sound and len(profile.known) >= _MANY_FACTS else None

    def drop(self, shelf: Shelf) -> bool:
        """Tell whether the profile was in memory."""
        was_there = self._cache.get((shelf.name, shelf.era)) is not None
        self._cache.drop((shelf.name, shelf.era))
        return was_there

    def load(self, shelf: Shelf, standing: Standing) -> Profile:
        """Return the profile as of that standing or later."""
        if profile := self.cached(shelf, standing):
            return profile
        profile = None
        with suppress(Damaged, msgspec.DecodeError):  # it is only a cache
            profile = codec.decode(body) if (body := facts.saved_profile(shelf)) else None
        if profile is None or not _holds(profile, standing):
            with no_fork:
                from backstory.briefing.building import build

            profile = build(facts.stored(shelf))
            facts.save_profile(shelf, profile.epoch, codec.encode(profile))
        self._cache.put((shelf.name, shelf.era), profile, _FACT_BYTES * (1 + len(profile.known)))
        return profile


def _holds(profile: Profile, standing: Standing) -> bool:
    return (profile.version, profile.epoch) == (
        standing.facts_version,
        standing.epoch,
    ) and time.time() < profile.expires
