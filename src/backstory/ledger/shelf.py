"""One owner's part of a store."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeVar

from backstory.errors import StoreError
from backstory.ledger.lineage import Lineage
from backstory.ledger.rows import Erasure, Head
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.runtime.retry import tries
from backstory.stores.protocol import Commit, Row, Snapshot, Span, Store

T = TypeVar("T")

FIRST_PAGE = 128
_PAGE_ROWS = 2000
_PAGE_BYTES = 16 * 2**20
_CONTENTION_SECONDS = 60


class Written(NamedTuple):
    """A commit of this process, which its caches take in without reading it back."""

    version: int
    commit: Commit

    @property
    def is_derived(self) -> bool:
        return not self.commit.durable

    @property
    def rows(self) -> int:
        return len(self.commit.puts)


Watcher = Callable[[str, Written], None]  # is given the shelf's name


class ReadAhead(NamedTuple):
    """A snapshot that answers later reads of the same keys, and a record of the keys that those asked for."""

    keys: set[str]
    snapshot: Snapshot
    asked: set[str]


@dataclass(frozen=True, slots=True)
class Shelf:
    store: Store
    name: str
    user: str | None = None
    watcher: Watcher | None = None
    ahead: ReadAhead | None = None

    @property
    def era(self) -> int:
        """It changes when a read finds that the shelf was restored. Ask after one."""
        return self.store.era(self.name) if isinstance(self.store, Lineage) else 0

    def held(self, seconds: float) -> AbstractContextManager[None]:
        return self.store.holding(self.name, seconds) if isinstance(self.store, Lineage) else nullcontext()

    def read(self, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None) -> Snapshot:
        if self.ahead and not spans and since is None:
            self.ahead.asked.update(keys)
            if self.ahead.keys.issuperset(keys):
                rows = self.ahead.snapshot.rows
                return self.ahead.snapshot._replace(rows={key: rows[key] for key in keys if key in rows})
        return self.store.read(self.name, keys=keys, spans=spans, since=since)

    def get(self, key: str, kind: type[T]) -> T | None:
        row = self.read([key]).rows.get(key)
        return decode(row, kind) if row else None

    def commit(self, commit: Commit) -> int | None:
        version = self.store.commit(self.name, commit)
        if version is not None and self.watcher:
            self.watcher(self.name, Written(version, commit))
        return version

    def announce(self, version: int) -> None:
        """If it was read at version 0, make it exist, so that erasing its namespace stops its first turn too."""
        if not version:
            with suppress(StoreError):  # the turn's own commit will tell
                self.commit(Commit(epoch=0, version=0, durable=False))

    def sync(self) -> None:
        """Make one durable commit, which makes those before it durable too."""
        until_won(lambda: self.commit(Commit(epoch=self.read().epoch)))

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
            page = next_page_size(page, rows)
            span = span._replace(stop=rows[-1][0]) if span.reverse else span._replace(start=rows[-1][0] + "!")

    def heads(self) -> dict[str, tuple[Head, int]]:
        """Return each log's head, with the version that wrote it."""
        return {keys.parts(row[0])[0]: (decode(row, Head), row[1]) for row in self.scan(keys.under("head"))}

    def erasures(self, since_epoch: int) -> list[Erasure]:
        return [erasure for erasure, _ in self.dated_erasures(since_epoch)]

    def dated_erasures(self, since_epoch: int = 0) -> list[tuple[Erasure, int]]:
        """Return each later erasure, with the version that wrote it."""
        later = keys.under("erasure")._replace(start=keys.erasure(since_epoch) + "!")
        return [(decode(row, Erasure), row[1]) for row in self.scan(later)]

    @property
    def label(self) -> bytes:
        return (self.user or "").encode()


def next_page_size(size: int, rows: list[Row]) -> int:
    fitting = len(rows) * _PAGE_BYTES // (1 + sum(len(row[2]) for row in rows))
    return max(min(size * 8, _PAGE_ROWS, fitting), 1)


def until_won(attempt: Callable[[], T | None]) -> T:
    """Repeat an attempt that returns None when its commit loses to another writer's."""
    for _ in tries(_CONTENTION_SECONDS, _pause):
        if (result := attempt()) is not None:
            return result
    raise StoreError(f"Other writers kept this operation from finishing for {_CONTENTION_SECONDS} seconds.")


def _pause(losses: int) -> float:
    return random.uniform(0, min(losses, 20) / 1000) if losses > 2 else 0
