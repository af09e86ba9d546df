"""The background side of recall: loads the encoder, holds the users' indexes, and makes and stores vectors."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from backstory.events import Events
from backstory.ledger.shelf import Shelf, Written
from backstory.ledger.sources import Source
from backstory.recall.embed.model import Model
from backstory.recall.index import backlog
from backstory.recall.index.analyzer import Analyzer, Derived
from backstory.recall.index.synced import SyncedIndex
from backstory.runtime.breaker import Breakers
from backstory.runtime.jobs import Jobs
from backstory.runtime.lru import Lru
from backstory.runtime.lull import PATIENCE, Lull
from backstory.runtime.workers import Workers

if TYPE_CHECKING:
    from backstory.recall.index.table import Index

CACHE_BYTES = 512 * 2**20
_FEW_SOURCES = 16
_FEW_ROWS, _MANY_ROWS = 32, 2000  # loaded in one step: beside other users' turns, and alone
_BATCH_SOURCES = 128
_BATCH_CHARACTERS = 40_000  # keeps a batch short enough for exit to wait for


class Indexer:
    def __init__(self, analyzer: Analyzer, events: Events, make_index: Callable[[], "Index"]) -> None:
        self._analyzer, self._models, self._make_index = analyzer, analyzer.models, make_index
        self.embedder_breaker = Breakers(shared=True)
        self._jobs = Jobs("index", 3)  # one may be downloading
        self._second_core = Workers("encode", 1)
        self._loaders = Workers("load", 32)
        self.lull = Lull()
        self._events = events
        self._indexes: Lru[str, SyncedIndex] = Lru(CACHE_BYTES)
        self._awaiting_encoder: dict[str, Shelf] | None = (
            {} if self._models.first and not self._models.first.ready else None
        )
        self._lock = threading.Lock()

    def index_of(self, shelf: Shelf) -> SyncedIndex:
        return self._indexes.get_or_make(
            shelf.name, lambda: SyncedIndex(shelf, self._analyzer.signature, self._make_index)
        )

    def watch(self, shelf_name: str, written: Written) -> None:
        if not written.is_derived:
            self.lull.stir(shelf_name)
        if synced := self._indexes.get(shelf_name):
            synced.inbox.append(written)

    def sync(self, synced: SyncedIndex, version: int | None) -> None:
        """Catch the index up, and load whatever it has yet to."""
        with synced.locked():
            synced.catch_up(version)
        closed_before = self._jobs.stopping  # a search after `close` still gets a whole index
        while not synced.loaded and self._jobs.stopping == closed_before:
            with self.lull.giving_way(synced.shelf.name), synced.locked():
                if synced.wanted > synced.version >= 0:
                    synced.catch_up(synced.wanted)
                synced.load_page(_FEW_ROWS if self.lull.has_others(synced.shelf.name) else _MANY_ROWS)
        self._indexes.put(synced.shelf.name, synced, synced.nbytes)
        self._pack_if_due(synced)

    def sync_soon(self, synced: SyncedIndex, version: int | None) -> Future[None]:
        """An index has one loader however many turns wait for it, so a large one cannot take every thread."""
        with self._lock:
            synced.wanted = version or 0
            if synced.loaded or synced.loading is None or synced.loading.done():
                synced.loading = self._loaders.submit(partial(self.sync, synced, version))
            return synced.loading

    def fetch(self, shelf: Shelf, model: Model | None) -> None:
        """Have the model loaded in the background, unless it is loaded or on its way."""
        if model and model.claim():
            self._jobs.run(model, partial(self._load, shelf, model))

    def schedule(self, shelf: Shelf, patience: float = PATIENCE) -> None:
        """Have the shelf's missing vectors made, once the encoder is there."""
        self.fetch(shelf, self._models.first)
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
        self._loaders.close(timeout)
        for model in self._models.all:
            model.looked_locally.set()

    def derive(self, synced: SyncedIndex, sources: Sequence[Source]) -> None:
        derive = partial(
            self._analyzer.derive, boilerplate=synced.index.boilerplate, fetch=partial(self.fetch, synced.shelf)
        )
        # A local encoder uses one core, and frees the GIL, so a backlog goes faster in two halves.
        is_local = any(model.is_local for model in self._models.all)
        half = len(sources) // 2 if len(sources) > _FEW_SOURCES and is_local else 0
        other_half = self._second_core.submit(partial(derive, sources[:half])) if half else None
        derived = derive(sources[half:])
        if other_half:
            analyses, deferred = other_half.result()
            derived = Derived(analyses | derived.analyses, deferred + derived.deferred)
        with synced.locked():
            synced.attach(sources, derived)
        if len(derived.analyses) + len(derived.deferred) < len(sources):
            self._events.degraded("indexing", "the embedder failed on some texts", synced.shelf.user)
        if derived.analyses or derived.deferred:
            self.embedder_breaker.succeeded(synced.shelf.name)
        else:
            self.embedder_breaker.failed(synced.shelf.name)

    def _load(self, shelf: Shelf, model: Model) -> None:
        try:
            present = model.load(download=False)
            model.looked_locally.set()
            if not present:
                model.load(download=True)
        except Exception as error:
            reason = f"it could not be loaded ({type(error).__name__}), so recall runs on keywords"
            self._events.degraded("encoder", reason, shelf.user)
            model.try_again_later()
        model.looked_locally.set()
        waiting = {each.shelf.name: each.shelf for each in self._indexes.values() if each.loaded and each.has_work}
        if model is self._models.first:
            with self._lock:
                waiting, self._awaiting_encoder = waiting | (self._awaiting_encoder or {}), None
        for other in waiting.values():
            self.schedule(other)

    def _index(self, shelf: Shelf, start_by: float) -> None:
        self.lull.wait(start_by, self._jobs.awaited.wait)  # a search makes the vectors that it lacks
        try:
            if self._index_batch(synced := self.index_of(shelf)):
                self.schedule(shelf, patience=PATIENCE * (len(synced.index.pending) <= _FEW_SOURCES))
            else:
                self._pack_if_due(synced)
        except Exception as error:
            if not self._jobs.stopping:
                self._events.degraded("indexing", error, shelf.user)

    def _pack_if_due(self, synced: SyncedIndex) -> None:
        if not synced.loaded or len((index := synced.index).sources) < backlog.LEAST_PACKED:
            return
        outdated = set() if synced.has_work else set(index.reanalysed)
        if outdated or (synced.unpacked >= backlog.PACK_SOURCES and len(index.pending) < backlog.PACK_SOURCES):
            synced.unpacked = 0
            index.reanalysed -= outdated
            self._jobs.run(("pack", synced.shelf.name), partial(self._pack, synced.shelf, outdated))

    def _pack(self, shelf: Shelf, outdated: set[str]) -> None:
        self.lull.wait(time.monotonic() + PATIENCE, self._jobs.awaited.wait)
        try:
            packing, goes_on = backlog.pack(shelf, self._analyzer.signature, outdated), True
            while goes_on and not self._jobs.stopping:
                with self.lull.giving_way(shelf.name):
                    goes_on = next(packing, False) is None
        except Exception as error:
            if not self._jobs.stopping:
                self._events.degraded("indexing", error, shelf.user)

    def _index_batch(self, synced: SyncedIndex) -> bool:
        """Make and store one batch of vectors, and tell whether there is more to do."""
        with synced.locked():
            newest = synced.inbox[-1].version if synced.inbox else None
        self.sync(synced, newest)
        with synced.locked():
            if all(model.ready for model in self._models.all):
                synced.deferred.clear()
            batch = _within(synced.wanting(_BATCH_SOURCES), _BATCH_CHARACTERS)
        working = (
            bool(batch)
            and all(model.ready for model in self._models.all[:1])
            and self.embedder_breaker.allows(synced.shelf.name)
        )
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
