"""One conversation on a shelf: reading its head and entries, and committing changes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backstory.errors import AccessDenied
from backstory.ledger import standing
from backstory.ledger.conversations import adoption
from backstory.ledger.conversations.blurring import with_blurred
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head, Record, Spoken
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import FIRST_PAGE, Shelf
from backstory.stores.protocol import Commit, Snapshot, Span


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


@dataclass(frozen=True, slots=True)
class Log:
    """Reading the head raises `AccessDenied` if the conversation is another caller's."""

    shelf: Shelf
    key: str
    id: str = ""  # the conversation's, where the caller knows it

    def read(self, spans: Sequence[Span] = ()) -> tuple[View, Snapshot]:
        snapshot = self.shelf.read([keys.head(self.key), *([] if self.shelf.user else [keys.ADOPTED])], spans)
        row = snapshot.rows.get(keys.head(self.key))
        if keys.ADOPTED in snapshot.rows or not (row or self.shelf.store.owner(self.key) in (None, self.shelf.name)):
            if self.shelf.user and self.key in adoption.resume(self.shelf):
                return self.read(spans)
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

    def commit(self, view: View, head: Head, writes: Writes | None = None, durable: bool = True) -> View | None:
        """Write a new head and other rows, unless the head or the epoch has changed since `view`."""
        first, writes = not view.head.id, writes or Writes(self.key)
        head = with_blurred(head)
        if self.shelf.user and (first or (head.updated, head.last) != (view.head.updated, view.head.last)):
            writes = Writes(self.key, dict(writes.puts), list(writes.deletes), writes.withdraws)
            head = writes.listed(head, view.version)
        commit = Commit(
            epoch=view.epoch,
            expect={keys.head(self.key): view.written},
            claim=None if view.written else self.key,
            label=self.shelf.label if first else None,
            deletes=writes.deletes,
            puts={keys.head(self.key): encode(head), **writes.puts, **({keys.OPENED: b""} if first else {})},
            withdraws=writes.withdraws,
            durable=durable,
        )
        version = self.shelf.commit(commit)
        return None if version is None else View(head, version, version, view.epoch + writes.withdraws)


def begun(shelf: Shelf, logs: Sequence[Log]) -> list[Log]:
    """Return those of a shelf's logs that were ever written, in one read."""
    rows = shelf.read([keys.head(log.key) for log in logs]).rows
    return [log for log in logs if keys.head(log.key) in rows]
