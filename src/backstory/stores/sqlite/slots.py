"""Keeps bodies where they can be wiped for certain.

Even with `secure_delete`, SQLite leaves copies of live rows in a page's unused space when it rebalances a b-tree,
and those copies outlast the row's deletion. So bodies have a table that is never rebalanced: a slot is appended,
and from then on only overwritten in place at the same size. A freed slot is zeroed, and waits for another body of
its size class. Erasing thus costs what is erased, where VACUUM would cost the whole file.
"""

from collections.abc import Iterable
from sqlite3 import Connection

# Its id, and the length of the body in it.
Slot = tuple[int, int]

# Size classes count what SQLite adds to a row, so that two, four or eight slots fill a page.
_CELL_OVERHEAD = 16


def capacity(size: int) -> int:
    """Round up to a size class. There are eight to each doubling, so padding is under an eighth."""
    whole = max(size, 1) + _CELL_OVERHEAD
    step = 1 << max(whole.bit_length() - 4, 4)
    return -(-whole // step) * step - _CELL_OVERHEAD


def write(db: Connection, body: bytes, old: Slot | None) -> int:
    """Store a body, in place of an old one if given, and return its slot."""
    room = capacity(len(body))
    padded = body.ljust(room, b"\0")
    if old and capacity(old[1]) == room:
        slot = old[0]
    else:
        if old:
            free(db, [old])
        spare = db.execute("SELECT slot FROM free_slots WHERE capacity = ? LIMIT 1", (room,)).fetchone()
        if spare is None:
            return db.execute("INSERT INTO slots (body) VALUES (?)", (padded,)).lastrowid or 0
        slot = spare[0]
        db.execute("DELETE FROM free_slots WHERE capacity = ? AND slot = ?", (room, slot))
    db.execute("UPDATE slots SET body = ? WHERE id = ?", (padded, slot))
    return slot


def free(db: Connection, slots: Iterable[Slot]) -> None:
    freed = [(capacity(size), slot) for slot, size in slots]
    db.executemany("UPDATE slots SET body = zeroblob(?) WHERE id = ?", freed)
    db.executemany("INSERT INTO free_slots (capacity, slot) VALUES (?, ?)", freed)
