"""The runner of numbered migrations, on real stores and in real processes."""

import multiprocessing
import os
import signal
from contextlib import closing

import pytest

from backstory import Memory, StoreError
from backstory.ledger.migrations import MIGRATIONS, migrate
from backstory.ledger.shelf import until_won
from backstory.stores import Commit, Span, open_store

SHELVES = [f"shelf-{number}" for number in range(20)]
forking = multiprocessing.get_context("fork")


def rename(shelf):
    def attempt():
        snapshot = shelf.read(["old"])
        if not (row := snapshot.rows.get("old")):
            return 0
        moved = {"new": row[2] + b" moved"}
        return shelf.commit(Commit(epoch=0, expect={"old": row[1]}, deletes=[Span("old", "old!")], puts=moved))

    until_won(attempt)


def die_halfway(shelf):
    if shelf.name == SHELVES[10]:
        os.kill(os.getpid(), signal.SIGKILL)
    rename(shelf)


def start(url, migration, barrier=None):
    def run():
        if barrier:
            barrier.wait()
        migrate(open_store(url), [migration])

    process = forking.Process(target=run)
    process.start()
    return process


def ended(process):
    process.join()
    return process.exitcode


@pytest.fixture
def store(durable_url):
    with closing(open_store(durable_url)) as store:
        for name in SHELVES:
            store.commit(name, Commit(epoch=0, puts={"old": name.encode()}))
        yield store


def assert_migrated_once(store):
    for name in SHELVES:
        assert store.read(name, spans=[Span("", "~")]).spans == [[("new", 2, f"{name} moved".encode())]]
    migrate(store, [pytest.fail])


def test_a_migration_that_was_killed_is_finished_by_the_next_process(store, durable_url):
    assert ended(start(durable_url, die_halfway)) == -signal.SIGKILL
    assert 0 < sum("old" in store.read(name, keys=["old"]).rows for name in SHELVES) < len(SHELVES)
    assert ended(start(durable_url, rename)) == 0
    assert_migrated_once(store)


def test_processes_that_start_at_once_migrate_each_shelf_once(store, durable_url):
    barrier = forking.Barrier(4)
    assert list(map(ended, [start(durable_url, rename, barrier) for _ in range(4)])) == [0] * 4
    assert_migrated_once(store)


def test_only_the_migrations_that_a_store_lacks_are_run_in_order(store):
    ran = []
    migrate(store, [rename])
    migrate(store, [pytest.fail, lambda shelf: ran.append(2), lambda shelf: ran.append(3)])
    assert (ran == sorted(ran), set(ran)) == (True, {2, 3})


def test_a_store_with_more_migrations_than_this_release_knows_is_refused(store):
    migrate(store, [*MIGRATIONS, rename])
    with pytest.raises(StoreError, match="newer Backstory"), Memory(store) as memory:
        memory.user("alex").remember("Anything")
    assert not any(label for _, label in store.shelves(""))
