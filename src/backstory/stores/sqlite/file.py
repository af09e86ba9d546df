"""One connection to a SQLite file: creating or recognising the file, taking turns to write, and emptying the WAL."""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar
from weakref import finalize

from backstory.errors import StoreError
from backstory.runtime.retry import tries
from backstory.stores import pool
from backstory.stores.protocol import FORMAT_VERSION
from backstory.stores.sqlite.tables import SCHEMA, UPGRADE
from backstory.stores.versions import is_older

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"Bkst")
_WAL_PAGES = 500
_WAL_BYTES = _WAL_PAGES * (4096 + 24)
_SETTINGS = f"""
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;
    PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {_WAL_BYTES};
"""
_IDENTITY = """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version"""

# Closing any descriptor of a file drops the process's locks on it, so no thread connects while another creates.
_creating = threading.Lock()


def patiently(attempt: Callable[[], T], pause: float = 0.001) -> T:
    """Try until no other connection is in the way. SQLite's own wait backs off to 100 ms, and skips some locks."""
    for _ in tries(pool.WAIT_SECONDS, lambda failures: pause if failures * pause < 0.05 else 0.001):
        try:
            return attempt()
        except BlockingIOError:
            pass
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
    raise TimeoutError(f"another connection kept it locked for {pool.WAIT_SECONDS:g} s")


class FileConnection:
    def __init__(self, path: Path) -> None:
        self._durable = True
        self._commits = 0
        with _creating:
            _create(path)
        path = path.resolve()
        wal = Path(f"{path}-wal")
        if wal.exists():
            # Closing a writable connection would fold that WAL into a file that may not be ours.
            with closing(_connect(path, "ro")) as probe:
                patiently(lambda: _is_current(probe, path))
        self.db = _connect(path, "rw")
        try:
            patiently(lambda: _set_up(self.db, path))
            self._wal = open(wal, "r+b", buffering=0)  # noqa: SIM115
        except BaseException:
            self.db.close()
            raise
        # A forked child that drops an inherited connection must be rid of it before it opens its own.
        finalize(self, self.db.close).atexit = False

    def begin(self, durable: bool) -> None:
        """Start a write transaction."""
        if durable != self._durable:
            self.db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self._in_turn(lambda: self.db.execute("BEGIN IMMEDIATE"))
        self._commits += 1
        if self._commits == 2:  # a script that commits once would not earn it back
            self._reserve_wal()

    def commit(self) -> None:
        self.db.execute("COMMIT")
        if os.fstat(self._wal.fileno()).st_size > _WAL_BYTES:
            with suppress(sqlite3.Error, OSError):  # the commit has landed, and the next one tries this again
                self._checkpoint("PASSIVE")

    def empty_wal(self) -> bool:
        """Copy the WAL into the file and cut it to nothing. Fails after a short wait if a reader still needs it."""
        if not self._checkpoint("TRUNCATE"):
            return False
        os.fsync(self._wal.fileno())
        self._commits = 0
        return True

    def close(self) -> None:
        self._wal.close()
        self.db.close()

    def _checkpoint(self, mode: str) -> bool:
        """Before 3.51.3, SQLite can lose a commit that races a checkpoint. So none is automatic, and none has a writer
        beside it: the last one has finished once we have had the write lock, and the turnstile keeps out the next.
        """

        def checkpoint() -> bool:
            self.db.executescript("BEGIN IMMEDIATE; ROLLBACK; PRAGMA busy_timeout = 50")
            try:
                return not self.db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
            finally:
                self.db.execute("PRAGMA busy_timeout = 0")

        return self._in_turn(checkpoint)

    def _in_turn(self, take_write_lock: Callable[[], T]) -> T:
        """Only the holder of a turnstile may try for the write lock, so that a busy writer cannot starve the rest.

        The turnstile is a lock on the WAL, which SQLite itself never locks, and which lasts while we are connected.
        """
        if sys.platform == "win32":
            return patiently(take_write_lock)
        patiently(lambda: fcntl.flock(self._wal, fcntl.LOCK_EX | fcntl.LOCK_NB))
        try:
            return patiently(take_write_lock, pause=0.00005)
        finally:
            fcntl.flock(self._wal, fcntl.LOCK_UN)

    def _reserve_wal(self) -> None:
        """Pad the WAL with zeros, which SQLite ignores: syncing a file that did not grow is far cheaper."""
        with suppress(OSError):  # on a full disk the commit itself may still fit
            self._wal.write(bytes(max(0, _WAL_BYTES - self._wal.seek(0, os.SEEK_END))))


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def _create(path: Path) -> None:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
    if not path.is_file() or path.stat().st_size == 1:  # SQLite takes a file of one byte for an empty one
        raise _not_ours(path)


def _is_current(db: sqlite3.Connection, path: Path) -> bool:
    """Tell our database from a blank or older one, and refuse any other file."""
    try:
        application, version, tables = db.execute(_IDENTITY).fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise _not_ours(path) from error
        raise
    if application == _APPLICATION_ID:
        return not is_older(path, version)
    if application or version or tables:
        raise _not_ours(path)
    return False


def _set_up(db: sqlite3.Connection, path: Path) -> None:
    if not _is_current(db, path) and not db.execute(_IDENTITY).fetchone()[0]:
        with suppress(PermissionError):  # an empty file that another account made for us
            path.chmod(0o600)
    db.executescript(_SETTINGS)
    if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise StoreError(f"{path} is on a file system where SQLite cannot keep a WAL.")
    if not _is_current(db, path):
        with db:
            db.execute("BEGIN IMMEDIATE")
            if not _is_current(db, path):
                is_blank = not db.execute(_IDENTITY).fetchone()[0]
                is_old = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'shelves'").fetchall()
                for statement in SCHEMA if is_blank else [UPGRADE] * len(is_old):
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _not_ours(path: Path) -> StoreError:
    return StoreError(f"{path} is not a Backstory database. It was left as it is; choose another path.")
