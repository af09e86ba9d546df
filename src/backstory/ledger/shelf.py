"""One owner's part of a store, and one conversation in it."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from backstory.errors import AccessDenied, StoreError
from backstory.formats.reading import fingerprint
from backstory.ledger import keys
from backstory.ledger.rows import Erasure, Head, Record, decode, encode
from backstory.stores.protocol import Commit, Row, Snapshot, Span, Store

FIRST_PAGE = 128
_PAGE_ROWS = 2000
_PAGE_BYTES = 16 * 2**20
_CONTENTION_SECONDS = 60

Watcher = Callable[[str, int, Commit], None]


class ReadAhead(NamedTuple):
    """A snapshot that answers later reads of the same keys, and a record of the keys that those asked for."""

    keys: set[str]
    snapshot: Snapshot
    asked: set[str]


@dataclass(frozen=True, slots=True)
class Shelf:
    store: Store
    name: str
    user: str | None
    watcher: Watcher  # told of each commit, so that this process need not read it back
    ahead: ReadAhead | None = None

    def read(self, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None) -> Snapshot:
        if self.ahead and not spans and since is None:
            self.ahead.asked.update(keys)
            if self.ahead.keys.issuperset(keys):
                rows = self.ahead.snapshot.rows
                return self.ahead.snapshot._replace(rows={key: rows[key] for key in keys if key in rows})
        return self.store.read(self.name, keys=keys, spans=spans, since=since)

    def commit(self, commit: Commit) -> int | None:
        version = self.store.commit(self.name, commit)
        if version is not None:
            self.watcher(self.name, version, commit)
        return version

    def scan(self, span: Span, first: int = FIRST_PAGE) -> Iterator[Row]:
        return chain.from_iterable(self.pages(span, first))

    def pages(self, span: Span, first: int = FIRST_PAGE) -> Iterator[list[Row]]:
        """Yield the span's rows in pages, which grow while the rows are small."""
        page = first
        while True:
            [rows] = self.read(spans=[span._replace(limit=page)]).spans
            yield rows
            if len(rows) < page:
                return
            fitting = page * _PAGE_BYTES // (1 + sum(len(row[2]) for row in rows))
            page = max(min(page * 8, _PAGE_ROWS, fitting), 1)
            span = span._replace(stop=rows[-1][0]) if span.reverse else span._replace(start=rows[-1][0] + "!")

    def heads(self) -> dict[str, tuple[Head, int]]:
        """Return each conversation's head, with the version that wrote it."""
        return {row[0].removeprefix("head/"): (decode(row, Head), row[1]) for row in self.scan(keys.under("head/"))}

    def erasures(self, since_epoch: int) -> list[Erasure]:
        return [decode(row, Erasure) for row in self.scan(Span(keys.erasure(since_epoch) + "!", "erasure/~"))]

    @property
    def label(self) -> bytes:
        return (self.user or "").encode()


class View(NamedTuple):
    """A conversation's head as one read saw it."""

    head: Head
    written: int  # the version that wrote the head, 0 if there is none
    version: int
    epoch: int


@dataclass(frozen=True, slots=True)
class Chat:
    shelf: Shelf
    key: str
    id: str

    def read(self, others: Sequence[str] = (), spans: Sequence[Span] = ()) -> tuple[View, Snapshot]:
        """Read the head and more in one snapshot, or raise `AccessDenied`."""
        snapshot = self.shelf.read([keys.head(self.key), *others], spans)
        row = snapshot.rows.get(keys.head(self.key))
        if row is None and self.shelf.store.owner(self.key) not in (None, self.shelf.name):
            named = f" {self.id!r}" if self.id else ""
            raise AccessDenied(f"The conversation{named} belongs to another caller.")
        head = decode(row, Head) if row else Head()
        return View(head, row[1] if row else 0, snapshot.version, snapshot.epoch), snapshot

    def commit(
        self,
        view: View,
        head: Head,
        puts: Mapping[str, bytes] = {},
        deletes: Sequence[Span] = (),
        withdraws: bool = False,
        durable: bool = True,
    ) -> View | None:
        """Write a new head and other rows, unless the head or the epoch has changed since `view`."""
        first = not view.head.id
        commit = Commit(
            epoch=view.epoch,
            expect={keys.head(self.key): view.written},
            claim=self.key if first else None,
            label=self.shelf.label if first else None,
            deletes=deletes,
            puts={keys.head(self.key): encode(head), **puts, **({keys.OPENED: b""} if first else {})},
            withdraws=withdraws,
            durable=durable,
        )
        version = self.shelf.commit(commit)
        return None if version is None else View(head, version, version, view.epoch + withdraws)

    def records(
        self, after: int = 0, through: int | None = None, *, reverse: bool = False, first: int = FIRST_PAGE
    ) -> Iterator[Record]:
        """Yield records with `after < seq <= through`, also those set aside or erased."""
        span = keys.between("log", self.key, after, through, reverse=reverse)
        return (decode(row, Record) for row in self.shelf.scan(span, first))

    def record(self, seq: int) -> Record | None:
        return next(self.records(seq - 1, seq), None) if seq else None


@dataclass(frozen=True, slots=True)
class Namespace:
    """Names shelves and conversations. Ids are hashed, so an erased owner leaves no name behind."""

    store: Store
    watcher: Watcher
    path: tuple[str, ...] = ()

    @property
    def prefix(self) -> str:
        return fingerprint(*self.path, length=16) + "."

    def shelf(self, user: str) -> Shelf:
        return Shelf(self.store, self.prefix + fingerprint("user", user, length=32), user, self.watcher)

    def chat(self, user: str | None, conversation: str) -> Chat:
        return self.chat_at(user, fingerprint(self.prefix, conversation, length=keys.CHAT_LENGTH), conversation)

    def chat_at(self, user: str | None, key: str, conversation: str = "") -> Chat:
        if user is not None:
            return Chat(self.shelf(user), key, conversation)
        # Each anonymous conversation has a shelf of its own, so nothing can cross from one to another.
        name = self.prefix + fingerprint("anonymous", key, length=32)
        return Chat(Shelf(self.store, name, None, self.watcher), key, conversation)

    def shelves(self) -> Iterator[Shelf]:
        """Yield every shelf that was ever written. Anonymous and erased ones have no user."""
        for name, label in list(self.store.shelves(self.prefix)):
            yield Shelf(self.store, name, label.decode() or None, self.watcher)


class Retries:
    """Paces the tries of an operation whose commit can lose to another writer."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + _CONTENTION_SECONDS
        self._lost = 0

    def lost(self) -> None:
        self._lost += 1
        if time.monotonic() > self._deadline:
            raise StoreError(f"Other writers kept this operation from finishing for {_CONTENTION_SECONDS} seconds.")
        if self._lost > 2:
            time.sleep(random.uniform(0, min(self._lost, 20) / 1000))
