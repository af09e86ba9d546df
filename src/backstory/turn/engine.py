"""What one `Memory` and all its namespaces share: the store, the settings, the caches and the threads."""

import atexit
import os
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from backstory.compaction.compactor import Compactor
from backstory.compaction.summarizers import SummarizeFunction
from backstory.compaction.windows import Windows
from backstory.errors import BackstoryError
from backstory.events import Events
from backstory.ledger import faults
from backstory.ledger.shelf import Shelf
from backstory.recall.analyzer import Analyzer
from backstory.recall.service import Recaller
from backstory.records import Erased
from backstory.runtime.lru import Lru
from backstory.runtime.workers import Workers
from backstory.stores.none import NoStore
from backstory.stores.protocol import Commit, Store

if TYPE_CHECKING:
    from backstory.turn.tail import Tail

_TAIL_CACHE_BYTES = 128 * 2**20
_READ_AHEAD_KEYS = 100_000
_CLOSE_SECONDS = 5
_EXIT_SECONDS = 2


class OpenStream(Protocol):
    def abandon(self) -> None: ...


@dataclass(frozen=True)
class Settings:
    context_tokens: int
    summarize: str | SummarizeFunction | Literal[False] | None
    recall_tokens: int
    recall_timeout: float
    language: str
    make_analyzer: Callable[[], Analyzer] | None  # None turns recall off


class Engine:
    def __init__(self, store: Store, settings: Settings, events: Events) -> None:
        self.store, self.settings, self.events = store, settings, events
        # With a store that keeps nothing, every call succeeds, also one that refers to earlier entries.
        self.remembers = not isinstance(store, NoStore)
        self.start()
        _engines.add(self)

    def start(self) -> None:
        """Make everything that holds a thread or a lock, none of which survives a fork."""
        settings = self.settings
        make = settings.make_analyzer if self.remembers else None
        self.recaller = Recaller(make(), settings.language, settings.recall_timeout, self.events) if make else None
        self.compactor = Compactor(self.events)
        self.faults = faults.Recorder(self.store)
        self.events.on_fault = self.faults.record
        self.windows = Windows()
        self.tails: Lru[str, Tail] = Lru(_TAIL_CACHE_BYTES)
        # For an unnamed conversation's last exchange, the keys that the turn after it will want.
        self.read_ahead: Lru[str, set[str]] = Lru(_READ_AHEAD_KEYS)
        self.workers = Workers("async", 16)  # where async callers' blocking work runs
        self.streams: weakref.WeakSet[OpenStream] = weakref.WeakSet()

    def watch(self, shelf_name: str, version: int, commit: Commit) -> None:
        if self.recaller:
            self.recaller.indexer.watch(shelf_name, version, commit)

    def index(self, shelf: Shelf) -> None:
        if self.recaller:
            self.recaller.indexer.schedule(shelf)

    def after_erasing(self, erasures: Iterable[tuple[Shelf, Erased]]) -> Erased:
        """Add up the erasures, and clear what they removed out of this process and the store's files."""
        total = Erased()
        try:
            for shelf, erased in erasures:
                total += erased
                if erased and self.recaller:
                    self.recaller.indexer.refresh(shelf)
        finally:
            self.store.scrub()
        return total

    def is_open(self) -> bool:
        return self in _engines

    def flush(self, timeout: float | None) -> bool:
        began = time.monotonic()
        indexed = self.recaller is None or self.recaller.indexer.flush(timeout)
        left = None if timeout is None else max(began + timeout - time.monotonic(), 0)
        return self.compactor.jobs.wait(left) and indexed

    def close(self, patience: float = _CLOSE_SECONDS) -> None:
        if not self.is_open():
            return
        _engines.discard(self)
        # From Python 3.12 no thread can start during exit; the next process finishes that work.
        for stream in list(self.streams):
            with suppress(BackstoryError, RuntimeError):
                stream.abandon()
        with suppress(RuntimeError):
            self.flush(patience)
        self.compactor.jobs.close(_CLOSE_SECONDS)
        self.compactor.calls.close(0.1)
        if self.recaller:
            self.recaller.indexer.close(_EXIT_SECONDS)
            self.recaller.workers.close(_EXIT_SECONDS)
        self.workers.close(_CLOSE_SECONDS)
        self.faults.jobs.wait(0.5)
        self.faults.jobs.close(0.1)
        self.store.close()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for engine in list(_engines):
        engine.close(_EXIT_SECONDS)


def _restart_all() -> None:
    for engine in list(_engines):
        engine.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
