"""What a release wrote opens whole. Each folder holds a store and an export of one format version: never edit them."""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from apps import App, Wrapped, assistant, texts, user
from traces import Interrupted, stored_bytes

from backstory import AccessDenied, StoreError
from backstory.formats.reading import Content, Reading
from backstory.stores import FORMAT_VERSION, Commit, Span, open_store

VERSION_1 = Path(__file__).parent / "version-1"


@pytest.fixture
def store(tmp_path):
    return shutil.copy(VERSION_1 / "memory.db", tmp_path / "released.db")


@pytest.fixture(params=["store", "export"])
def memory(request, open_memory, store):
    if request.param == "store":
        return open_memory(store)
    memory = open_memory()
    memory.user("alex").import_(VERSION_1 / "export.jsonl")
    return memory


def lines_of(path):
    """What an erased message left is not compared, since format 1 kept too much."""
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines()[1:])
    return [line | {"erased": len(line.get("erased", ()))} for line in lines]


def test_all_that_was_written_is_there(memory, tmp_path):
    alex = memory.user("alex")
    alex.export(tmp_path / "again.jsonl")
    assert lines_of(tmp_path / "again.jsonl") == lines_of(VERSION_1 / "export.jsonl")
    assert [note.text for note in alex.notes()] == ["Lives in Lima", "Answer briefly"]
    assert texts(alex.conversation("health")) == ["I'm allergic to peanuts. 花生 🥜", "Noted.", "Kept."]
    assert (alex.conversations()[-1].title, alex.search("花生")[0].speaker) == ("Health", "Ana")
    with pytest.raises(AccessDenied):
        memory.user("sam").conversation("health").entries()


def test_a_conversation_goes_on(memory, fake, format):
    app = App(memory, Wrapped(fake), format, conversation=format)
    stored = app.chat.entries()
    app.say([user("After the edit"), assistant("Second try."), user("Cut short"), assistant("Half"), user("Go on")])
    assert all(part in app.prompt for part in ("They said hello.", "Looking.", "allergic to peanuts", "Half"))
    assert "Before the edit" not in app.prompt
    assert (stored[-1].interrupted, app.chat.entries()[:-2]) == (True, stored)


def test_an_erased_message_stays_out_of_a_resend(memory, fake):
    app = App(memory, Wrapped(fake), "chat", conversation="health")
    app.but(after=2).say([assistant("Noted."), user("A secret to forget")])
    assert "A secret to forget" not in texts(app.chat)


def test_the_hash_of_an_erased_message_is_cleared(memory, store, tmp_path, request):
    mark = Reading("user", Content("A secret to forget")).mark().encode()
    assert mark in (VERSION_1 / "memory.db").read_bytes()
    memory.user("alex").export(tmp_path / "again.jsonl")
    path = store if request.node.callspec.id == "store" else tmp_path / "memory.db"
    assert mark not in stored_bytes(str(path)) + (tmp_path / "again.jsonl").read_bytes()


def test_the_store_keeps_its_other_owners(open_memory, store):
    memory = open_memory(store)
    assert texts(memory.user(None).conversation("visitor")) == ["An anonymous message"]
    assert memory.namespace("tenant").user("sam").notes()[0].text == "In a namespace"


def test_what_was_said_gets_a_profile_unasked(memory):
    assert "a lasting fact: health" in [hit.why for hit in memory.user("alex").briefing().hits]
    assert {"I'm allergic to peanuts.", "Lives in Lima"} <= {fact.text for fact in memory.user("alex").profile()}


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_server_with_the_same_rows_is_migrated_and_stamped(request, open_memory, fresh_url, store, kind):
    url, server = fresh_url(kind), request.getfixturevalue(f"{kind}_server")
    with closing(open_store(store)) as released, closing(open_store(url)) as copy:
        for name, label in released.shelves(""):
            [rows] = released.read(name, spans=[Span("", "~")]).spans
            copy.commit(name, Commit(epoch=0, puts={key: body for key, _, body in rows}, label=label))
    key = f"{url.partition('prefix=')[2]}:format"
    if kind == "postgres":
        old_names = "; ".join(
            f"ALTER FUNCTION backstory_{name}_2 RENAME TO backstory_{name}" for name in ("read", "commit")
        )
        server.sql(f"UPDATE backstory_format SET version = 1; {old_names}", url)
        old_read = partial(server.sql, "SELECT * FROM backstory_read('shelf', '[]', '[]', NULL)", url)
    else:
        server.command("SET", key, 1)
        for state in server.command("KEYS", key.replace("format", "*:state-2")):
            server.command("RENAME", state, state.removesuffix(b"-2"))
        old_read = partial(server.command, "HMGET", state.removesuffix(b"-2"), "version")
    old_read()
    alex = open_memory(url).user("alex")
    assert {chat.id for chat in alex.conversations()} == {
        chat.id for chat in open_memory(store).user("alex").conversations()
    }
    assert "I'm allergic to peanuts." in [fact.text for fact in alex.profile()]
    stamped = (
        server.sql("SELECT version FROM backstory_format", url)[0][0]
        if kind == "postgres"
        else server.command("GET", key)
    )
    assert int(stamped) == FORMAT_VERSION
    with pytest.raises(Exception, match=r"does not exist|WRONGTYPE"):  # which stops a process that is running 0.1.0
        old_read()


def test_an_opened_file_is_stamped_so_that_older_releases_refuse_it(open_memory, store):
    with closing(sqlite3.connect(store)) as db:
        db.execute("SELECT * FROM shelves").fetchall()
        assert open_memory(store).users() == ["alex"]
        with pytest.raises(sqlite3.OperationalError, match="no such table"):  # nor can one that is running go on
            db.execute("SELECT * FROM shelves")
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


@pytest.mark.parametrize("commits", range(5))
def test_a_migration_that_stops_after_any_commit_is_finished_later(open_memory, store, tmp_path, commits):
    def stop():
        raise StoreError("stopped")

    stopping, made = Interrupted(store), itertools.count()
    stopping.when, stopping.before = lambda commit: next(made) == commits, stop
    with pytest.raises(StoreError, match="stopped"):
        open_memory(stopping).users()
    open_memory(store).user("alex").export(tmp_path / "again.jsonl")
    assert lines_of(tmp_path / "again.jsonl") == lines_of(VERSION_1 / "export.jsonl")
    assert len(open_memory(store).user("alex").conversations()) == (tmp_path / "again.jsonl").read_text().count(
        '"type":"conversation"'
    )
