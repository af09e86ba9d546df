"""What is in every prompt of a user. A note has a pin of its own; anything else is pinned by reference."""

import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from backstory import limits
from backstory.errors import InvalidInput
from backstory.ledger import ids
from backstory.ledger.rows import NoteRow, Passage, Pin
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit, Row

ALL = keys.under("pinned")

Pinned = NoteRow | Pin


def live(rows: Iterable[Row]) -> list[Pinned]:
    """Return what the rows pin, oldest first, but for expired notes."""
    now, in_order = time.time(), sorted(rows, key=lambda row: row[1])
    found: list[Pinned] = [
        decode(r, NoteRow) if ids.is_note_id(keys.parts(r[0])[0]) else decode(r, Pin) for r in in_order
    ]
    return sorted((each for each in found if isinstance(each, Pin) or not each.expired(now)), key=lambda each: each.at)


def passages(shelf: Shelf) -> list[Passage]:
    return [each.passage for each in live(shelf.scan(ALL)) if isinstance(each, Pin)]


def check_room(pinned: Sequence[Pinned]) -> None:
    total = sum(each.passage.end - each.passage.start if isinstance(each, Pin) else len(each.text) for each in pinned)
    if total > limits.PINNED_CHARACTERS or len(pinned) > limits.PINNED_NOTES:
        raise InvalidInput(
            f"That would make {len(pinned)} pinned notes and messages of {total:,} characters in all; the limits are "
            f"{limits.PINNED_NOTES} and {limits.PINNED_CHARACTERS:,}. Unpin one, or leave this one unpinned."
        )


def pin(shelf: Shelf, passage: Passage) -> None:
    """Pin it, if its source is stored."""

    def attempt() -> int | None:
        snapshot = shelf.read([keys.source(passage.id)], [ALL])
        if not snapshot.rows or any(row[0] == _key(passage) for row in snapshot.spans[0]):
            return snapshot.version
        check_room([*live(snapshot.spans[0]), new := Pin(passage, time.time())])
        return shelf.commit(Commit(epoch=snapshot.epoch, version=snapshot.version, puts={_key(passage): encode(new)}))

    until_won(attempt)


def unpin(shelf: Shelf, touched: Sequence[Passage]) -> None:
    """Take away each pin that overlaps one of the passages."""

    def attempt() -> int | None:
        epoch = shelf.read().epoch
        gone = [
            p for p in passages(shelf) if any(p.id == each.id and p.overlap(each.start, each.end) for each in touched)
        ]
        return shelf.commit(Commit(epoch=epoch, deletes=[keys.only(_key(p)) for p in gone])) if gone else 0

    until_won(attempt)


def set_on_note(shelf: Shelf, note_id: str, pinned: bool) -> None:
    """The note keeps its id, and all else."""

    def attempt() -> int | None:
        snapshot, copy = shelf.read([key := keys.source(note_id)], [ALL]), f"pinned/{note_id}"
        note = decode(snapshot.rows[key], NoteRow) if snapshot.rows else None
        if note is None or note.superseded or note.expired(time.time()):
            raise InvalidInput(f"This user has no current note with the id {note_id!r}.")
        if note.pinned == pinned:
            return snapshot.version
        puts = {key: encode(note := replace(note, pinned=pinned)), keys.of("unread", note_id): b""}
        if pinned:
            check_room([*live(snapshot.spans[0]), note])
            puts[copy] = puts[key]
        return shelf.commit(
            Commit(epoch=snapshot.epoch, version=snapshot.version, deletes=[keys.only(copy)], puts=puts)
        )

    until_won(attempt)


def _key(passage: Passage) -> str:
    return keys.of("pinned", f"{passage.id}.{passage.start}")
