"""One conversation on a shelf: reading its head and entries, and committing changes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from backstory.errors import AccessDenied
from backstory.ledger import derivations, ids, standing
from backstory.ledger.rows import Head, Record, Spoken, moment
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import FIRST_PAGE, Shelf
from backstory.records import Digest
from backstory.stores.protocol import Commit, Snapshot, Span

_YEAR_ONE, _MICROSECOND = datetime(1, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class View(NamedTuple):
    """A log's head as one read saw it."""

    head: Head
    written: int  # the version that wrote the head, 0 if there is none
    version: int
    epoch: int


class News(NamedTuple):
    """All that a turn reads if it has the log's older entries already."""

    view: View
    records: list[Record]
    standing: standing.Standing


@dataclass(slots=True)
class Writes:
    """What one commit to a log changes besides its head."""

    log_key: str
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[Span] = field(default_factory=list)
    withdraws: bool = False  # it takes something out of sight, so caches must start again

    def record(self, record: Record) -> None:
        self.puts[keys.numbered("log", self.log_key, record.seq)] = encode(record)

    def moved(self, records: Sequence[Record]) -> None:
        """Write records that were set aside, which takes their facts, or brought back."""
        for record in records:
            self.record(record)
            if record.aside and record.user_seq == record.seq:
                self.deletes.append(derivations.facts_of(ids.entry_id(self.log_key, record.seq)))
        if not all(record.aside for record in records):
            self.unread(from_start=True)

    def unread(self, *, from_start: bool = False) -> None:
        """Have the log read for facts."""
        self.puts[keys.of("unread", self.log_key)] = b""
        if from_start:
            self.deletes.append(keys.under("read", self.log_key))

    def listed(self, head: Head, version: int) -> Head:
        """Move the log to where its last message puts it in the list. The version orders those of one instant."""
        order = f"{order_at(head.updated)}{version:012}"
        if head.listed:
            self.deletes.append(keys.only(keys.recent(head.listed, self.log_key)))
        self.puts[keys.recent(order, self.log_key)] = b""
        return replace(head, listed=order)

    def digest(self, digest: Digest) -> None:
        self.puts[keys.numbered("digest", self.log_key, digest.covers_through)] = encode(digest)

    def withdraw_after(self, seq: int) -> None:
        """Note that entries after this seq change, which takes the digests that cover them."""
        self.deletes.append(derivations.digests_after(self.log_key, seq))
        self.withdraws = True


@dataclass(frozen=True, slots=True)
class Log:
    """Reading the head raises `AccessDenied` if the conversation is another caller's."""

    shelf: Shelf
    key: str
    id: str = ""  # the conversation's, where the caller knows it

    def read(self, spans: Sequence[Span] = ()) -> tuple[View, Snapshot]:
        snapshot = self.shelf.read([keys.head(self.key)], spans)
        row = snapshot.rows.get(keys.head(self.key))
        if row is None and self.shelf.store.owner(self.key) not in (None, self.shelf.name):
            named = f" {self.id!r}" if self.id else ""
            raise AccessDenied(f"The conversation{named} belongs to another caller.")
        head = decode(row, Head) if row else Head()
        return View(head, row[1] if row else 0, snapshot.version, snapshot.epoch), snapshot

    def view(self) -> View:
        return self.read()[0]

    def news(self, after: int | None, wanted: standing.Wanted = standing.NOTHING, limit: int | None = None) -> News:
        """Read the head, the first records after a seq and the user's standing, in one snapshot."""
        newer = [] if after is None else [keys.between("log", self.key, after, limit=limit)]
        view, snapshot = self.read([*wanted, *newer])
        records = [decode(row, Record) for row in snapshot.spans[-1]] if newer else []
        return News(view, records, standing.parse(snapshot, wanted))

    def records(
        self, after: int = 0, through: int | None = None, *, reverse: bool = False, first: int = FIRST_PAGE
    ) -> Iterator[Record]:
        """Yield records with `after < seq <= through`, also those set aside or erased."""
        span = keys.between("log", self.key, after, through, reverse=reverse)
        return (decode(row, Record) for row in self.shelf.scan(span, first))

    def record(self, seq: int) -> Record | None:
        return next(self.records(seq - 1, seq), None) if seq else None

    def spoken(self, marks: Sequence[str], through: int | None) -> list[list[Spoken]]:
        """Return, for each mark, the assistant's messages up to a seq that have it."""
        spans = [keys.between("said", f"{self.key}/{mark}", 0, through) for mark in marks]
        return [[decode(row, Spoken) for row in rows] for rows in self.shelf.read(spans=spans).spans]

    def all_spoken(self) -> dict[int, tuple[str, Spoken]]:
        """Return the mark and the row of each of the assistant's messages, erased ones too, by seq."""
        rows = ((keys.parts(row[0]), row) for row in self.shelf.scan(keys.under("said", self.key)))
        return {int(seq): (mark, decode(row, Spoken)) for (_, mark, seq), row in rows}

    def commit(self, view: View, head: Head, writes: Writes | None = None, durable: bool = True) -> View | None:
        """Write a new head and other rows, unless the head or the epoch has changed since `view`."""
        first, writes = not view.head.id, writes or Writes(self.key)
        if self.shelf.user and (first or (head.updated, head.last) != (view.head.updated, view.head.last)):
            writes = Writes(self.key, dict(writes.puts), list(writes.deletes), writes.withdraws)
            head = writes.listed(head, view.version)
        commit = Commit(
            epoch=view.epoch,
            expect={keys.head(self.key): view.written},
            claim=self.key if first else None,
            label=self.shelf.label if first else None,
            deletes=writes.deletes,
            puts={keys.head(self.key): encode(head), **writes.puts, **({keys.OPENED: b""} if first else {})},
            withdraws=writes.withdraws,
            durable=durable,
        )
        version = self.shelf.commit(commit)
        return None if version is None else View(head, version, version, view.epoch + writes.withdraws)


def order_at(seconds: float) -> str:
    """Return digits that sort as times do."""
    return f"{(moment(seconds) - _YEAR_ONE) // _MICROSECOND:018}"


def begun(shelf: Shelf, logs: Sequence[Log]) -> list[Log]:
    """Return those of a shelf's logs that were ever written, in one read."""
    rows = shelf.read([keys.head(log.key) for log in logs]).rows
    return [log for log in logs if keys.head(log.key) in rows]
