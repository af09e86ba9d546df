"""Notices that a shelf has gone back in time, and lets an erasure hold off the shelf's other writers.

After a restore, versions are used again, so they cannot vouch for a cache. Instead each commit also writes a row of its
writer's own. A process remembers the newest such row that it has seen, its *witness*, and fetches it with every read.
If that row is gone or older, a new *era* begins, in which nothing cached holds, and the process writes under a new
name.
"""

import itertools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from backstory.ledger.schema import keys
from backstory.runtime.lru import Lru
from backstory.stores.protocol import Commit, Row, Snapshot, Span, Store

_MOST_WRITERS = 16  # a process whose witness is dropped for being older than these only reloads its caches
_TRUSTED_SECONDS = 1  # a commit that comes later than this after a read first looks again
_LONGEST_HOLD, _GLANCE = 60, 0.02  # seconds

_eras = itertools.count()


class _Seen(NamedTuple):
    era: int
    own: str  # the key of this process's row
    version: int = 0
    witness: Row = ("", 0, b"")  # its body is empty, or the time until which its writer holds the shelf
    at: float = 0
    outdated: Sequence[str] = ()  # the keys of rows that the next commit drops

    @classmethod
    def anew(cls) -> "_Seen":
        return cls(next(_eras), keys.writer(os.urandom(5).hex()))

    @property
    def is_held(self) -> bool:
        with suppress(ValueError):
            return bool(self.witness[2]) and 0 < float(self.witness[2]) - time.time() <= _LONGEST_HOLD
        return False


class Lineage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.start()

    def start(self) -> None:
        """A forked child is another writer."""
        self._seen: Lru[str, _Seen] = Lru(100_000)
        self._lock, self._holding = threading.Lock(), threading.local()

    def __str__(self) -> str:
        return str(self._store)

    def era(self, shelf: str) -> int:
        """Ask after a read. What was cached in another era is void."""
        return self._of(shelf).era

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        seen = self._of(shelf)
        key, written, _ = seen.witness
        snapshot = self._store.read(shelf, keys=[*keys, key] if key else keys, spans=spans, since=since)
        witness = snapshot.rows.pop(key, ("", 0, b""))
        if snapshot.version < seen.version or witness[1] < written:
            seen, witness = self._restored(shelf, seen), ("", 0, b"")
        outdated = seen.outdated
        if witness[1] != snapshot.version != seen.version:  # another process has written
            witness, outdated = self._newest(shelf)
        self._note(
            shelf, _Seen(seen.era, seen.own, max(snapshot.version, witness[1]), witness, time.monotonic(), outdated)
        )
        return snapshot

    def commit(self, shelf: str, commit: Commit) -> int | None:
        if time.monotonic() - self._of(shelf).at > _TRUSTED_SECONDS:
            self.read(shelf)
        while self._of(shelf).is_held and getattr(self._holding, "shelf", None) != shelf:
            time.sleep(_GLANCE)
            self.read(shelf)
        return self._commit(shelf, commit, b"")

    @contextmanager
    def holding(self, shelf: str, seconds: float) -> Iterator[None]:
        """Make others wait to commit, until this thread has or the time is up. A new epoch has them look first."""
        while True:
            epoch, until = self.read(shelf).epoch, repr(time.time() + min(seconds, _LONGEST_HOLD)).encode()
            if self._of(shelf).is_held:
                time.sleep(_GLANCE)
            elif self._commit(shelf, Commit(epoch=epoch, withdraws=True, durable=False), until):
                break
        self._holding.shelf = shelf
        try:
            yield
        finally:
            self._holding.shelf = None
        if self._of(shelf).witness[2] == until:
            self._commit(shelf, Commit(epoch=epoch + 1, durable=False), b"")

    def owner(self, claim: str) -> str | None:
        return self._store.owner(claim)

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        return self._store.shelves(prefix)

    def scrub(self) -> None:
        self._store.scrub()

    def close(self) -> None:
        self._store.close()

    def _of(self, shelf: str) -> _Seen:
        return self._seen.get(shelf) or self._seen.get_or_make(shelf, _Seen.anew)

    def _commit(self, shelf: str, commit: Commit, body: bytes) -> int | None:
        seen = self._of(shelf)
        deletes = [*commit.deletes, *map(keys.only, seen.outdated)]
        version = self._store.commit(shelf, replace(commit, puts={**commit.puts, seen.own: body}, deletes=deletes))
        if version is not None and version <= seen.version:
            self._restored(shelf, seen)
        elif version is not None:
            self._note(shelf, _Seen(seen.era, seen.own, version, (seen.own, version, body), seen.at))
        return version

    def _newest(self, shelf: str) -> tuple[Row, list[str]]:
        [rows] = self._store.read(shelf, spans=[keys.under("writer")]).spans
        newest_first = sorted(rows, key=lambda row: -row[1])
        return next(iter(newest_first), ("", 0, b"")), [row[0] for row in newest_first[_MOST_WRITERS:]]

    def _restored(self, shelf: str, stale: _Seen) -> _Seen:
        with self._lock:
            if self._of(shelf).era == stale.era:
                self._seen.put(shelf, _Seen.anew())
            return self._of(shelf)

    def _note(self, shelf: str, seen: _Seen) -> None:
        """Another thread may know better by now."""
        with self._lock:
            if (known := self._of(shelf)).era == seen.era and known.version <= seen.version:
                self._seen.put(shelf, seen)
