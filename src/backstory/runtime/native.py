"""Keeps the interpreter from ending while a daemon thread is inside C++ code, which would abort the process."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_CALL_SECONDS = 60


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inside, self._shut, self._changed = 0, False, threading.Condition()

    @contextmanager
    def call(self) -> Iterator[None]:
        """Exit waits for this block. Once it has, a daemon thread stays outside until the process ends."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._shut and threading.current_thread().daemon))
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def shut(self) -> None:
        with self._changed:
            self._shut = True
            self._changed.wait_for(lambda: not self._inside, _LONGEST_CALL_SECONDS)


_gate = _Gate()
native_call = _gate.call

atexit.register(_gate.shut)  # handlers run newest first, so this follows those of the modules that use it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_gate.reset)
