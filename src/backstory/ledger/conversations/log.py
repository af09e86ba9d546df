"""One conversation on a shelf: reading its head and entries, and committing changes to them."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from backstory.errors import AccessDenied, Damaged
from backstory.ledger import damage, standing
from backstory.ledger.conversations import adoption
from backstory.ledger.conversations.blurring import with_blurred
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head, Record, Spoken, Stretch
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import FIRST_PAGE, Shelf
from backstory.stores.protocol import Commit, Row, Snapshot, Span

_LAST_SEQ = 10**10 - 1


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
        with self._naming_damage():
            snapshot = self.shelf.read([keys.head(self.key), *([] if self.shelf.user else [keys.ADOPTED])], spans)
            row = snapshot.rows.get(keys.head(self.key))
            head, owner = (decode(row, Head), self.shelf.name) if row else (Head(), self.shelf.store.owner(self.key))
            if owner and not row and self._has_lost_its_head():
                raise Damaged("Its head is missing.")
        if keys.ADOPTED in snapshot.rows or owner not in (None, self.shelf.name):
            if self.shelf.user and self.key in adoption.resume(self.shelf):
                return self.read(spans)
            named = f" {self.id!r}" if self.id else ""
            raise AccessDenied(f"The conversation{named} belongs to another caller.")
        return View(head, row[1] if row else 0, snapshot.version, snapshot.epoch), snapshot

    def view(self) -> View:
        return self.read()[0]

    def news(self, after: int | None, wanted: standing.Wanted = standing.NOTHING, limit: int | None = None) -> News:
        """Read the head, the first records after a seq and the user's standing, in one snapshot."""
        newer = [] if after is None else [keys.between("log", self.key, after, limit=limit)]
        view, snapshot = self.read([*wanted, *newer])
        with self._naming_damage():
            records = [decode(row, Record) for row in snapshot.spans[-1]] if newer else []
            if after is not None and after < view.head.last:
                through = records[-1].seq if len(records) == limit else view.head.last
                _check_whole(view.head, [record.seq for record in records], after, through)
        return News(view, records, standing.parse(snapshot, wanted))

    def records(
        self, after: int = 0, through: int | None = None, *, reverse: bool = False, first: int = FIRST_PAGE
    ) -> Iterator[Record]:
        """Yield records with `after < seq <= through`, also those set aside or erased."""
        span = keys.between("log", self.key, after, through, reverse=reverse)
        low, high = after, _LAST_SEQ if through is None else through  # what has yet to be accounted for
        with self._naming_damage():
            for row in self.shelf.scan(span, first):
                seq = (record := decode(row, Record)).seq
                self._check_gap(*((seq, high) if reverse else (low, seq - 1)))
                low, high = (low, seq - 1) if reverse else (seq, high)
                yield record
            self._check_gap(low, high)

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
            puts={keys.head(self.key): encode(head), **writes.puts},
            withdraws=writes.withdraws,
            durable=durable,
        )
        version = self.shelf.commit(commit)
        return None if version is None else View(head, version, version, view.epoch + writes.withdraws)

    def _check_gap(self, after: int, through: int) -> None:
        """A scan found no row in this range. Look again with the head, since a commit may have come between."""
        if after < through:
            snapshot = self.shelf.read([keys.head(self.key)], [keys.between("log", self.key, after, through, limit=1)])
            for row in snapshot.rows.values():
                seqs = [int(keys.parts(each[0])[1]) for each in snapshot.spans[0]]
                _check_whole(decode(row, Head), seqs, after, min([through, *seqs]))

    def _has_lost_its_head(self) -> bool:
        snapshot = self.shelf.read([keys.head(self.key)], [keys.under("log", self.key, limit=1)])
        return bool(snapshot.spans[0] and not snapshot.rows)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            raise damage.in_conversation(self.id or self.key, error) from None


def _check_whole(head: Head, seqs: list[int], after: int, through: int) -> None:
    if missing := damage.first_missing(head, seqs, after, through):
        raise Damaged(f"Its entry {missing} is missing.")


def begun(shelf: Shelf, logs: Sequence[Log]) -> list[Log]:
    """Return those of a shelf's logs that were ever written, in one read."""
    rows = shelf.read([keys.head(log.key) for log in logs]).rows
    return [log for log in logs if keys.head(log.key) in rows]


class Tally:
    """Counts the rows of a scan through all of a shelf's logs, against what their heads said before it."""

    def __init__(self, shelf: Shelf, heads: Mapping[str, Head]) -> None:
        self._shelf, self._heads, self._seen = shelf, heads, Counter[str]()

    def add(self, rows: Sequence[Row]) -> None:
        self._seen.update(row[0].split("/", 2)[1] for row in rows)

    def skip(self, stretches: Iterable[Stretch]) -> None:
        for each in stretches:
            self._seen[each.log_key] += each.through - each.after

    def check(self) -> None:
        """A log with too few rows was damaged, or else erased meanwhile. Reading it tells which."""
        for log_key, head in self._heads.items():
            if self._seen[log_key] < head.last - sum(last - first + 1 for first, last in head.gaps):
                deque(Log(self._shelf, log_key, head.id).records(), 0)


def all_rows(shelf: Shelf, heads: Mapping[str, Head]) -> Iterator[Row]:
    """Yield the rows of every log, and then raise if one was missing."""
    tally = Tally(shelf, heads)
    for page in shelf.pages(keys.under("log")):
        tally.add(page)
        yield from page
    tally.check()
