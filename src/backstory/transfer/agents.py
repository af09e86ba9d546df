"""Reads the sessions in a SQLite file of the OpenAI Agents SDK, whose items are in the Responses format."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from backstory.errors import InvalidInput
from backstory.ledger.rows import Line
from backstory.transfer.items import Broken, Located, Transcript, add_line, seconds

# The SDK lets an application name its tables, so they are found by their columns.
_TABLES_WITH = """SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND columns.name IN (SELECT value FROM json_each(?1))
    GROUP BY tables.name HAVING count(*) = json_array_length(?1) ORDER BY tables.name"""
_COLUMNS = json.dumps(["id", "session_id", "message_data", "created_at"])
# AdvancedSQLiteSession keeps every branch in the one table, and opens a session on "main".
_OTHER_BRANCHES = """SELECT message_id FROM message_structure
    EXCEPT SELECT message_id FROM message_structure WHERE branch_id = 'main'"""


def read(path: Path, progress: Callable[[float], object]) -> Iterator[Located]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
            tables = [name for (name,) in db.execute(_TABLES_WITH, [_COLUMNS])]
            if not tables:
                raise InvalidInput(
                    f"{path} is a SQLite file with no OpenAI Agents sessions. "
                    "To move a Backstory store, export from it and import that file."
                )
            for table in tables:
                yield from _sessions(db, table, progress)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        yield Located("as a database", Broken(f"It could not be read to its end ({error})."))


def _sessions(db: sqlite3.Connection, table: str, progress: Callable[[float], object]) -> Iterator[Located]:
    rows = '"{}"'.format(table.replace('"', '""'))
    links = "SELECT 1 FROM pragma_foreign_key_list('message_structure') WHERE \"table\" = ? COLLATE NOCASE"
    rows += f" WHERE id NOT IN ({_OTHER_BRANCHES})" if db.execute(links, [table]).fetchone() else ""
    done, total = 0, db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
    found = db.execute(f"SELECT session_id, id, created_at, message_data FROM {rows} ORDER BY session_id, id")
    for session, group in groupby(found, key=lambda row: row[0]):
        items, location = list(group), f"session {str(session)[:100]!r}"
        try:
            yield Located(location, _transcript(session, items))
        except InvalidInput as error:
            yield Located(location, Broken(str(error)))
        done += len(items)
        progress(done / max(total, done))


def _transcript(session: Any, items: Iterable[tuple[Any, ...]]) -> Transcript:
    branch: list[Line] = []
    at = time.time()
    for _, row, created, data in items:
        try:
            item = json.loads(data)
            if isinstance(item, dict) and "__enc__" in item:
                raise InvalidInput("It is encrypted, and only its EncryptedSession can read it.")
            at = seconds(created, at) if created else at
            # Another file may have a session of the same name, whose rows have the same numbers.
            add_line(branch, f"{row} {created} {data}", item, at, "responses")
        except (ValueError, TypeError, RecursionError) as error:
            reason = error if isinstance(error, InvalidInput) else "It is not valid JSON."
            raise InvalidInput(f"Row {row}: {reason}") from None
    return Transcript(id=str(session), lines=branch, updated=at, metadata={"source": "openai-agents"})
