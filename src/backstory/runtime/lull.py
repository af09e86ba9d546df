"""Lets background work wait until turns pause. They come in bursts, as in a tool loop, and it would slow each one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0  # seconds, after which the work is done anyway
_QUIET, _GLANCE, _LATELY = 0.04, 0.01, 1.0
_REST = 3  # times as long as it worked


class Lull:
    def __init__(self) -> None:
        self._stirred = 0.0
        self._busy: set[object] = set()
        self._newest = self._other = "", 0.0  # the last two users who stirred it, and when

    def stir(self, user: str) -> None:
        self._stirred = time.monotonic()
        self._other = self._other if self._newest[0] == user else self._newest
        self._newest = user, self._stirred

    def has_others(self, user: str) -> bool:
        """Tell whether another user's turns are being served."""
        return time.monotonic() - (self._other if self._newest[0] == user else self._newest)[1] < _LATELY

    @contextmanager
    def giving_way(self, user: str) -> Iterator[None]:
        """Rest after this block if there are others. While it holds the GIL, each step of their turns must wait."""
        began = time.thread_time()
        yield
        if self.has_others(user):
            time.sleep(min(_REST * (time.thread_time() - began), _LATELY))

    @contextmanager
    def busy(self, user: str) -> Iterator[None]:
        self.stir(user)
        self._busy.add(token := object())
        try:
            yield
        finally:
            self.stir(user)
            self._busy.discard(token)

    def wait(self, start_by: float, is_hurried: Callable[[float], object]) -> None:
        """`is_hurried` may wait for so many seconds before it answers. `start_by` is on the monotonic clock."""
        while (now := time.monotonic()) < start_by and (self._busy or now < self._stirred + _QUIET):
            if is_hurried(_GLANCE):
                return
