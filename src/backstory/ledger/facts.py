"""What the profile is made from: the queue of unread text, the facts in each source, and the user's dismissals.

The ledger stores a source's facts, and the finished profile, as bytes that only the briefing reads.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from backstory.ledger import ids, sources
from backstory.ledger.rows import Passage, Progress, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.ledger.sources import Source
from backstory.stores.protocol import Commit, Row

_LOGS_AT_ONCE, _RECORDS_AT_ONCE = 8, 64


class Unread(NamedTuple):
    """A note, a learned fact, or the user's next messages in a log."""

    name: str  # the log's key, or else the id
    queued: int  # the version that queued it
    sources: list[Source]
    progress: Progress  # before these
    through: int
    is_all: bool


class Batch(NamedTuple):
    epoch: int
    items: list[Unread]
    expect: dict[str, int]  # the versions of the logs' progress


class Stored(NamedTuple):
    """All that a profile is worked out from, as of a `version` of the facts and an `epoch`."""

    version: int
    epoch: int
    facts: dict[str, bytes]  # by source
    dismissed: list[Passage]


def next_unread(shelf: Shelf) -> Batch:
    snapshot = shelf.read(spans=[keys.under("unread", limit=_LOGS_AT_ONCE)])
    queued = {keys.parts(key)[0]: version for key, version, _ in snapshot.spans[0]}
    if not queued:
        return Batch(snapshot.epoch, [], {})
    note_ids, logs = [name for name in queued if ids.is_one_fact(name)], [n for n in queued if not ids.is_one_fact(n)]
    rows = shelf.read([*map(keys.source, note_ids), *map(keys.head, logs), *(keys.of("read", n) for n in logs)]).rows
    conversations = sources.conversations_in(rows.values())
    notes = sources.in_rows(rows.values(), {}) | sources.learned_in(rows.values(), {})
    items = [
        Unread(name, queued[name], list(filter(None, [notes.get(name)])), Progress(), 0, True) for name in note_ids
    ]
    read = {name: rows.get(keys.of("read", name)) for name in logs}
    progress = {name: decode(row, Progress) if row else Progress() for name, row in read.items()}
    spans = [keys.between("log", name, progress[name].seq, limit=_RECORDS_AT_ONCE) for name in logs]
    for name, page in zip(logs, shelf.read(spans=spans).spans if logs else (), strict=True):
        records = [decode(row, Record) for row in page]
        own = (r for r in records if r.live and r.user_seq == r.seq and conversations.get(name))
        said = list(filter(None, (sources.of_record(name, conversations[name], record) for record in own)))
        through = records[-1].seq if records else progress[name].seq
        items.append(Unread(name, queued[name], said, progress[name], through, len(page) < _RECORDS_AT_ONCE))
    return Batch(snapshot.epoch, items, {keys.of("read", name): row[1] if row else 0 for name, row in read.items()})


def save(
    shelf: Shelf, batch: Batch, facts: Mapping[str, bytes], pretending: Mapping[str, dict[str, float]], rough: bool
) -> bool:
    """Store what a batch held, and tell whether that emptied the queue. `rough` is for reading with no encoder.

    Nothing is stored if another process was first, or something was erased.
    """
    again = (source.id for item in batch.items if item.progress.again for source in item.sources)
    lost = [keys.of("facts", source_id) for source_id in again if source_id not in facts]
    puts = {keys.of("facts", source_id): body for source_id, body in facts.items()}
    puts |= {keys.PROFILE_CHANGED: b""} if facts or lost else {}
    for item in (item for item in batch.items if not ids.is_one_fact(item.name)):
        progress = Progress(item.through, item.progress.again and not item.is_all, pretending[item.name])
        puts[keys.of("read", item.name)] = encode(progress)
    puts |= {keys.of("rough", item.name): b"" for item in batch.items if rough and item.sources}
    # A log that was written to meanwhile must stay in the queue. The second try then keeps the work that was done.
    for done in ({keys.of("unread", item.name): item.queued for item in batch.items if item.is_all}, {}):
        deletes = [keys.only(key) for key in (*lost, *done)]
        if shelf.commit(
            Commit(epoch=batch.epoch, expect=batch.expect | done, deletes=deletes, puts=puts, durable=False)
        ):
            return len(done) == len(batch.items) < _LOGS_AT_ONCE
    return False


def queue_rough(shelf: Shelf) -> bool:
    """Put some of what was read without the encoder back in the queue, and tell whether there was any."""
    snapshot = shelf.read(spans=[keys.under("rough", limit=_LOGS_AT_ONCE)])
    if names := [keys.parts(row[0])[0] for row in snapshot.spans[0]]:
        deletes = [keys.under("rough", name) for name in names]
        puts = {keys.of("unread", name): b"" for name in names}
        puts |= {keys.of("read", name): encode(Progress(again=True)) for name in names if not ids.is_one_fact(name)}
        shelf.commit(Commit(epoch=snapshot.epoch, deletes=deletes, puts=puts, durable=False))
    return bool(names)


def stored(shelf: Shelf) -> Stored:
    snapshot = shelf.read([keys.PROFILE_CHANGED], [keys.under("facts"), keys.under("dismissed")])
    changed, (facts, dismissed) = snapshot.rows.get(keys.PROFILE_CHANGED), snapshot.spans
    by_source = {keys.parts(key)[0]: body for key, _, body in facts}
    return Stored(changed[1] if changed else 0, snapshot.epoch, by_source, _passages(dismissed))


def saved_profile(shelf: Shelf) -> bytes | None:
    row = shelf.read([keys.PROFILE]).rows.get(keys.PROFILE)
    return row[2] if row else None


def save_profile(shelf: Shelf, epoch: int, body: bytes) -> None:
    shelf.commit(Commit(epoch=epoch, puts={keys.PROFILE: body}, durable=False))


def dismissed(shelf: Shelf) -> list[Passage]:
    return _passages(shelf.scan(keys.under("dismissed")))


def dismiss(shelf: Shelf, passages: Sequence[Passage]) -> None:
    """Keep the passages out of the profile for as long as their sources are stored."""
    by_source = {name: list(group) for name, group in groupby(sorted(passages, key=_source), _source)}

    def attempt() -> int | None:
        snapshot = shelf.read([keys.of("dismissed", source_id) for source_id in by_source])
        puts = {}
        for source_id in sources.unerased(shelf, by_source):
            row = snapshot.rows.get(key := keys.of("dismissed", source_id))
            earlier = _passages([row] if row else [])
            if more := [passage for passage in by_source[source_id] if passage not in earlier]:
                puts[key] = encode(earlier + more)
        # Each dismissal raises the epoch, so two cannot overwrite each other.
        return shelf.commit(Commit(epoch=snapshot.epoch, puts=puts, withdraws=True)) if puts else snapshot.version

    until_won(attempt)


def _source(passage: Passage) -> str:
    return passage.id


def _passages(rows: Iterable[Row]) -> list[Passage]:
    return [passage for row in rows for passage in decode(row, list[Passage])]
