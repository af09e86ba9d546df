"""Notices a torn or zeroed page, of which SQLite reports only some kinds.

A zeroed cell reads as NULLs and sorts before every key, so a search passes it and stops just after it, short of rows
that are there. So a search that found nothing, or that begins a range or reads one backwards, counts only if the
entry before its place is sound.
"""

from collections.abc import Sequence
from itertools import chain
from sqlite3 import Connection
from typing import Any, TypeVar

import msgspec

from backstory.errors import Damaged
from backstory.stores.protocol import Row, Span

T = TypeVar("T")

_IS_ZEROED = "typeof(shelf) != 'integer' OR typeof(key) != 'text' OR instr(CAST(key AS BLOB), x'00')"
_LAST = "ORDER BY shelf DESC, key DESC LIMIT 1"
# The first search ends at a zeroed cell as at the shelf's start. The second steps over such cells, and the third looks
# at what is before the shelf. Without the plus sign, SQLite seeks by the shelf alone and then steps through its rows.
_AFTER_DAMAGE = f"""SELECT 1 FROM json_each(?2) AS sought WHERE coalesce(
    (SELECT {_IS_ZEROED} FROM items WHERE shelf = ?1 AND key < sought.value {_LAST}),
    (SELECT shelf = ?1 OR {_IS_ZEROED} FROM items WHERE (shelf, key) < (?1, +sought.value) {_LAST})
    OR (SELECT {_IS_ZEROED} FROM items WHERE shelf < ?1 {_LAST}))"""


def shaped(values: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(values, kind, builtin_types=(bytes,))
    except msgspec.ValidationError:
        raise _damaged() from None


def check_rows(rows: list[Row], spans: Sequence[Span], spanned: list[list[Row]], state: tuple[Any, ...]) -> None:
    shaped((state, rows, spanned), tuple[tuple[int, int, int], list[Row], list[list[Row]]])
    for span, found in zip(spans, spanned, strict=True):
        if found and not span.start <= min(found)[0] <= max(found)[0] < span.stop:
            raise _damaged()
    if "\0" in "".join([row[0] for row in chain(rows, *spanned)]):
        raise _damaged()


def check_before(db: Connection, shelf: int, keys: list[str]) -> None:
    if keys and db.execute(_AFTER_DAMAGE, (shelf, msgspec.json.encode(keys).decode())).fetchone():
        raise _damaged()


def check_before_name(db: Connection, table: str, name: str) -> None:
    for [before] in db.execute(f"SELECT name FROM {table} WHERE name <= ? ORDER BY name DESC LIMIT 1", (name,)):
        if not isinstance(before, str) or "\0" in before:
            raise _damaged()


def _damaged() -> Damaged:
    return Damaged("A page of the SQLite file is damaged.")
