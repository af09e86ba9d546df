"""Encryption at rest: what the store shows without its key, the wrong key, and the commands that encrypt and rotate."""

import itertools
import subprocess
from contextlib import closing

import pytest
from apps import App, Wrapped, assistant, texts, user
from serve_process import BACKSTORY, environment
from traces import Interrupted, stored_bytes

from backstory import AccessDenied, InvalidInput, Memory, StoreError
from backstory.engine.encrypting import copy_encrypted
from backstory.stores import Commit, Span, open_store

KEY, OTHER = "a key that only the tests know", "another key, just as long"
ALL = Span("", "~")


def fill(memory, fake):
    app = App(memory, Wrapped(fake), "chat", user="alexandra", conversation="cashew-chat")
    fake.respond = lambda _: "Duly noted."
    app.say("I am allergic to cashews.")
    app.but(conversation=None).say([user("Hello there"), assistant("Duly noted."), user("I keep bees.")])
    app.chat.update(title="Cashew trouble")
    alex = memory.user("alexandra")
    for town in ("Oslo", "Lima"):
        alex.remember(f"Lives in {town}", key="town")
    alex.forget(alex.conversation("secrets").append("My PIN is 4471")[0].id)
    memory.user(None).conversation("visitor").append("Before logging in")
    alex.adopt("visitor")
    memory.namespace("tenant").user("sam").remember("Plays chess")
    memory.flush()
    return app


def hashes_in(url):
    with closing(open_store(url)) as store:
        names = [name for name, _ in store.shelves("") if not name.startswith("_")]
        keys = [row[0] for name in names for row in store.read(name, spans=[ALL]).spans[0]]
    parts = {part for each in names + keys for part in each.replace(".", "/").replace("-", "/").split("/")}
    return {part for part in parts if len(part) >= 12 and not part.isdigit()}


def test_without_the_key_a_store_shows_nothing_and_confirms_no_guess(open_memory, durable_url, fresh_url, fake):
    fill(open_memory(plain := fresh_url("sqlite")), fake)
    app = fill(open_memory(durable_url, encryption_key=KEY), fake)
    held = stored_bytes(durable_url).lower()
    assert [word for word in ("cashew", "alexandra", "bees", "lima", "noted", "visitor") if word.encode() in held] == []
    assert len(hashes_in(plain)) > 10
    assert [each for each in hashes_in(plain) if each.encode() in held] == []

    later = app.but(memory=open_memory(durable_url, encryption_key=KEY + "\n"), conversation="later")
    later.say("A korma recipe, please")
    assert ("cashews" in later.prompt, later.memory.users(), later.memory.check()) == (True, ["alexandra"], [])
    assert later.memory.user("alexandra").erase().conversations == 5


@pytest.mark.parametrize(
    ("made_with", "opened_with", "cause"),
    [(KEY, OTHER, "not the encryption key"), (KEY, None, "is encrypted"), (None, KEY, "is not encrypted")],
)
def test_a_wrong_or_missing_key_is_named_and_writes_nothing(
    open_memory, durable_url, fake, made_with, opened_with, cause
):
    early = open_memory(durable_url, encryption_key=opened_with)
    assert early.users() == []
    with open_memory(durable_url, encryption_key=made_with) as memory:
        memory.user("alex").remember("Keeps bees")
    with closing(open_store(durable_url)) as store:
        before = {name: store.read(name).version for name, _ in store.shelves("")}
        app = App(early, Wrapped(fake), "chat")
        for act in (lambda: app.say("Hi"), lambda: early.user("sam").remember("Hi"), early.erase, early.health):
            with pytest.raises(StoreError, match=cause):
                act()
        early.close()
        assert ({name: store.read(name).version for name, _ in store.shelves("")}, fake.requests) == (before, [])


def test_the_key_may_come_from_the_environment_and_a_short_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKSTORY_ENCRYPTION_KEY", KEY)
    with Memory(Interrupted(path := str(tmp_path / "memory.db")), recall=False) as memory:  # a store of one's own
        memory.user("alex").remember("Keeps bees")
    assert b"bees" not in stored_bytes(path)
    with pytest.raises(InvalidInput, match="at least 16"):
        Memory(path, encryption_key="secret")


@pytest.mark.parametrize("to", ["another key", "another user"])
def test_a_row_that_is_moved_is_noticed(open_memory, tmp_path, to):
    with open_memory(encryption_key=KEY, recall=False) as memory:
        for name in ("alex", "sam"):
            memory.user(name).conversation(name).append([user("One"), user("Two")])
    with closing(open_store(tmp_path / "memory.db")) as store:
        logs = [
            (name, store.read(name, spans=[Span("log/", "log/~")]).spans[0])
            for name, label in store.shelves("")
            if label
        ]
        for (name, own), (_, others) in zip(logs, logs[::-1], strict=True):
            store.commit(name, Commit(epoch=0, puts={own[0][0]: own[1][2] if to == "another key" else others[0][2]}))
    with pytest.raises(StoreError, match=r"'alex' is damaged.*moved"):
        open_memory(encryption_key=KEY).user("alex").conversation("alex").entries()


@pytest.mark.parametrize("commits", [1, 4, 9, 20, 1000])
def test_a_copy_that_is_stopped_is_finished_by_the_next_and_loses_nothing(
    open_memory, fresh_url, fake, tmp_path, commits
):
    def stop():
        raise StoreError("stopped")

    source, target = fresh_url("sqlite"), fresh_url("postgres" if commits == 9 else "sqlite")
    with fill(open_memory(source), fake).memory as memory:
        memory.user("alexandra").export(tmp_path / "before.jsonl")
    stopping, made = Interrupted(target), itertools.count()
    stopping.when, stopping.before = lambda _: next(made) == commits, stop
    if commits < 1000:
        with pytest.raises(StoreError, match="stopped"):
            copy_encrypted(source, stopping, KEY.encode(), print)
        with pytest.raises(StoreError, match="partly filled"):
            open_memory(target, encryption_key=KEY).users()
    copy_encrypted(source, target, KEY.encode(), print)

    copy = open_memory(target, encryption_key=KEY)
    copy.user("alexandra").export(tmp_path / "after.jsonl")
    before, after = (sorted((tmp_path / f"{name}.jsonl").read_text().splitlines()) for name in ("before", "after"))
    assert (before, copy.check(), len(copy.namespace("tenant").user("sam").notes())) == (after, [], 1)
    assert [fact.text for fact in copy.user("alexandra").profile() if fact.kind == "health"] == [
        "I am allergic to cashews."
    ]
    for stranger, conversation in [("sam", "cashew-chat"), ("sam", "visitor"), (None, "visitor")]:
        with pytest.raises(AccessDenied):
            copy.user(stranger).conversation(conversation).entries()
    with pytest.raises(InvalidInput, match="in use already"):
        copy_encrypted(source, target, KEY.encode(), print)


def test_the_commands_make_a_key_encrypt_a_store_and_rotate_the_key(open_memory, tmp_path):
    def run(*arguments, **variables):
        command = [*BACKSTORY, "encryption", *map(str, arguments)]
        return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, check=True).stdout

    with open_memory() as memory:
        memory.user("alex").conversation("c").append("I keep bees")
    first, target = run("key").strip(), tmp_path / "encrypted.db"
    run("copy", target, "--store", tmp_path / "memory.db", BACKSTORY_NEW_ENCRYPTION_KEY=first)
    for _ in range(2):  # as after a kill that hid whether it had worked
        run("rotate", "--store", target, BACKSTORY_ENCRYPTION_KEY=first, BACKSTORY_NEW_ENCRYPTION_KEY=KEY)
    assert texts(open_memory(target, encryption_key=KEY).user("alex").conversation("c")) == ["I keep bees"]
    with pytest.raises(StoreError, match="not the encryption key"):
        open_memory(target, encryption_key=first).users()
