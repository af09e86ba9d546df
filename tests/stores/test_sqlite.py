import random
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest

from backstory.errors import StoreError
from backstory.stores import Commit, Span, open_store, pool

ALL = Span("", "~")
PRELUDE = "import sys; from backstory.stores import *; store = open_store(sys.argv[1])\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.db"


@pytest.fixture
def store(path):
    with closing(open_store(path)) as store:
        store.commit("shelf", Commit(epoch=0, puts={"a": b"first"}))
        yield store


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def bytes_on_disk(path):
    # Read by another process: closing the file in this one would drop SQLite's locks.
    return subprocess.check_output(["cat", path, f"{path}-wal"])


@contextmanager
def other_process(path, script):
    command = [sys.executable, "-c", PRELUDE + script, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_files_and_new_folders_are_for_their_owner_only(tmp_path):
    with closing(open_store(tmp_path / "new" / "odd ?#% name" / "memory.db")) as store:
        store.commit("shelf", Commit(epoch=0))
        assert sorted(made.stat().st_mode & 0o777 for made in tmp_path.rglob("*")) == [0o600] * 3 + [0o700] * 2


def test_an_empty_file_is_adopted_through_a_link(path, tmp_path):
    path.touch(0o644)
    (tmp_path / "link").symlink_to(path)
    with closing(open_store(tmp_path / "link")) as store:
        assert store.commit("shelf", Commit(epoch=0)) == 1
    assert path.stat().st_mode & 0o777 == 0o600


def assert_refused_untouched(path, cause):
    before = files_in(path.parent)
    with closing(open_store(path)) as store, pytest.raises(StoreError, match=f"{re.escape(str(path))}.*{cause}"):
        store.commit("shelf", Commit(epoch=0))
    assert files_in(path.parent) == before


@pytest.mark.parametrize("content", [b"x", b"my notes", b"my notes\n" * 1000])
def test_a_file_that_is_no_database_is_refused(path, content):
    path.write_bytes(content)
    assert_refused_untouched(path, "not a Backstory database")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_another_programs_database_is_refused(path, journal):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE orders (id)")
    assert_refused_untouched(path, "not a Backstory database")


def test_the_wal_that_another_program_left_is_not_folded_in(path, tmp_path):
    with closing(sqlite3.connect(tmp_path / "live")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)")
        for suffix in ("", "-wal"):
            shutil.copy(tmp_path / f"live{suffix}", f"{path}{suffix}")
    before = files_in(tmp_path)
    with pytest.raises(StoreError, match="not a Backstory database"):
        open_store(path).read("shelf")
    assert before.items() <= files_in(tmp_path).items()


def test_a_newer_format_is_refused(store, path):
    store.close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    assert_refused_untouched(path, "format version 99")


def test_a_path_that_cannot_be_a_file_is_a_store_error(path, tmp_path):
    path.touch()
    for impossible in (tmp_path, path / "below.db"):
        with pytest.raises(StoreError, match=re.escape(str(impossible))):
            open_store(impossible).read("shelf")


def test_writers_wait_for_a_lock_and_readers_pass_them(store, path):
    with ThreadPoolExecutor(20) as threads, closing(sqlite3.connect(path)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        writes = [threads.submit(store.commit, "shelf", Commit(epoch=0)) for _ in range(20)]
        assert not wait(writes, timeout=0.3).done
        assert store.read("shelf").version == 1
        holder.rollback()
        assert sorted(write.result() for write in writes) == list(range(2, 22))


def test_a_lock_that_is_never_released_is_a_store_error(store, path, monkeypatch):
    monkeypatch.setattr(pool, "WAIT_SECONDS", 0.1)
    with closing(sqlite3.connect(path)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            store.commit("shelf", Commit(epoch=0))
    assert store.commit("shelf", Commit(epoch=0)) == 2


def test_a_full_disk_is_a_store_error_and_loses_nothing(path):
    script = """
import resource
from backstory.errors import StoreError
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
try:
    for number in range(1000):
        store.commit("shelf", Commit(epoch=0, puts={str(number): b"x" * 9000}))
except StoreError:
    print(number, store.read("shelf").version)
"""
    acknowledged, seen = map(int, subprocess.check_output([sys.executable, "-c", PRELUDE + script, path]).split())
    with closing(open_store(path)) as store:
        assert len(store.read("shelf", spans=[ALL]).spans[0]) == acknowledged == seen > 0
        assert store.commit("shelf", Commit(epoch=0)) == acknowledged + 1


def test_a_killed_writer_leaves_every_acknowledged_commit(path):
    script = "while True: print(store.commit('shelf', Commit(epoch=0, puts={'a': b'', 'b': b''})), flush=True)"
    with other_process(path, script) as writer:
        acknowledged = [int(writer.stdout.readline()) for _ in range(300)][-1]
    with closing(open_store(path)) as store:
        found = store.read("shelf", keys=["a", "b"])
    assert found.version == found.rows["a"][1] == found.rows["b"][1] >= acknowledged


@pytest.mark.parametrize("seed", range(3))
def test_scrub_leaves_exactly_the_live_bodies_on_disk(store, path, seed):
    chance, live, serial = random.Random(seed), {}, 0
    busy = """
while True:
    store.read("shelf", spans=[Span("", "~")])
    if store.commit("other", Commit(epoch=0, puts={"a": b"noise"})) == 1:
        print(flush=True)
"""
    with other_process(path, busy):
        for step in range(1, 301):
            start = chance.randrange(2000)
            span = Span(f"{start:04}", f"{start + chance.randrange(60):04}")
            live = {key: mark for key, mark in live.items() if not span.start <= key < span.stop}
            bodies = {}
            for key in ("label", *(f"{chance.randrange(2000):04}" for _ in range(20))):
                serial += 1
                live[key] = b"<%06d>" % serial
                bodies[key] = live[key] * chance.randrange(2, chance.choice([10, 60, 60, 200, 1500]))
            store.commit("shelf", Commit(epoch=0, deletes=[span], label=bodies.pop("label"), puts=bodies))
            if step % 60 == 0:
                store.scrub()
                assert set(re.findall(rb"<\d{6}>", bytes_on_disk(path))) == set(live.values())


def test_scrub_waits_for_an_old_reader_without_stopping_writers(store, path, monkeypatch):
    with ThreadPoolExecutor(1) as threads, closing(sqlite3.connect(path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM sqlite_master")
        store.commit("shelf", Commit(epoch=0, deletes=[ALL]))
        with monkeypatch.context() as patch:
            patch.setattr(pool, "WAIT_SECONDS", 0.1)
            with pytest.raises(StoreError, match="Erased bytes remain"):
                store.scrub()
        scrubbing = threads.submit(store.scrub)
        assert not wait([scrubbing], timeout=0.1).done
        assert store.commit("shelf", Commit(epoch=0)) == 3
        reader.rollback()
        scrubbing.result()
    assert b"first" not in bytes_on_disk(path)


def test_the_file_grows_in_line_with_its_rows_and_reuses_erased_space(store, path):
    def size_after(turns):
        for turn in turns:
            puts = {"head": b"h" * (400 + turn % 200), f"log/{turn:010}": b"m" * 1000}
            store.commit("shelf", Commit(epoch=0, puts=puts, durable=False))
        store.scrub()
        return path.stat().st_size

    half, whole = size_after(range(500)), size_after(range(500, 1000))
    assert whole < min(2.1 * half, 1.3 * 1000 * 1000)
    store.commit("shelf", Commit(epoch=0, deletes=[ALL]))
    assert size_after(range(1000)) < 1.05 * whole
