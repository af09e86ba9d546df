"""Brings a store's rows up to date before this process first uses it.

Migrations are numbered from 1, and the store records how many it has had. Each is run on every shelf, and only then
counted. So after a kill it runs again, and two processes that start at once both run it. That is safe because a
migration keeps two rules: it leaves alone what is in the new form already, and each of its commits is conditional on
the rows that it was worked out from.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from backstory.errors import StoreError
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit, Snapshot, Span, Store

Migration = Callable[[Shelf], None]

MIGRATIONS: Sequence[Migration] = ()

_SHELF, _KEY = "_migrations", "applied"  # a namespace's shelves start with hex digits


def migrate(store: Store, migrations: Sequence[Migration]) -> None:
    record = Shelf(store, _SHELF)
    applied = record.get(_KEY, int) or 0
    if applied > len(migrations):
        raise StoreError(f"{store} was written by a newer Backstory. It was left as it is; upgrade.")
    for number, migration in enumerate(migrations[applied:], applied + 1):
        for name, label in list(store.shelves("")):
            migration(Shelf(store, name, label.decode() or None))
        until_won(partial(_count, record, number))


def _count(record: Shelf, applied: int) -> int | None:
    snapshot = record.read([_KEY])
    if _KEY in snapshot.rows and decode(snapshot.rows[_KEY], int) >= applied:
        return snapshot.version  # another process was quicker
    return record.commit(Commit(epoch=0, version=snapshot.version, puts={_KEY: encode(applied)}))


class Migrated:
    """A store that is migrated on first use, since opening a Memory must not touch it."""

    def __init__(self, store: Store) -> None:
        self._store, self._current = store, False

    def __str__(self) -> str:
        return str(self._store)

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        return self._ready().read(shelf, keys=keys, spans=spans, since=since)

    def commit(self, shelf: str, commit: Commit) -> int | None:
        return self._ready().commit(shelf, commit)

    def owner(self, claim: str) -> str | None:
        return self._ready().owner(claim)

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        return self._ready().shelves(prefix)

    def scrub(self) -> None:
        self._store.scrub()

    def close(self) -> None:
        self._store.close()

    def _ready(self) -> Store:
        if not self._current:
            migrate(self._store, MIGRATIONS)
            self._current = True
        return self._store
