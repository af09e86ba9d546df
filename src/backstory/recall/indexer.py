"""The background side of recall: loads the encoder, holds the users' indexes, and makes and stores vectors."""

import threading
import time
from collections.abc import Sequence
from functools import partial

from backstory.events import Events
from backstory.ledger.shelf import Shelf
from backstory.recall.analyzer import Analyzer
from backstory.recall.cache import ShelfIndex
from backstory.recall.source import Source
from backstory.runtime.breaker import Breaker
from backstory.runtime.forks import no_fork
from backstory.runtime.jobs import Jobs
from backstory.runtime.lru import Lru
from backstory.runtime.workers import Workers
from backstory.stores.protocol import Commit

CACHE_BYTES = 512 * 2**20
_LULL, _MOST_PATIENCE = 0.02, 0.5  # seconds
_FEW_SOURCES = 16
_BATCH_SOURCES = 128
_BATCH_CHARACTERS = 40_000  # keeps a batch short enough for exit to wait for


class Indexer:
    def __init__(self, analyzer: Analyzer, events: Events) -> None:
        self.analyzer = analyzer
        self.looked_locally = threading.Event()  # the encoder is loaded, or is not on this machine
        self.embedder_breaker = Breaker()
        self.jobs = Jobs("index", 2)
        self._second_core = Workers("encode", 1)
        self._written = 0.0
        self._events = events
        self._indexes: Lru[str, ShelfIndex] = Lru(CACHE_BYTES)
        self._awaiting_encoder: dict[str, Shelf] | None = {}
        self._first_load = threading.Lock()
        self._lock = threading.Lock()

    def index_of(self, shelf: Shelf) -> ShelfIndex:
        return self._indexes.get_or_make(shelf.name, lambda: ShelfIndex(shelf, self.analyzer))

    def watch(self, shelf_name: str, version: int, commit: Commit) -> None:
        if commit.durable:
            self._written = time.monotonic()
        if cached := self._indexes.get(shelf_name):
            cached.inbox.append((version, commit))

    def sync(self, cached: ShelfIndex, version: int | None) -> None:
        """Catch the index up, and load whatever it has yet to."""
        with cached.locked():
            cached.catch_up(version)
        closed_before = self.jobs.stopping  # a search after `close` still gets a whole index
        while not cached.loaded and self.jobs.stopping == closed_before:
            with cached.locked():
                if cached.version < 0:
                    cached.catch_up(None)
                cached.load_page()
        self._indexes.put(cached.shelf.name, cached, cached.nbytes)

    def start_encoder(self, shelf: Shelf) -> None:
        if self._first_load.acquire(blocking=False):
            self.jobs.run("encoder", partial(self._load_encoder, shelf))

    def schedule(self, shelf: Shelf, patience: float = _MOST_PATIENCE) -> None:
        """Have the shelf's missing vectors made, once the encoder is there."""
        self.start_encoder(shelf)
        with self._lock:
            if self._awaiting_encoder is not None:
                self._awaiting_encoder[shelf.name] = shelf
                return
        self.jobs.run(shelf.name, partial(self._index, shelf, time.monotonic() + patience))

    def refresh(self, shelf: Shelf) -> None:
        if self._indexes.get(shelf.name):
            self.schedule(shelf)

    def flush(self, timeout: float | None) -> bool:
        for cached in self._indexes.values():
            if cached.loaded and (cached.index.pending or cached.unsaved):
                cached.refused.clear()
                self.schedule(cached.shelf)
        return self.jobs.wait(timeout)

    def close(self, timeout: float) -> None:
        self.jobs.close(timeout)
        self._second_core.close(timeout)
        self.looked_locally.set()

    def derive(self, cached: ShelfIndex, sources: Sequence[Source]) -> None:
        # The local encoder uses one core, and frees the GIL, so a backlog goes faster in two halves.
        half = len(sources) // 2 if len(sources) > _FEW_SOURCES and self.analyzer.is_local else 0
        first = self._second_core.submit(partial(self.analyzer.derive, sources[:half])) if half else None
        blobs = self.analyzer.derive(sources[half:])
        blobs[:0] = first.result() if first else ()
        with cached.locked():
            cached.attach(sources, blobs)
        if None in blobs:
            self._events.degraded("indexing", "the embedder failed on some texts", cached.shelf.user)
        if all(blob is None for blob in blobs):
            self.embedder_breaker.failed()
        else:
            self.embedder_breaker.succeeded()

    def _load_encoder(self, shelf: Shelf) -> None:
        try:
            with no_fork:
                present = self.analyzer.load(download=False)
            self.looked_locally.set()
            if not present:
                self.analyzer.load(download=True)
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
        while (now := time.monotonic()) < min(self._written + _LULL, start_by) and not self.jobs.awaited:
            time.sleep(min(self._written + _LULL - now, _LULL))
        try:
            if self._index_batch(self.index_of(shelf)):
                self.schedule(shelf, patience=0)
        except Exception as error:
            if not self.jobs.stopping:
                self._events.degraded("indexing", error, shelf.user)

    def _index_batch(self, cached: ShelfIndex) -> bool:
        """Make and store one batch of vectors, and tell whether there is more to do."""
        with cached.locked():
            newest = cached.inbox[-1][0] if cached.inbox else None
        self.sync(cached, newest)
        with cached.locked():
            batch = _within(cached.wanting(_BATCH_SOURCES), _BATCH_CHARACTERS)
        working = bool(batch) and self.analyzer.ready and self.embedder_breaker.allows()
        if working:
            self.derive(cached, batch)
        with cached.locked():
            cached.take_inbox()
            commit = cached.unsaved_commit()
        stored = commit is None or cached.shelf.commit(commit) is not None
        with cached.locked():
            if not stored:
                cached.catch_up(None)
            elif commit:
                cached.saved(commit)
            more = not stored or (working and bool(cached.wanting(1)))
            if not more and working:
                cached.refused.clear()  # the next write tries them again
        return more


def _within(sources: list[Source], characters: int) -> list[Source]:
    for i, source in enumerate(sources):
        characters -= len(source.text)
        if characters < 0:
            return sources[: max(i, 1)]
    return sources
