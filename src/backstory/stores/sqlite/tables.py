"""The SQLite schema, and the protocol's reads and commit as statements on it."""

from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import json

from backstory.stores.paging import PAGE_SIZE
from backstory.stores.protocol import Commit, Row, Snapshot, Span
from backstory.stores.sqlite import damage, slots

SCHEMA = (
    """CREATE TABLE shelves_2 (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, epoch INTEGER NOT NULL,
        label_slot INTEGER, label_size INTEGER)""",
    """CREATE TABLE items (
        shelf INTEGER, key TEXT, version INTEGER NOT NULL, slot INTEGER NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (shelf, key)) WITHOUT ROWID""",
    "CREATE INDEX changes ON items (shelf, version)",
    "CREATE TABLE claims (name TEXT PRIMARY KEY, shelf TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE slots (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE free_slots (capacity INTEGER, slot INTEGER, PRIMARY KEY (capacity, slot)) WITHOUT ROWID",
)
# A process of format 1 checks the version only when it connects. This fails its next statement, so that it does.
UPGRADE = "ALTER TABLE shelves RENAME TO shelves_2"

_ROW = "items.key, items.version, (SELECT substr(body, 1, size) FROM slots WHERE slots.id = slot)"
_SHELF_AND_KEY = f"""SELECT id, shelves_2.version, epoch, {_ROW}
    FROM shelves_2 LEFT JOIN items ON shelf = id AND key = ? WHERE name = ?"""
# CROSS JOIN fixes the order: each wanted key is looked up, and the shelf is never scanned.
_WANTED = "FROM json_each(?) AS wanted CROSS JOIN items ON shelf = ? AND items.key = wanted.value"
_KEYS = f"SELECT {_ROW} {_WANTED}"
_SLOTS = f"SELECT items.key, version, slot, size {_WANTED}"
_IN_SPAN = "FROM items WHERE shelf = ? AND key >= ? AND key < ?"
_SPAN = f"SELECT {_ROW} {_IN_SPAN} ORDER BY key LIMIT ?"
_REVERSE_SPAN = f"SELECT {_ROW} {_IN_SPAN} ORDER BY key DESC LIMIT ?"
_CHANGES = f"SELECT {_ROW} FROM items WHERE shelf = ? AND version > ? ORDER BY version, key"
_PUT = """INSERT INTO items VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (shelf, key) DO UPDATE SET version = excluded.version, slot = excluded.slot, size = excluded.size"""
_LABELS = """SELECT name, iif(label_size, (SELECT substr(body, 1, label_size) FROM slots WHERE id = label_slot), x'')
    FROM shelves_2 WHERE name >= ? AND name < ? ORDER BY name LIMIT ?"""


def read(db: Connection, name: str, keys: Sequence[str], spans: Sequence[Span], since: int | None) -> Snapshot:
    db.execute("BEGIN")
    found = db.execute(_SHELF_AND_KEY, (keys[0] if keys else None, name)).fetchone()
    shelf, version, epoch = found[:3] if found else (None, 0, 0)
    rows: dict[str, Row] = {found[3]: found[3:]} if found and found[3] is not None else {}
    if len(keys) > 1:
        rows.update((row[0], row) for row in db.execute(_KEYS, (json.encode(list(keys)[1:]).decode(), shelf)))
    spanned = [
        db.execute(_REVERSE_SPAN if reverse else _SPAN, (shelf, start, stop, -1 if limit is None else limit)).fetchall()
        for start, stop, limit, reverse in spans
    ]
    changes = db.execute(_CHANGES, (shelf, since)).fetchall() if since is not None and since < version else []
    if found is None:
        damage.check_before_name(db, "shelves_2", name)
    else:
        damage.check_rows([*rows.values(), *changes], spans, spanned, (shelf, version, epoch))
        ends = [end for span in spans for end in (span.start, span.stop)[: 1 + span.reverse]]
        ends += [read[-1][0] for span, read in zip(spans, spanned, strict=True) if span.reverse and read]
        damage.check_before(db, found[0], [*(key for key in keys if key not in rows), *ends])
    db.execute("COMMIT")
    return Snapshot(version, epoch, rows, spanned, changes)


def apply(db: Connection, name: str, commit: Commit) -> int | None:
    """Apply a commit within the caller's write transaction. Nothing is written unless every condition holds."""
    found = db.execute("SELECT id, version, epoch FROM shelves_2 WHERE name = ?", (name,)).fetchone()
    shelf, version, epoch = found or (0, 0, 0)
    if commit.epoch != epoch or commit.version not in (None, version):
        return None
    wanted = json.encode(list({**commit.expect, **commit.puts})).decode()
    present = {row[0]: row for row in db.execute(_SLOTS, (wanted, shelf))}
    for key, expected in commit.expect.items():
        if expected != (present[key][1] if key in present else 0):
            return None
    if commit.claim is not None:
        if owner(db, commit.claim) not in (None, name):
            return None
        db.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (commit.claim, name))

    version += 1
    epoch += commit.withdraws
    if found:
        db.execute("UPDATE shelves_2 SET version = ?, epoch = ? WHERE id = ?", (version, epoch, shelf))
    else:
        added = db.execute("INSERT INTO shelves_2 (name, version, epoch) VALUES (?, ?, ?)", (name, version, epoch))
        shelf = added.lastrowid or 0
    if commit.label is not None:
        _relabel(db, shelf, commit.label)
    for span in commit.deletes:
        for key in _delete(db, shelf, span):
            present.pop(key, None)
    items = [
        (shelf, key, version, slots.write(db, body, present[key][2:] if key in present else None), len(body))
        for key, body in commit.puts.items()
    ]
    db.executemany(_PUT, items)
    return int(version)


def owner(db: Connection, claim: str) -> str | None:
    found = db.execute("SELECT shelf FROM claims WHERE name = ?", (claim,)).fetchone()
    if found is None:
        damage.check_before_name(db, "claims", claim)
    return found[0] if found else None


def labels(db: Connection, start: str, stop: str) -> list[tuple[str, bytes]]:
    """Return the first page of the shelves with `start <= name < stop`."""
    damage.check_before_name(db, "shelves_2", start)
    return damage.shaped(db.execute(_LABELS, (start, stop, PAGE_SIZE)).fetchall(), list[tuple[str, bytes]])


def _relabel(db: Connection, shelf: int, label: bytes) -> None:
    old = db.execute("SELECT label_slot, label_size FROM shelves_2 WHERE id = ? AND label_slot", (shelf,)).fetchone()
    slot = slots.write(db, label, old)
    db.execute("UPDATE shelves_2 SET label_slot = ?, label_size = ? WHERE id = ?", (slot, len(label), shelf))


def _delete(db: Connection, shelf: int, span: Span) -> list[str]:
    bounds = (shelf, span.start, span.stop)
    doomed = db.execute(f"SELECT key, slot, size {_IN_SPAN}", bounds).fetchall()
    if doomed:
        slots.free(db, (row[1:] for row in doomed))
        db.execute(f"DELETE {_IN_SPAN}", bounds)
    return [row[0] for row in doomed]
