"""Damage is loud, stays one user's, and can be checked for, salvaged and erased. A restore is noticed."""

import random
import sqlite3
from contextlib import closing, suppress

import pytest
from apps import App, Wrapped, assistant, filler, user
from traces import stored_bytes

from backstory import InvalidInput, Memory, StoreError
from backstory.engine import binding_of
from backstory.stores import Commit, Span, open_store

ALL = Span("", "~")


def fill(memory, conversations=2, exchanges=3):
    alex = memory.user("alex")
    for name in (f"chat-{number}" for number in range(conversations)):
        said = [m for n in range(exchanges) for m in (user(f"{name} lock {n} {filler(9)}"), assistant("Yes"))]
        alex.conversation(name).append(said)
    chat = alex.conversation("chat-0")
    chat.compact(chat.load(), "They have locks.", "mine")
    alex.remember("Keeps bees")
    memory.user("sam").conversation("sams").append("My bicycle lock code is 1234")
    return alex


def harm(url, person, kind, position, how):
    """Change one row of the user's first conversation behind Backstory's back."""
    scope = binding_of(person.conversation("chat-0")).scope
    with closing(open_store(url)) as store:
        snapshot = store.read(name := scope.log.shelf.name, spans=[Span(f"{kind}/", f"{kind}/~")])
        key, _, body = [row for row in snapshot.spans[0] if scope.log.key in row[0] or kind == "note"][position]
        change = {"deletes": [Span(key, key + "!")]} if how == "missing" else {"puts": {key: body[:-9] + bytes(9)}}
        store.commit(name, Commit(epoch=snapshot.epoch, **change))


ROWS = [("log", 0), ("log", 3), ("log", -1), ("head", 0), ("digest", 0), ("note", 0)]


@pytest.mark.parametrize("how", ["missing", "garbled"])
@pytest.mark.parametrize(("kind", "position"), ROWS)
def test_damage_is_loud_and_can_be_salvaged_and_erased(open_memory, durable_url, tmp_path, kind, position, how):
    harm(durable_url, fill(open_memory(durable_url, recall=False)), kind, position, how)
    memory, path = open_memory(durable_url, embedder=None), tmp_path / "export.jsonl"
    alex = memory.user("alex")
    chat = alex.conversation("chat-0")
    with pytest.raises(StoreError, match="note" if kind == "note" else "'chat-0' is damaged"):
        {"note": alex.notes, "digest": chat.load}.get(kind, chat.entries)()
    for act in [lambda: alex.export(path)] + [lambda: alex.search("lock"), lambda: alex.mentions("lock")] * (
        kind == "log"
    ):
        with pytest.raises(StoreError):
            act()
    assert (path.exists(), {problem[:11] for problem in memory.check()}) == (False, {"User 'alex'"})

    salvaged = alex.export(path, salvage=True)
    assert (salvaged.entries, salvaged.notes, bool(salvaged.damaged)) == (12 - (kind == "log"), kind != "note", True)
    assert open_memory("memory://", recall=False).user("alex").import_(path).entries == salvaged.entries
    if kind != "note":
        chat.erase()
        assert len(alex.export(path).damaged) + len(chat.entries()) == 0
    alex.erase()
    assert (memory.check(), b"chat-0 lock" in stored_bytes(durable_url)) == ([], False)


def test_a_conversation_that_is_lost_from_the_list_is_missed(open_memory, durable_url):
    harm(durable_url, alex := fill(open_memory(durable_url, recall=False)), "recent", 0, "missing")
    with pytest.raises(StoreError, match="'chat-0' is damaged"):
        alex.conversations()


@pytest.mark.parametrize("key", [None, "a key that only the tests know"])
def test_with_the_end_of_any_page_zeroed_a_read_is_whole_or_an_error(tmp_path, key, monkeypatch):
    def seen(memory):
        alex = memory.user("alex")
        chats = (alex.conversation(f"chat-{number}") for number in range(12))
        exported = lambda: alex.export(tmp_path / "export.jsonl") and (tmp_path / "export.jsonl").read_bytes()  # noqa: E731
        return [exported, alex.notes, alex.conversations, memory.users, *(chat.entries for chat in chats)]

    monkeypatch.setattr("hashlib.scrypt", lambda *_, **__: bytes(32))  # it would take most of the test's time
    monkeypatch.setattr("os.urandom", random.Random(1).randbytes)  # the key decides which rows share a page
    with Memory(path := tmp_path / "memory.db", recall=False, encryption_key=key) as memory:
        fill(memory, 12, 10)
        whole = [read() for read in seen(memory)]
    sound, errors = path.read_bytes(), 0
    for end in range(4096, len(sound) + 1, 4096):
        (damaged := tmp_path / f"{end}.db").write_bytes(sound[: end - 512] + bytes(512) + sound[end:])
        with Memory(damaged, recall=False, encryption_key=key) as memory:
            for read, expected in zip(seen(memory), whole, strict=True):
                try:
                    assert read() == expected, end
                except StoreError:
                    errors += 1
            with suppress(StoreError):
                memory.check()
                memory.user("alex").export(tmp_path / "salvaged.jsonl", salvage=True)
    assert errors > 20


def test_one_users_damage_takes_nobody_elses_recall_and_every_skip_has_an_event(open_memory, tmp_path, events):
    harm(str(tmp_path / "memory.db"), fill(open_memory(recall=False)), "log", 0, "garbled")
    memory = open_memory(briefing_tokens=0)
    assert [memory.user("alex").recall("Which lock code?").status for _ in range(6)] == ["failed"] * 6
    assert sum(event.kind == "degraded" and (event.part, event.user) == ("recall", "alex") for event in events) == 6
    assert "1234" in memory.user("sam").recall("What is my bicycle lock code?").text


class Backup:
    """Takes a store back in time under the processes that are using it, with each server's own commands."""

    def __init__(self, url, request):
        self._url, self._kind = url, url.partition(":")[0].removesuffix("ql")
        if "://" not in url:
            with closing(sqlite3.connect(url)) as live, closing(sqlite3.connect(url + ".backup")) as copy:
                live.backup(copy)
            return
        self._server = request.getfixturevalue(f"{self._kind}_server")
        if self._kind == "postgres":
            for table in ("shelves", "items", "claims"):
                self._server.sql(f"CREATE TABLE kept_{table} AS TABLE backstory_{table}", url)
        else:
            self._dumps = {key: self._server.command("DUMP", key) for key in self._keys()}

    def restore(self):
        if "://" not in self._url:
            with closing(sqlite3.connect(self._url)) as live, closing(sqlite3.connect(self._url + ".backup")) as copy:
                copy.backup(live)
        elif self._kind == "postgres":
            for table in ("shelves", "items", "claims"):
                refill = f"INSERT INTO backstory_{table} OVERRIDING SYSTEM VALUE TABLE kept_{table}"
                self._server.sql(f"TRUNCATE backstory_{table}; {refill}", self._url)
        else:
            self._server.command("DEL", *self._keys())
            for key, dump in self._dumps.items():
                self._server.command("RESTORE", key, 0, dump)

    def _keys(self):
        return self._server.command("KEYS", self._url.partition("prefix=")[2] + ":*")


@pytest.mark.parametrize("writes", [0, 1, 8])
@pytest.mark.parametrize("conversation", ["c", None])
def test_a_restore_is_noticed_before_a_cache_is_used(open_memory, durable_url, request, fake, writes, conversation):
    app = App(open_memory(durable_url), Wrapped(fake), "chat", conversation=conversation)
    alex, other = app.memory.user("alex"), app.but(memory=open_memory(durable_url))
    other.say("Good morning")
    other.memory.flush()
    backup = Backup(durable_url, request)
    app.say("I am allergic to cashews.")
    app.memory.flush()
    [hit], [fact] = [hit for hit in alex.search("cashews") if "cashews" in hit.text], alex.profile()
    other.say("Anything else")
    other.memory.flush()
    backup.restore()
    for n in range(writes):
        other.say(f"I am allergic to penicillin, part {n}.")
        other.memory.flush()

    assert not any("cashews" in each.text for each in [*alex.search("cashews"), *alex.profile()])
    for each in (app, other):
        each.say("Am I allergic to anything?")
        assert "cashews" not in each.prompt
    assert not alex.forget(hit.id, fact.id)
    with pytest.raises(InvalidInput):
        alex.dismiss(fact.id)
    assert len(alex.mentions("penicillin")) == writes
