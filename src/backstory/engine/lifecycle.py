"""Makes the parts that one `Memory` and all its namespaces share, makes them anew after a fork, and closes them."""

import atexit
import os
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from backstory.briefing.learning.service import Learning
from backstory.briefing.service import Briefer
from backstory.compaction.compactor import Compactor
from backstory.compaction.windows import Windows
from backstory.engine.settings import Settings
from backstory.errors import BackstoryError
from backstory.events import Events
from backstory.ledger import faults
from backstory.ledger.conversations.threads import Threads
from backstory.ledger.lineage import Lineage
from backstory.ledger.migrations import Migrated
from backstory.ledger.namespace import Namespace
from backstory.ledger.shelf import Shelf, Written
from backstory.recall.embed.model import Models
from backstory.recall.index.analyzer import Analyzer
from backstory.recall.service import Recaller
from backstory.records import Erased
from backstory.runtime.lru import Lru
from backstory.runtime.workers import Workers
from backstory.stores.encrypted import Encrypted
from backstory.stores.none import NoStore
from backstory.turn import Services
from backstory.turn.last_request import LastRequests
from backstory.turn.load import Tails
from backstory.turn.passing import Contexts

_CLOSE_SECONDS = 5
_EXIT_SECONDS = 2


class OpenStream(Protocol):
    def abandon(self) -> None: ...


class Engine:
    def __init__(self, store: Encrypted, settings: Settings, events: Events) -> None:
        self.raw_store, self.settings, self.events = store.raw, settings, events
        self.store = Lineage(Migrated(store))
        # With a store that keeps nothing, every call succeeds, also one that refers to earlier entries.
        self.remembers = not isinstance(store.raw, NoStore)
        self.start()
        _engines.add(self)

    def start(self) -> None:
        """Make everything that holds a thread or a lock, none of which survives a fork."""
        settings, events = self.settings, self.events
        self.store.start()
        recalls = settings.recall and self.remembers
        self.analyzer = Analyzer(settings.language, Models(settings.embedder)) if recalls else None
        self.recaller = Recaller(self.analyzer, settings.recall_timeout, events) if self.analyzer else None
        self.briefer = Briefer(self.recaller, settings.recall_timeout, events) if self.recaller else None
        self.learning = (
            Learning(settings.learn, settings.context_tokens, self.briefer, events) if self.briefer else None
        )
        self.workers = Workers("async", 16)  # where async callers' blocking work runs
        self._compactor, self._faults = Compactor(events), faults.Recorder(self.store)
        self._streams: weakref.WeakSet[OpenStream] = weakref.WeakSet()
        events.on_fault = self._faults.record
        self.services = Services(
            events=events,
            tails=Tails(),
            last_requests=LastRequests(),
            contexts=Contexts(),
            unridden=Lru(10_000),
            unfinished=Lru(200),
            threads=Threads(),
            windows=Windows(),
            recaller=self.recaller,
            recall_tokens=settings.recall_tokens,
            briefer=self.briefer if settings.briefing_tokens else None,
            briefing_tokens=settings.briefing_tokens if self.briefer else 0,
            compactor=self._compactor,
            summarize=settings.summarize,
            learning=self.learning if settings.learn else None,
        )

    def root(self) -> Namespace:
        return Namespace(self.store, self._watch)

    def awaits_encoder(self) -> bool:
        return self.analyzer is not None and any(model.wanted and not model.ready for model in self.analyzer.models.all)

    def after_erasing(self, erasures: Iterable[tuple[Shelf, Erased]]) -> Erased:
        """Add up the erasures, and clear what they removed out of this process and the store's files."""
        total = Erased()
        try:
            for shelf, erased in erasures:
                total += erased
                if erased and self.recaller:
                    self.recaller.refresh(shelf)
                if erased and self.briefer:
                    self.briefer.refresh(shelf)
        finally:
            self.store.scrub()
        return total

    def abandon_on_close(self, stream: OpenStream) -> None:
        self._streams.add(stream)

    def is_open(self) -> bool:
        return self in _engines

    def flush(self, timeout: float | None) -> bool:
        """Recall goes first, since it loads the encoder that the briefing reads with."""
        began, ended = time.monotonic(), True
        for part in (self.recaller, self.learning, self.briefer, self._compactor):
            ended &= part is None or part.flush(None if timeout is None else max(began + timeout - time.monotonic(), 0))
        return ended

    def close(self, patience: float = _CLOSE_SECONDS) -> None:
        if not self.is_open():
            return
        _engines.discard(self)
        # From Python 3.12 no thread can start during exit; the next process finishes that work.
        for stream in list(self._streams):
            with suppress(BackstoryError, RuntimeError):
                stream.abandon()
        with suppress(RuntimeError):
            self.flush(patience)
        self._compactor.close(_CLOSE_SECONDS)
        if self.learning and self.briefer and self.recaller:
            self.learning.close(_EXIT_SECONDS)
            self.briefer.close(_EXIT_SECONDS)
            self.recaller.close(_EXIT_SECONDS)
        self.workers.close(_CLOSE_SECONDS)
        self._faults.close()
        self.store.close()

    def _watch(self, shelf_name: str, written: Written) -> None:
        if self.recaller:
            self.recaller.watch(shelf_name, written)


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
