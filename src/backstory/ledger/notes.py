"""A user's notes: keyed ones supersede each other, and pinned ones are bounded in size."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from backstory.errors import Damaged
from backstory.ledger import derivations, ids, pins
from backstory.ledger.rows import NoteRow
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit, Row, Snapshot


def current(shelf: Shelf) -> list[NoteRow]:
    return live(_all_rows(shelf))


def stored(shelf: Shelf, family: str = "") -> list[NoteRow]:
    """Return the notes, or those of one family, in the order of writing. Superseded and expired ones are there too."""
    return _in_order(shelf.scan(keys.starting("note", family)) if family else _all_rows(shelf))


def count_in(snapshot: Snapshot) -> tuple[int, int]:
    """Return the number of notes, and the version that wrote it."""
    row = snapshot.rows.get(keys.NOTE_COUNT)
    return (decode(row, int), row[1]) if row else (0, 0)


def _all_rows(shelf: Shelf) -> list[Row]:
    counted = count_in(shelf.read([keys.NOTE_COUNT]))
    rows = list(shelf.scan(keys.under("note")))
    if len(rows) < counted[0] and counted == count_in(shelf.read([keys.NOTE_COUNT])):
        raise Damaged(f"Of the user's {counted[0]} notes, {counted[0] - len(rows)} cannot be found.")
    return rows


def look_up(shelf: Shelf, note_id: str) -> tuple[NoteRow | None, int]:
    """Return the note if it is stored, and the shelf's epoch."""
    snapshot = shelf.read([keys.source(note_id)])
    return next(iter(_in_order(snapshot.rows.values())), None), snapshot.epoch


def live(rows: Iterable[Row]) -> list[NoteRow]:
    """Return the notes that are neither superseded nor expired, oldest first."""
    now = time.time()
    return sorted((n for n in _in_order(rows) if not (n.superseded or n.expired(now))), key=lambda note: note.at)


def add(shelf: Shelf, note: NoteRow, *, dated: bool) -> NoteRow:
    """Store the note, once. If the caller `dated` it before the note that holds its key, that one stays."""
    return until_won(lambda: _add(shelf, note, dated))


def _add(shelf: Shelf, note: NoteRow, dated: bool) -> NoteRow | None:
    snapshot = shelf.read([keys.NOTE_COUNT], [keys.starting("note", ids.family_of(note.id)), pins.ALL])
    family = [decode(row, NoteRow) for row in snapshot.spans[0]]
    if landed := next((other for other in family if other.id == note.id), None):
        return landed
    older = [other for other in family if not other.superseded]
    if note.superseded or (dated and any(other.at > note.at for other in older)):
        note, older = replace(note, superseded=True), []
    puts = {keys.source(other.id): encode(replace(other, superseded=True)) for other in older}
    puts |= {keys.source(note.id): encode(note), keys.of("unread", note.id): b""}
    puts[keys.NOTE_COUNT] = encode(count_in(snapshot)[0] + 1)
    if note.pinned and not note.superseded:
        pins.check_room([*(other for other in pins.live(snapshot.spans[1]) if other not in older), note])
        puts[f"pinned/{note.id}"] = encode(note)
    commit = Commit(
        epoch=snapshot.epoch,
        version=snapshot.version,
        deletes=[span for n in older for span in (keys.only(f"pinned/{n.id}"), *derivations.facts_of(n.id))],
        puts=puts,
        label=shelf.label,
        withdraws=bool(older),
    )
    return note if shelf.commit(commit) else None


def _in_order(rows: Iterable[Row]) -> list[NoteRow]:
    return [decode(row, NoteRow) for row in sorted(rows, key=lambda row: row[1])]
