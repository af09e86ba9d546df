"""The Store protocol over SQLite connections."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar
from weakref import finalize

from backstory.errors import Damaged, StoreError
from backstory.runtime.retry import tries
from backstory.stores import pool
from backstory.stores.paging import all_shelves
from backstory.stores.pool import Permits, Pool
from backstory.stores.protocol import Commit, Snapshot, Span
from backstory.stores.sqlite import tables
from backstory.stores.sqlite.file import FileConnection, patiently

_SCRUB_PAUSE = 0.01  # seconds, in which writers go on


class _MemoryConnection:
    def __init__(self) -> None:
        self.db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        finalize(self, self.db.close).atexit = False
        self.db.executescript(";".join(tables.SCHEMA))

    def begin(self, durable: bool) -> None:
        self.db.execute("BEGIN")

    def commit(self) -> None:
        self.db.execute("COMMIT")


C = TypeVar("C", FileConnection, _MemoryConnection)
T = TypeVar("T")


class _Database(Generic[C]):
    def __init__(self, name: str, connections: Pool[C]) -> None:
        self._name = name
        self._pool: Pool[C] = connections
        # Writers queue before they take a connection, which leaves the others to readers.
        self._writer = Permits(1)

    def __str__(self) -> str:
        return self._name

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        return self._query(lambda db: tables.read(db, shelf, keys, spans, since))

    def commit(self, shelf: str, commit: Commit) -> int | None:
        def transact(connection: C) -> int | None:
            connection.begin(commit.durable)
            version = tables.apply(connection.db, shelf, commit)
            connection.commit()
            return version

        return self._write(transact)

    def owner(self, claim: str) -> str | None:
        return self._query(lambda db: tables.owner(db, claim))

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        return all_shelves(prefix, lambda start, stop: self._query(lambda db: tables.labels(db, start, stop)))

    def close(self) -> None:
        self._pool.close()

    def _query(self, query: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return patiently(lambda: self._pool.run(lambda connection: query(connection.db)))
        except (sqlite3.Error, OSError) as error:
            is_corrupt = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
            raise (Damaged if is_corrupt else StoreError)(f"Could not read {self}: {error}") from error

    def _write(self, work: Callable[[C], T]) -> T:
        try:
            with self._writer:
                return self._pool.run(work)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Could not write to {self}: {error}") from error


class SQLiteStore(_Database[FileConnection]):
    """A file that any number of threads and processes on one machine may share."""

    def __init__(self, path: str) -> None:
        path = os.path.abspath(path)
        super().__init__(path, Pool(partial(FileConnection, Path(path)), FileConnection.close, size=8))

    def check(self) -> list[str]:
        """Return what SQLite finds wrong with the whole file."""
        found = self._query(lambda db: db.execute("PRAGMA integrity_check(10)").fetchall())
        return [problem for [problem] in found if problem != "ok"]

    def scrub(self) -> None:
        # Commits have zeroed the old bytes in the newest pages; the older pages go with the WAL.
        if not any(self._write(FileConnection.empty_wal) for _ in tries(pool.WAIT_SECONDS, lambda _: _SCRUB_PAUSE)):
            raise StoreError(f"Erased bytes remain in {self}: another program holds a read transaction open.")


class MemoryStore(_Database[_MemoryConnection]):
    """Lasts as long as this object, and is seen through it alone."""

    def __init__(self) -> None:
        only = _MemoryConnection()
        super().__init__("memory://", Pool(lambda: only, lambda connection: connection.db.rollback(), size=1))

    def scrub(self) -> None:
        """Commits have already zeroed the old bytes."""
