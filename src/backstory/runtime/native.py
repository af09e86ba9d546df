"""Keeps an exit or a fork from happening while a thread is inside C++ code.

An exit there would abort the process, and a fork would leave the child with that code's locks held for good.
"""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from backstory.runtime.forks import no_fork

_LONGEST_CALL_SECONDS = 60


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inside, self._changed = 0, threading.Condition()
        self._exiting = self._forking = False

    @contextmanager
    def call(self) -> Iterator[None]:
        """Exits and forks wait for this block, so it must hold no other such block, and no `no_fork`."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._forking or (self._exiting and threading.current_thread().daemon)))
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def before_exit(self) -> None:
        no_fork.acquire(timeout=_LONGEST_CALL_SECONDS)  # importing a C++ extension is such a call too
        with self._changed:
            self._exiting = True
            self._changed.wait_for(lambda: not self._inside, _LONGEST_CALL_SECONDS)

    def before_fork(self) -> None:
        no_fork.acquire()  # first, since whoever holds it may have a call still to make
        with self._changed:
            self._forking = True
            self._changed.wait_for(lambda: not self._inside, _LONGEST_CALL_SECONDS)

    def in_parent(self) -> None:
        with self._changed:
            self._forking = False
            self._changed.notify_all()
        no_fork.release()

    def in_child(self) -> None:
        self.reset()
        no_fork.release()


_gate = _Gate()
native_call = _gate.call

atexit.register(_gate.before_exit)  # handlers run newest first, so this follows those of the modules that use it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.before_fork, after_in_parent=_gate.in_parent, after_in_child=_gate.in_child)
