"""The Store protocol as calls of the functions in schema.sql."""

import os
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import psycopg
from msgspec import json
from psycopg.conninfo import conninfo_to_dict

from backstory.errors import InvalidInput
from backstory.stores import remote
from backstory.stores.paging import PAGE_SIZE
from backstory.stores.protocol import FORMAT_VERSION, Commit, Row, Snapshot, Span
from backstory.stores.terms import terms
from backstory.stores.versions import is_older

_SET_UP_LOCK = int.from_bytes(b"Bkst")
_IS_SET_UP = "SELECT FROM pg_class WHERE relname = 'backstory_format' AND pg_table_is_visible(oid)"
_VERSION = "SELECT max(version) FROM backstory_format"
_HAS_OLD_FUNCTIONS = "SELECT FROM pg_proc WHERE proname = 'backstory_read' AND pg_function_is_visible(oid)"
# A process of format 1 checks the version only when it connects. This fails its next call, so that it does.
_UPGRADE = """ALTER FUNCTION backstory_read RENAME TO backstory_read_2;
    ALTER FUNCTION backstory_commit RENAME TO backstory_commit_2"""
_READ = "SELECT * FROM backstory_read_2(%s, %s, %s, %s)"
_COMMIT = "SELECT backstory_commit_2(%s, %s, %b, %b)"
_OWNER = "SELECT shelf FROM backstory_claims WHERE name = %s"
_LABELS = "SELECT name, label FROM backstory_shelves WHERE name >= %s AND name < %s ORDER BY name LIMIT %s"

# Lost connections, rolled-back transactions, too many clients, a server going down or coming up, a failover.
_TRANSIENT_STATES = ("08", "40", "53300", "57P", "25006")
# libpq gives no SQLSTATE for a failure to connect.
_REFUSED_FOR_GOOD = re.compile("authentication failed|no password supplied|does not exist|no such database|certificate")


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, *args: Any, **options: Any) -> Any:
        """Give up on a server that has stopped answering; psycopg would wait for ever."""
        options.setdefault("timeout", remote.ANSWER_SECONDS)
        try:
            return super().wait(*args, **options)
        except psycopg.errors._WaitTimeout:
            raise psycopg.OperationalError(f"no answer within {remote.ANSWER_SECONDS:g} s") from None

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.execute(query, values, binary=True).fetchall()


class PostgresStore(remote.RemoteStore[_Connection]):
    _driver_errors = (psycopg.Error, OSError)

    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {"fallback_application_name": "backstory", "keepalives_idle": 60}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            options["connect_timeout"] = remote.CONNECT_SECONDS
        super().__init__(url, lambda: _connect(name, options), _Connection.close)
        name = str(self)
        try:
            options.update(conninfo_to_dict(url), client_encoding="utf8")
        except (psycopg.Error, UnicodeError):  # libpq's message quotes the URL
            raise InvalidInput(f"The URL of {self} has an unknown option or a bad percent-escape.") from None

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        values = (shelf, json.encode(list(keys)).decode(), json.encode(list(spans)).decode(), since)
        parts: list[list[Row]] = [[] for _ in range(4 + len(spans))]
        for row in self._rows(_READ, *values):
            parts[row[0]].append(row[1:])
        version, epoch = (part[0][1] if part else 0 for part in parts[:2])
        return Snapshot(version, epoch, {row[0]: row for row in parts[2]}, parts[4:], parts[3])

    def commit(self, shelf: str, commit: Commit) -> int | None:
        bodies = list(commit.puts.values()) or None
        version: int | None = self._rows(_COMMIT, shelf, terms(commit), commit.label, bodies)[0][0]
        return version

    def owner(self, claim: str) -> str | None:
        found = self._rows(_OWNER, claim)
        return found[0][0] if found else None

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._call(lambda connection: connection.rows(query, *values))

    def _labels(self, start: str, stop: str, connection: _Connection) -> list[tuple[str, bytes]]:
        return connection.rows(_LABELS, start, stop, PAGE_SIZE)

    def _is_transient(self, error: Exception) -> bool:
        if isinstance(error, psycopg.Error) and error.sqlstate:
            return error.sqlstate.startswith(_TRANSIENT_STATES)
        return isinstance(error, psycopg.OperationalError) and not _REFUSED_FOR_GOOD.search(str(error))


def _connect(name: str, options: dict[str, Any]) -> _Connection:
    # No prepared statements: a transaction pooler would send them to another session.
    connection = _Connection.connect(autocommit=True, prepare_threshold=None, **options)
    try:
        if not connection.rows(_IS_SET_UP) or is_older(name, connection.rows(_VERSION)[0][0]):
            _set_up(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _set_up(connection: _Connection) -> None:
    # At this level the second look sees what the lock's last holder made.
    connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    connection.rows("SELECT pg_advisory_xact_lock(%s)", _SET_UP_LOCK)
    if not connection.rows(_IS_SET_UP):
        connection.execute(files(__package__).joinpath("schema.sql").read_bytes())
        connection.execute("INSERT INTO backstory_format VALUES (%s)", (FORMAT_VERSION,))
    elif connection.rows(_HAS_OLD_FUNCTIONS):
        connection.execute(_UPGRADE)
    connection.execute("UPDATE backstory_format SET version = greatest(version, %s)", (FORMAT_VERSION,))
    connection.execute(files(__package__).joinpath("close.sql").read_bytes())
    connection.execute("COMMIT")
