"""A circuit breaker: after three failures in a row it refuses for thirty seconds, then allows one trial."""

import threading
import time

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
