"""Keeps one user's index in step with their shelf: loaded a page at a time, then caught up from its changes."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING

from backstory.ledger import keys
from backstory.ledger.rows import Erasure, decode
from backstory.ledger.shelf import Shelf
from backstory.recall import feed
from backstory.recall.analyzer import Analyzer
from backstory.recall.source import Source
from backstory.runtime.forks import no_fork
from backstory.stores.protocol import Commit, Row

if TYPE_CHECKING:
    from backstory.recall.index import Index

_MOST_COMMITS_BEHIND = 2000
_EMPTY_BYTES = 8192


class ShelfIndex:
    """Use it while `locked`. Only `inbox` may be added to without that."""

    def __init__(self, shelf: Shelf, analyzer: Analyzer) -> None:
        self.shelf = shelf
        self.version = -1
        self.loaded = False
        self.inbox: deque[tuple[int, Commit]] = deque(maxlen=256)  # this process's own commits
        self.unsaved: dict[str, bytes] = {}
        self.refused: set[str] = set()  # the sources that the embedder failed on
        self.index: Index
        self._analyzer = analyzer
        self._epoch = 0
        self._conversations: dict[str, str] = {}
        self._pages: Iterator[list[Row]] = iter(())
        self._lock, self._turnstile = threading.Lock(), threading.Lock()

    @contextmanager
    def locked(self, timeout: float = -1) -> Iterator[None]:
        # Without the turnstile, a thread that loads page after page would always win the lock back.
        if not self._turnstile.acquire(timeout=timeout):
            raise TimeoutError("The index is busy.")
        held = self._lock.acquire(timeout=timeout)
        self._turnstile.release()
        if not held:
            raise TimeoutError("The index is busy.")
        try:
            yield
        finally:
            self._lock.release()

    @property
    def nbytes(self) -> int:
        return _EMPTY_BYTES + (self.index.nbytes if self.version >= 0 else 0)

    def catch_up(self, version: int | None) -> None:
        """Apply what was written up to `version`, or up to now. The store is read only for other processes' writes."""
        self.take_inbox(version)
        if self.version < 0 or (version or 0) > self.version + _MOST_COMMITS_BEHIND:
            self._start()
        elif version != self.version:
            snapshot = self.shelf.read(since=self.version)
            if snapshot.version < self.version:  # the store was restored or emptied
                self._start()
            else:
                self._apply(snapshot.changes)
                self.version, self._epoch = snapshot.version, snapshot.epoch

    def take_inbox(self, version: int | None = None) -> None:
        while self.inbox and (version is None or self.inbox[0][0] <= version):
            written, commit = self.inbox.popleft()
            if self.version >= 0 and written == self.version + 1:
                self._apply([(key, written, body) for key, body in commit.puts.items()])
                self.version, self._epoch = written, commit.epoch + commit.withdraws

    def load_page(self) -> None:
        try:
            page = next(self._pages, None)
            sources = [source for row in page or () if (source := feed.of_row(row, self._conversations)[1])]
            wanted = {self._derived_key(source.id): source.id for source in sources}
            stored = self.shelf.read(list(wanted)).rows if wanted else {}
        except BaseException:
            self.version = -1  # a page may be lost, so begin again
            raise
        self.index.add(sources, {wanted[key]: row[2] for key, row in stored.items()})
        self.loaded = page is None

    def wanting(self, most: int) -> list[Source]:
        """Return the oldest sources that have no vectors, but for those that the embedder failed on."""
        waiting = (source for source in self.index.pending.values() if source.id not in self.refused)
        return [source for source, _ in zip(waiting, range(most), strict=False)]

    def attach(self, sources: Sequence[Source], blobs: Sequence[bytes | None]) -> None:
        made = {source.id: blob for source, blob in zip(sources, blobs, strict=True) if blob is not None}
        self.refused.update(source.id for source in sources if source.id not in made)
        self.index.attach(made)
        self.unsaved |= made

    def unsaved_commit(self) -> Commit | None:
        """Return a commit of the new vectors that fails if anything was erased since the last catch-up."""
        self.unsaved = {source_id: blob for source_id, blob in self.unsaved.items() if source_id in self.index.sources}
        puts = {self._derived_key(source_id): blob for source_id, blob in self.unsaved.items()}
        return Commit(epoch=self._epoch, puts=puts, durable=False) if puts else None

    def saved(self, commit: Commit) -> None:
        for key in commit.puts:
            self.unsaved.pop(key.split("/")[1], None)

    def _start(self) -> None:
        with no_fork:
            from backstory.recall import meaning, search  # noqa: F401 (other threads would load them unguarded)
            from backstory.recall.index import Index

        snapshot = self.shelf.read()
        self._conversations = feed.conversation_ids(self.shelf.scan(keys.under("head/")))
        self._pages = chain(self.shelf.pages(keys.under("note/")), self.shelf.pages(keys.under("log/")))
        self.index, self.loaded, self.unsaved = Index(self._analyzer), False, {}
        self.version, self._epoch = snapshot.version, snapshot.epoch

    def _apply(self, rows: list[Row]) -> None:
        self._conversations |= feed.conversation_ids(rows)
        for erasure in (decode(row, Erasure) for row in rows if row[0].startswith("erasure/")):
            broad = erasure.everything or erasure.chats
            self.index.remove([*filter(erasure.reaches, self.index.sources)] if broad else erasure.ids)
        changed = dict(feed.of_row(row, self._conversations) for row in rows if row[0].startswith(("log/", "note/")))
        suffix = f"/{self._analyzer.signature}"
        derived = {
            key.split("/")[1]: body for key, _, body in rows if key.startswith("derived/") and key.endswith(suffix)
        }
        self.index.remove([source_id for source_id, source in changed.items() if source is None])
        self.index.add([source for source in changed.values() if source], derived)
        self.index.attach({source_id: blob for source_id, blob in derived.items() if source_id in self.index.pending})

    def _derived_key(self, source_id: str) -> str:
        return keys.derived(source_id, self._analyzer.signature)
