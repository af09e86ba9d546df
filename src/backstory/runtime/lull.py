"""Lets background work wait until turns pause. They come in bursts, as in a tool loop, and it would slow each one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 2.0  # seconds, after which the work is done anyway
_QUIET, _GLANCE = 0.04, 0.01


class Lull:
    def __init__(self) -> None:
        self._stirred = 0.0
        self._busy: set[object] = set()

    def stir(self) -> None:
        self._stirred = time.monotonic()

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy.add(token := object())
        try:
            yield
        finally:
            self.stir()
            self._busy.discard(token)

    def wait(self, start_by: float, is_hurried: Callable[[float], object]) -> None:
        """`is_hurried` may wait for so many seconds before it answers. `start_by` is on the monotonic clock."""
        while (now := time.monotonic()) < start_by and (self._busy or now < self._stirred + _QUIET):
            if is_hurried(_GLANCE):
                return
