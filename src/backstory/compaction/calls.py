"""Makes a background call to a model or to the user's function: under a lease, in time, and within the window."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass
from typing import TypeVar

from backstory.compaction.scribes import Unusable
from backstory.compaction.windows import Window
from backstory.formats import refusals
from backstory.ledger.lease import Lease
from backstory.runtime.workers import Workers

T = TypeVar("T")

CALL_SECONDS = 120
_HALVINGS = 3


@dataclass
class _TooLarge(Exception):
    """A model refused a piece, perhaps for its size."""

    error: Exception
    limit: int | None


class Calls:
    def __init__(self, name: str, size: int) -> None:
        self._workers, self._closed = Workers(name, size), False

    def make(self, call: Callable[[], T], lease: Lease, sent: str) -> T:
        """Use it inside `within_window`. `sent` is the call's text, which an error may echo."""
        future, deadline = self._workers.submit(call), time.monotonic() + CALL_SECONDS
        while not wait([future], 0.1).done:
            if self._closed or not lease.hold():
                raise CancelledError
            if time.monotonic() > deadline:
                raise Unusable(f"there was no answer in {CALL_SECONDS} s")
        if isinstance(error := future.exception(), Exception):
            failure = refusals.Failure.of(error)
            refusal = refusals.classify(failure, sent)
            if isinstance(refusal, refusals.Overflow) or (failure.status and refusal == refusals.Unexplained()):
                raise _TooLarge(error, getattr(refusal, "limit", None))
        return future.result()

    def close(self) -> None:
        self._closed = True
        self._workers.close(0.1)  # a call that hangs is not waited for


def within_window(window: Window, ceiling: int, work: Callable[[int], T]) -> T:
    """Do the work under a limit in tokens, and again under a smaller one for as long as a call is refused for size."""
    most, named, halvings = ceiling, None, 0
    while True:
        limit = min(window.summary_limit(ceiling), most)
        try:
            done = work(limit)
        except _TooLarge as refused:
            if halvings == _HALVINGS:
                raise refused.error from None
            named, halvings = refused.limit, halvings + 1
            most = named if named and named < limit else limit // 2
        else:
            if named:
                window.learn(named)
            return done
