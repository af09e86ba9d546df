"""Background jobs with keys: one key never runs twice at once, and asking again meanwhile runs it once more."""

import threading
from collections.abc import Callable, Hashable
from functools import partial

from backstory.runtime.workers import Workers


class Jobs:
    def __init__(self, name: str, size: int) -> None:
        self.stopping = False  # long jobs check this between their steps
        self.awaited = threading.Event()  # set while a caller is in `wait`
        self._waiting = 0
        self._workers = Workers(name, size)
        self._next: dict[Hashable, Callable[[], None]] = {}
        self._active: dict[Hashable, int | None] = {}
        self._changed = threading.Condition()

    def run(self, key: Hashable, job: Callable[[], None], needs_thread: int | None = None) -> None:
        """Queue a job that handles its own errors. `needs_thread` names the event loop's thread that it will use."""
        with self._changed:
            if self.stopping:
                return
            self._next[key] = job
            if key not in self._active:
                self._workers.submit(partial(self._run, key))
                self._active[key] = needs_thread

    def wait(self, timeout: float | None) -> bool:
        """Wait for every job but those that need this very thread, and tell whether they ended in time."""
        here = threading.get_ident()
        with self._changed:
            self._waiting += 1
            self.awaited.set()
            try:
                return self._changed.wait_for(lambda: all(thread == here for thread in self._active.values()), timeout)
            finally:
                self._waiting -= 1
                if not self._waiting:
                    self.awaited.clear()

    def close(self, timeout: float) -> None:
        self.stopping = True
        self._workers.close(timeout)

    def _run(self, key: Hashable) -> None:
        with self._changed:
            job = self._next.pop(key)
        try:
            if not self.stopping:
                job()
        finally:
            with self._changed:
                if key in self._next and not self.stopping:
                    self._workers.submit(partial(self._run, key))  # at the back, so that keys take turns
                else:
                    del self._active[key]
                    self._changed.notify_all()
