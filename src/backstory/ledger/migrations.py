"""Brings a store's rows up to date before this process first uses it.

Migrations are numbered from 1, and the store records how many it has had. Each is run on every shelf, and only then
counted. So after a kill it runs again, and two processes that start at once both run it. That is safe because a
migration keeps two rules: it leaves alone what is in the new form already, and each of its commits is conditional on
the rows that it was worked out from.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec.structs import replace

from backstory.errors import Damaged, StoreError
from backstory.ledger import damage
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.erasure.older import clear_hashes
from backstory.ledger.rows import Head, Record, Stretches
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit, Snapshot, Span, Store

Migration = Callable[[Shelf], None]

_SHELF, _KEY = "_migrations", "applied"  # a namespace's shelves start with hex digits


def list_and_queue(shelf: Shelf) -> None:
    """Give each conversation its row in the list, and have all that a user has read for facts."""

    def attempt(wanted: list[str]) -> int | None:
        snapshot, puts, expect = shelf.read(wanted), {}, {}
        for key, row in snapshot.rows.items():
            name = keys.parts(key)[0]
            if keys.kind_of(key) == "note":
                puts[keys.of("unread", name)] = b""
            elif (head := decode(row, Head)).id and not head.listed:
                writes = Writes(name)
                writes.unread()
                listed = writes.listed(head, row[1])
                puts |= {key: encode(listed), **writes.puts}
                expect[key] = row[1]
        return shelf.commit(Commit(epoch=snapshot.epoch, expect=expect, puts=puts)) if puts else snapshot.version

    for page in chain(shelf.pages(keys.under("head")), shelf.pages(keys.under("note"))) if shelf.user else ():
        until_won(partial(attempt, [row[0] for row in page]))


def take_stock(shelf: Shelf) -> None:
    """Note which seqs have no row, and how many notes there are, so that from now on a lost row is missed."""

    def attempt() -> int | None:
        snapshot, heads, seqs = shelf.read([keys.NOTE_COUNT]), shelf.heads(), defaultdict(list)
        for row in shelf.scan(keys.under("log")):
            log_key, seq = keys.parts(row[0])
            seqs[log_key].append(int(seq))
        puts, expect = {}, {}
        for log_key, (head, written) in heads.items():
            gaps = damage.gaps(seqs[log_key], 0, head.last)
            if gaps and not head.gaps and not _is_lost(Log(shelf, log_key), head, gaps):
                puts[keys.head(log_key)], expect[keys.head(log_key)] = encode(replace(head, gaps=gaps)), written
        if not snapshot.rows and (count := sum(1 for _ in shelf.scan(keys.under("note")))):
            puts[keys.NOTE_COUNT], expect[keys.NOTE_COUNT] = encode(count), 0
        return shelf.commit(Commit(epoch=snapshot.epoch, expect=expect, puts=puts)) if puts else snapshot.version

    until_won(attempt)


def _is_lost(log: Log, head: Head, gaps: Stretches) -> bool:
    """A gap that the log's own links lead into is damage."""
    linked = [head.tip, *(decode(row, Record).parent for row in log.shelf.scan(keys.under("log", log.key)))]
    return any(first <= seq <= last for first, last in gaps for seq in linked)


MIGRATIONS: Sequence[Migration] = (list_and_queue, take_stock, clear_hashes)


def migrate(store: Store, migrations: Sequence[Migration]) -> bool:
    """Run the migrations that the store lacks. An empty store is not written to, and then the result is False."""
    applied = Shelf(store, _SHELF).get(_KEY, int) or 0
    if applied > len(migrations):
        raise StoreError(f"{store} was written by a newer Backstory. It was left as it is; upgrade.")
    for number, migration in enumerate(migrations[applied:], applied + 1):
        if not (shelves := list(store.shelves(""))):
            return False
        for name, label in shelves:
            with suppress(Damaged):  # it stays loud for its own user, and must not shut out the others
                migration(Shelf(store, name, label.decode() or None))
        _count(store, number)
    return True


def _count(store: Store, applied: int) -> None:
    """Record the number. If a power cut takes it, the migrations only run again."""

    def attempt() -> int | None:
        snapshot = store.read(_SHELF, keys=[_KEY])
        if _KEY in snapshot.rows and decode(snapshot.rows[_KEY], int) >= applied:
            return snapshot.version  # another process was quicker
        return store.commit(
            _SHELF, Commit(epoch=0, version=snapshot.version, puts={_KEY: encode(applied)}, durable=False)
        )

    until_won(attempt)


class Migrated:
    """A store that is migrated on first use, since opening a Memory must not touch it."""

    def __init__(self, store: Store) -> None:
        self._store, self._current, self._counted = store, False, False

    def __str__(self) -> str:
        return str(self._store)

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        return self._ready().read(shelf, keys=keys, spans=spans, since=since)

    def commit(self, shelf: str, commit: Commit) -> int | None:
        version = self._ready().commit(shelf, commit)
        if not self._counted:  # the store was empty, so its rows begin in the newest form
            with suppress(StoreError):
                _count(self._store, len(MIGRATIONS))
                self._counted = True
        return version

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
            self._counted = migrate(self._store, MIGRATIONS)
            self._current = True
        return self._store
