"""The background side of recall: loads the encoder, holds the users' indexes, and makes and stores vectors."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from backstory.events import Events
from backstory.ledger.shelf import Shelf, Written
from backstory.ledger.sources import Source
from backstory.recall.index.analysis import Analyzer
from backstory.recall.index.synced import SyncedIndex
from backstory.runtime.breaker import Breaker
from backstory.runtime.forks import no_fork
from backstory.runtime.jobs import Jobs
from backstory.runtime.lru import Lru
from backstory.runtime.workers import Workers

if TYPE_CHECKING:
    from backstory.recall.index.table import Index

CACHE_BYTES = 512 * 2**20
_LULL, _MOST_PATIENCE = 0.02, 0.5  # seconds
_FEW_SOURCES = 16
_BATCH_SOURCES = 128
_BATCH_CHARACTERS = 40_000  # keeps a batch short enough for exit to wait for


class Indexer:
    def __init__(self, analyzer: Analyzer, events: Events, make_index: Callable[[], "Index"]) -> None:
        self._analyzer, self._model, self._make_index = analyzer, analyzer.model, make_index
        self.looked_locally = threading.Event()  # the encoder is loaded, or is not on this machine
        self.embedder_breaker = Breaker()
        self._jobs = Jobs("index", 2)
        self._second_core = Workers("encode", 1)
        self._written = 0.0
        self._events = events
        self._indexes: Lru[str, SyncedIndex] = Lru(CACHE_BYTES)
        self._awaiting_encoder: dict[str, Shelf] | None = {}
        self._first_load = threading.Lock()
        self._lock = threading.Lock()

    def index_of(self, shelf: Shelf) -> SyncedIndex:
        return self._indexes.get_or_make(
            shelf.name, lambda: SyncedIndex(shelf, self._analyzer.signature, self._make_index)
        )

    def watch(self, shelf_name: str, written: Written) -> None:
        if not written.is_derived:
            self._written = time.monotonic()
        if synced := self._indexes.get(shelf_name):
            synced.inbox.append(written)

    def sync(self, synced: SyncedIndex, version: int | None) -> None:
        """Catch the index up, and load whatever it has yet to."""
        with synced.locked():
            synced.catch_up(version)
        closed_before = self._jobs.stopping  # a search after `close` still gets a whole index
        while not synced.loaded and self._jobs.stopping == closed_before:
            with synced.locked():
                synced.load_page()
        self._indexes.put(synced.shelf.name, synced, synced.nbytes)

    def start_encoder(self, shelf: Shelf) -> None:
        if self._first_load.acquire(blocking=False):
            self._jobs.run("encoder", partial(self._load_encoder, shelf))

    def schedule(self, shelf: Shelf, patience: float = _MOST_PATIENCE) -> None:
        """Have the shelf's missing vectors made, once the encoder is there."""
        self.start_encoder(shelf)
        with self._lock:
            if self._awaiting_encoder is not None:
                self._awaiting_encoder[shelf.name] = shelf
                return
        self._jobs.run(shelf.name, partial(self._index, shelf, time.monotonic() + patience))

    def refresh(self, shelf: Shelf) -> None:
        if self._indexes.get(shelf.name):
            self.schedule(shelf)

    def flush(self, timeout: float | None) -> bool:
        for synced in self._indexes.values():
            if synced.loaded and synced.has_work:
                synced.refused.clear()
                self.schedule(synced.shelf)
        return self._jobs.wait(timeout)

    def close(self, timeout: float) -> None:
        self._jobs.close(timeout)
        self._second_core.close(timeout)
        self.looked_locally.set()

    def derive(self, synced: SyncedIndex, sources: Sequence[Source]) -> None:
        # The local encoder uses one core, and frees the GIL, so a backlog goes faster in two halves.
        half = len(sources) // 2 if len(sources) > _FEW_SOURCES and self._model.is_local else 0
        first = self._second_core.submit(partial(self._analyzer.derive, sources[:half])) if half else None
        analyses = self._analyzer.derive(sources[half:])
        analyses = first.result() | analyses if first else analyses
        with synced.locked():
            synced.attach(sources, analyses)
        if len(analyses) < len(sources):
            self._events.degraded("indexing", "the embedder failed on some texts", synced.shelf.user)
        if not analyses:
            self.embedder_breaker.failed()
        else:
            self.embedder_breaker.succeeded()

    def _load_encoder(self, shelf: Shelf) -> None:
        try:
            with no_fork:
                present = self._model.load(download=False)
            self.looked_locally.set()
            if not present:
                self._model.load(download=True)
        except Exception as error:
            reason = f"it could not be loaded ({type(error).__name__}), so recall runs on keywords"
            self._events.degraded("encoder", reason, shelf.user)
        self.looked_locally.set()
        with self._lock:
            waiting, self._awaiting_encoder = self._awaiting_encoder or {}, None
        for other in waiting.values():
            self.schedule(other)

    def _index(self, shelf: Shelf, start_by: float) -> None:
        # Turns come in bursts, as in a tool loop. Encoding can wait for a lull: a search makes what it lacks.
        while (now := time.monotonic()) < min(self._written + _LULL, start_by) and not self._jobs.awaited:
            time.sleep(min(self._written + _LULL - now, _LULL))
        try:
            if self._index_batch(self.index_of(shelf)):
                self.schedule(shelf, patience=0)
        except Exception as error:
            if not self._jobs.stopping:
                self._events.degraded("indexing", error, shelf.user)

    def _index_batch(self, synced: SyncedIndex) -> bool:
        """Make and store one batch of vectors, and tell whether there is more to do."""
        with synced.locked():
            newest = synced.inbox[-1].version if synced.inbox else None
        self.sync(synced, newest)
        with synced.locked():
            batch = _within(synced.wanting(_BATCH_SOURCES), _BATCH_CHARACTERS)
        working = bool(batch) and self._model.ready and self.embedder_breaker.allows()
        if working:
            self.derive(synced, batch)
        with synced.locked():
            write = synced.to_save()
        stored = write is None or write.save()
        with synced.locked():
            if not stored:
                synced.catch_up(None)
            elif write:
                synced.saved(write)
            more = not stored or (working and bool(synced.wanting(1)))
            if not more and working:
                synced.refused.clear()  # the next write tries them again
        return more


def _within(sources: list[Source], characters: int) -> list[Source]:
    for i, source in enumerate(sources):
        characters -= len(source.text)
        if characters < 0:
            return sources[: max(i, 1)]
    return sources
