"""A circuit breaker: after three failures in a row it refuses for thirty seconds, then allows one trial."""

import threading
import time

from backstory.runtime.lru import Lru

PAUSED = "it has failed three times in a row, and is paused for up to 30 s"

_FAILURES = 3
_PAUSE_SECONDS = 30


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._retry_at = 0.0
        self._lock = threading.Lock()

    @property
    def paused(self) -> bool:
        return self._failures >= _FAILURES and time.monotonic() < self._retry_at

    def allows(self) -> bool:
        with self._lock:
            if self.paused:
                return False
            self._retry_at = time.monotonic() + _PAUSE_SECONDS  # if this is the trial, it is the only one
            return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        with self._lock:
            self._failures += 1
            self._retry_at = time.monotonic() + _PAUSE_SECONDS


class Breakers:
    """One for each user. If the cause may be a `shared` one, failures of three users in a row also stop it for all."""

    def __init__(self, *, shared: bool) -> None:
        self._each: Lru[str, Breaker] = Lru(100_000)
        self._all, self._shared = Breaker(), shared
        self._failing: set[str] = set()

    def paused(self, user: str) -> bool:
        return self._all.paused or bool((own := self._each.get(user)) and own.paused)

    def allows(self, user: str) -> bool:
        return ((own := self._each.get(user)) is None or own.allows()) and self._all.allows()

    def succeeded(self, user: str) -> None:
        self._each.drop(user)
        self._all.succeeded()
        self._failing.clear()

    def failed(self, user: str) -> None:
        self._each.get_or_make(user, Breaker).failed()
        if self._shared and (user not in self._failing or len(self._failing) >= _FAILURES):
            self._failing.add(user)
            self._all.failed()
