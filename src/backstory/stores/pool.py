"""A bounded pool of connections that has no threads of its own and never carries a connection across a fork.

SQLite tracks its file locks per process, so a child that merely inherits an open connection believes it holds
locks that it does not, even on connections it opens later. A fork therefore waits for the work in flight and
closes every connection first; both sides then reconnect on their next call.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar
from weakref import WeakSet, finalize

WAIT_SECONDS = 30.0

C = TypeVar("C")
T = TypeVar("T")


class Permits:
    """A semaphore that a thread cannot take again ahead of those already waiting. A forked child gets it free."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.renew()
        with _forks.lock:
            _forks.permits.add(self)

    def renew(self) -> None:
        self._queue_head = threading.Lock()
        self._free: SimpleQueue[None] = SimpleQueue()
        for _ in range(self.count):
            self._free.put(None)

    def __enter__(self) -> None:
        if _forks.pid != os.getpid():  # a fork made in C, as by uWSGI, runs no hooks
            _forks.in_child()
        if self._queue_head.acquire(timeout=WAIT_SECONDS):
            try:
                return self._free.get(timeout=WAIT_SECONDS)
            except Empty:
                pass
            finally:
                self._queue_head.release()
        raise TimeoutError(f"other threads kept it busy for {WAIT_SECONDS:g} s")

    def __exit__(self, *_: object) -> None:
        self._free.put(None)


class Pool(Generic[C]):
    """Lends the most recently used connection, whose caches are the warmest."""

    def __init__(self, connect: Callable[[], C], disconnect: Callable[[C], None], size: int) -> None:
        self._connect = connect
        self._disconnect = disconnect
        self._permits = Permits(size)
        self._idle: list[C] = []
        self._closings = 0
        finalize(self, _disconnect_all, self._idle, disconnect)
        with _forks.lock:
            _forks.pools.add(self)

    def run(self, work: Callable[[C], T]) -> T:
        """Call `work` with a connection, which is not used again if the call fails."""
        with self._permits:
            closings = self._closings
            connection = _pop(self._idle) or self._connect()
            try:
                result = work(connection)
            except BaseException:
                self._disconnect(connection)
                raise
            self._idle.append(connection)
            if closings != self._closings:
                _disconnect_all(self._idle, self._disconnect)
            return result

    def close(self) -> None:
        """Close the idle connections now, and the busy ones as they come back."""
        self._closings += 1
        _disconnect_all(self._idle, self._disconnect)


def _pop(idle: list[C]) -> C | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _disconnect_all(idle: list[C], disconnect: Callable[[C], None]) -> None:
    while connection := _pop(idle):
        disconnect(connection)


class _Forks:
    """Empties every pool before a fork, and keeps it empty until the fork is over."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.pools: WeakSet[Pool[Any]] = WeakSet()
        self.permits: WeakSet[Permits] = WeakSet()
        self._taken: list[Permits] = []

    def before(self) -> None:
        self.lock.acquire()
        for pool in list(self.pools):
            with suppress(TimeoutError):
                for _ in range(pool._permits.count):
                    pool._permits.__enter__()
                    self._taken.append(pool._permits)
            pool.close()

    def in_parent(self) -> None:
        while self._taken:
            self._taken.pop().__exit__()
        self.lock.release()

    def in_child(self) -> None:
        self.lock = threading.RLock()
        self._taken = []
        for permits in list(self.permits):
            permits.renew()
        for pool in list(self.pools):
            pool._idle.clear()
        self.pid = os.getpid()


_forks = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forks.before, after_in_parent=_forks.in_parent, after_in_child=_forks.in_child)
