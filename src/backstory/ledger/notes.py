"""A user's notes: keyed ones supersede each other, and pinned ones are bounded in size."""

import os
import time

from msgspec.structs import replace

from backstory import limits
from backstory.errors import InvalidInput
from backstory.formats.reading import fingerprint
from backstory.ledger import keys
from backstory.ledger.rows import NoteRow, decode, encode
from backstory.ledger.shelf import Retries, Shelf
from backstory.stores.protocol import Commit, Row

PINNED = keys.under("pinned/")


def new_id(key: str | None) -> str:
    """Notes with one key share the start of their ids, so that they lie side by side."""
    family = os.urandom(8).hex() if key is None else fingerprint("note", key, length=16)
    return f"note-{family}-{os.urandom(4).hex()}"


def family_of(note_id: str) -> str:
    return note_id.rpartition("-")[0]


def live(rows: list[Row]) -> list[NoteRow]:
    """Return the notes that are neither superseded nor expired, oldest first."""
    now = time.time()
    notes = (decode(row, NoteRow) for row in sorted(rows, key=lambda row: row[1]))
    return sorted((note for note in notes if not (note.superseded or note.expired(now))), key=lambda note: note.at)


def add(shelf: Shelf, note: NoteRow, *, dated: bool) -> NoteRow:
    """Store the note, once. If the caller `dated` it before the note that holds its key, that one stays."""
    retries = Retries()
    while True:
        snapshot = shelf.read(spans=[keys.under(f"note/{family_of(note.id)}"), PINNED])
        family = [decode(row, NoteRow) for row in snapshot.spans[0]]
        if any(other.id == note.id for other in family):
            return note
        current = [other for other in family if not other.superseded]
        if note.superseded or (dated and any(other.at > note.at for other in current)):
            note, current = replace(note, superseded=True), []
        puts = {f"note/{other.id}": encode(replace(other, superseded=True)) for other in current}
        puts[f"note/{note.id}"] = encode(note)
        if note.pinned and not note.superseded:
            _check_room([other for other in live(snapshot.spans[1]) if other not in current], note)
            puts[f"pinned/{note.id}"] = encode(note)
        commit = Commit(
            epoch=snapshot.epoch,
            version=snapshot.version,
            deletes=[keys.only(f"pinned/{other.id}") for other in current],
            puts=puts,
            label=shelf.label,
            withdraws=bool(current),
        )
        if shelf.commit(commit):
            return note
        retries.lost()


def _check_room(pinned: list[NoteRow], note: NoteRow) -> None:
    total = sum(len(other.text) for other in [*pinned, note])
    if total > limits.PINNED_CHARACTERS or len(pinned) >= limits.PINNED_NOTES:
        raise InvalidInput(
            f"That would make {len(pinned) + 1} pinned notes of {total:,} characters in all; the limits are "
            f"{limits.PINNED_NOTES} and {limits.PINNED_CHARACTERS:,}. Forget one, or leave this one unpinned."
        )
