"""Keeps one user's index in step with their shelf: loaded a page at a time, then caught up from its changes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from backstory.ledger.derivations import Unsaved
from backstory.ledger.feed import Change, Feed, Packed
from backstory.ledger.shelf import Shelf, Written
from backstory.ledger.sources import Source
from backstory.recall.index import backlog
from backstory.recall.index.analyzer import Derived

if TYPE_CHECKING:
    from backstory.recall.index.table import Index

_MOST_COMMITS_BEHIND = 2000
_FEW_ROWS = 100
_EMPTY_BYTES = 8192


class SyncedIndex:
    """Use it while `locked`. Only `inbox` may be added to without that."""

    def __init__(self, shelf: Shelf, signature: str, make_index: Callable[[], "Index"]) -> None:
        self.shelf = shelf
        self.loaded = False
        self.loading: Future[None] | None = None
        self.unpacked = 0  # sources that came one by one, since the shelf was last packed
        self.wanted = 0  # the version that the newest turn needs
        self.inbox: deque[Written] = deque(maxlen=256)
        self.unsaved: dict[str, bytes] = {}
        self.refused: set[str] = set()  # the sources that the embedder failed on
        self.deferred: set[str] = set()  # and those whose model was not loaded
        self.index: Index
        self._signature, self._make_index = signature, make_index
        self._feed: Feed | None = None
        self._lock, self._turnstile = threading.Lock(), threading.Lock()

    @contextmanager
    def locked(self, timeout: float = -1) -> Iterator[None]:
        # Without the turnstile, a thread that loads page after page would always win the lock back.
        if not self._turnstile.acquire(timeout=timeout):
            raise TimeoutError("The index is busy.")
        acquired = self._lock.acquire(timeout=timeout)
        self._turnstile.release()
        if not acquired:
            raise TimeoutError("The index is busy.")
        try:
            yield
        finally:
            self._lock.release()

    @property
    def version(self) -> int:
        feed = self._feed
        return feed.version if feed and not feed.is_void else -1

    @property
    def nbytes(self) -> int:
        return _EMPTY_BYTES + (self.index.nbytes if self._feed else 0)

    @property
    def has_work(self) -> bool:
        return bool(self.unsaved or self.index.pending)

    def catch_up(self, version: int | None) -> None:
        """Apply what was written up to `version`, or up to now. The store is read only for other processes' writes."""
        self.take_inbox(version)
        if self._feed is None or self._feed.is_void or (version or 0) > self.version + _MOST_COMMITS_BEHIND:
            self._start()
        elif version != self.version:
            if change := self._feed.read_changes():
                self._apply(change)
            else:
                self._start()

    def reaches_quickly(self, version: int | None) -> bool:
        """Lock the index and bring it to the version, if that needs only a few of this process's own small commits."""
        if version is None or not self.loaded or sum(written.rows for written in list(self.inbox)) > _FEW_ROWS:
            return False
        try:
            with self.locked(0.005):
                self.take_inbox(version)
                return self.version == version
        except TimeoutError:
            return False

    def take_inbox(self, version: int | None = None) -> None:
        while self.inbox and (version is None or self.inbox[0].version <= version):
            written = self.inbox.popleft()
            if self._feed and (change := self._feed.take(written)):
                self._apply(change)

    def load_page(self, most: int) -> None:
        feed = self._feed or self._start()
        try:
            if packed := feed.next_pack():
                self._add_packed(feed, packed)
            elif page := feed.next_page(most):
                self.index.add(page.sources, page.analyses)
                self.unpacked += len(page.sources)
            else:
                self.loaded = True
        except BaseException:
            self._feed = None  # a page may be lost, so begin again
            raise

    def _add_packed(self, feed: Feed, packed: Packed) -> None:
        from backstory.recall.index import batch

        with suppress(msgspec.DecodeError):
            whole = batch.decode(packed.body)
            if self.index.sources.keys().isdisjoint(source.id for source in whole.sources):
                self.index.vectors.expected = feed.size * sum(whole.vectors.counts) // len(whole.sources)
                return self.index.add_batch(whole)
        return feed.unpack(packed.packing)

    def wanting(self, most: int) -> list[Source]:
        """Return the oldest sources that have no vectors, and can have them."""
        return list(islice(filter(self.can_have_vectors, self.index.pending.values()), most))

    def can_have_vectors(self, source: Source) -> bool:
        return source.id not in self.refused and source.id not in self.deferred

    def attach(self, sources: Sequence[Source], derived: Derived) -> None:
        self.deferred.update(derived.deferred)
        self.refused |= {source.id for source in sources} - derived.analyses.keys() - self.deferred
        self.index.attach(derived.analyses)
        self.unsaved |= derived.analyses

    def to_save(self) -> Unsaved | None:
        """Return a write of the new vectors that fails if anything was erased since the last catch-up."""
        self.take_inbox()
        self.unsaved = {source_id: body for source_id, body in self.unsaved.items() if source_id in self.index.sources}
        return self._feed.to_save(self.unsaved) if self._feed and self.unsaved else None

    def saved(self, write: Unsaved) -> None:
        self.unsaved = {source_id: body for source_id, body in self.unsaved.items() if source_id not in write.analyses}

    def _start(self) -> Feed:
        index, feed = self._make_index(), Feed(self.shelf, self._signature)
        self.wanted = 0
        self.index, self.loaded, self.unsaved, self._feed = index, False, {}, feed
        return feed

    def _apply(self, change: Change) -> None:
        index = self.index
        try:
            for erasure in change.erasures:
                broad = erasure.everything or erasure.logs
                index.remove([*filter(erasure.reaches, index.sources)] if broad else erasure.ids)
            index.remove([source_id for source_id, source in change.sources.items() if source is None])
            index.add(list(filter(None, change.sources.values())), change.analyses)
            index.attach(change.analyses)
            self.unpacked += len(change.sources) + backlog.PACK_SOURCES * len(change.erasures)
        except BaseException:
            self._feed, self.loaded = None, False  # the feed has moved on, so begin again
            raise
