"""Reads what is sound on a shelf that may be damaged: to check it, to export it, or to erase it all the same."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from backstory.errors import Damaged
from backstory.ledger import damage, notes
from backstory.ledger.rows import Head, NoteRow, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.records import Digest
from backstory.stores.protocol import Row, Span

T = TypeVar("T")

_MOST_MISSES = 64  # in a row, after which a log that has lost its head is taken to have ended


class Salvage:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self.problems: dict[str, None] = {}

    @contextmanager
    def noting(self, conversation: str = "") -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            self.problems[str(damage.in_conversation(conversation, error) if conversation else error)] = None

    def heads(self) -> dict[str, tuple[Head, int]]:
        """Return each log's head with the version that wrote it. A lost one is made up, with what its log shows."""
        rows = {keys.parts(row[0])[0]: row for row in self._rows(keys.under("head"))}
        listed, found = {keys.parts(row[0])[-1] for row in self._rows(keys.under("recent"))}, set[str]()
        with self.noting():
            found.update(log_keys(self._shelf))
        heads = {log_key: self.head(log_key, rows.get(log_key)) for log_key in sorted({*rows, *listed, *found})}
        for log_key, (head, _) in heads.items():
            if self._shelf.user and head.id and head.listed and log_key not in listed:
                self.problems[str(damage.in_conversation(head.id, "Its row in the list is missing."))] = None
        return heads

    def head(self, log_key: str, row: Row | None = None) -> tuple[Head, int]:
        name = f"salvaged-{log_key}"
        with self.noting(name):
            if (row := row or self._shelf.read([keys.head(log_key)]).rows.get(keys.head(log_key))) is None:
                raise Damaged("Its head is missing.")
            return decode(row, Head), row[1]
        records = self._decoded(self._log_rows(log_key, 0), Record, name)
        last, at = (records[-1].seq, max(record.at for record in records)) if records else (0, 0)
        return Head(name, updated=at, last=last), row[1] if row else 0

    def records(self, log_key: str, head: Head) -> list[Record]:
        records = self._decoded(self._log_rows(log_key, head.last), Record, head.id) if head.id else []
        with self.noting(head.id):
            if missing := damage.first_missing(head, [record.seq for record in records], 0, head.last):
                raise Damaged(f"Its entry {missing} is the first that cannot be read.")
        return records

    def digests(self, log_key: str, head: Head) -> list[Digest]:
        found = self._decoded(self._rows(keys.under("digest", log_key)), Digest, head.id)
        with self.noting(head.id):
            if head.digest > max((digest.covers_through for digest in found), default=0):
                raise Damaged("Its summary is missing.")
        return found

    def notes(self) -> list[NoteRow]:
        with self.noting():
            return notes.stored(self._shelf)
        return self._decoded(sorted(self._rows(keys.under("note")), key=lambda row: row[1]), NoteRow)

    def read_all(self) -> None:
        """Note all that is wrong on the shelf."""
        for log_key, (head, _) in self.heads().items():
            self.records(log_key, head)
            self.digests(log_key, head)
        self.notes()
        with self.noting():
            for _ in self._shelf.pages(Span("", "~")):
                pass

    def _rows(self, span: Span) -> list[Row]:
        """Where a read fails, take the rows one by one from both ends, up to the damage."""
        with self.noting():
            return list(self._shelf.scan(span))
        rows = {}
        for reverse in (False, True):
            left = span._replace(limit=1, reverse=reverse)
            with suppress(Damaged):
                while found := self._shelf.read(spans=[left]).spans[0]:
                    rows[key := found[0][0]] = found[0]
                    left = left._replace(stop=key) if reverse else left._replace(start=key + "!")
        return sorted(rows.values())

    def _log_rows(self, log_key: str, last: int) -> list[Row]:
        with suppress(Damaged):
            return list(self._shelf.scan(keys.under("log", log_key)))
        rows, seq, misses = list[Row](), 0, 0
        while (seq := seq + 1) <= last or misses < _MOST_MISSES:
            misses += 1
            with suppress(Damaged):
                for row in self._shelf.read([keys.numbered("log", log_key, seq)]).rows.values():
                    rows.append(row)
                    misses = 0
        return rows

    def _decoded(self, rows: list[Row], kind: type[T], conversation: str = "") -> list[T]:
        values = []
        for row in rows:
            with self.noting(conversation):
                values.append(decode(row, kind))
        return values


def log_keys(shelf: Shelf) -> Iterator[str]:
    """Yield the key of each log that has an entry, stepping from one to the next."""
    span = keys.under("log", limit=1)
    while rows := shelf.read(spans=[span]).spans[0]:
        yield (log_key := keys.parts(rows[0][0])[0])
        span = span._replace(start=keys.under("log", log_key).stop)


def problems_on(shelf: Shelf) -> list[str]:
    """Return what is wrong. The reads are not one snapshot, so only what a second look finds again counts."""
    first, second = Salvage(shelf), Salvage(shelf)
    first.read_all()
    if first.problems:
        second.read_all()
    return [problem for problem in first.problems if problem in second.problems]
