"""What one user, or a server's settings, can do to the others."""

import threading
import time
import zipfile

import pytest
from apps import App, Wrapped, filler, is_summary
from servers import Redis
from traces import Interrupted

from backstory import Memory, PartlyImported, StoreError
from backstory.stores import open_store
from backstory.testing import Reply


class Slow:
    """A store in which reading one user's log takes as long as the test says."""

    def __init__(self, url):
        self.store, self.slow, self.released = open_store(url), None, threading.Event()
        self.commit, self.owner, self.shelves = self.store.commit, self.store.owner, self.store.shelves
        self.scrub, self.close = self.store.scrub, self.store.close

    def read(self, shelf, *, keys=(), spans=(), since=None):
        if shelf == self.slow and any(span.stop == "log/~" for span in spans):
            self.released.wait()
        return self.store.read(shelf, keys=keys, spans=spans, since=since)


def test_a_user_whose_index_is_loading_takes_one_thread_and_trips_no_breaker(open_memory, tmp_path):
    with open_memory() as memory:
        memory.user("big").conversation("big").append("My boat is called Pixel")
        store = Slow(str(tmp_path / "memory.db"))
        [store.slow] = [name for name, label in store.shelves("") if label]
        memory.user("sam").conversation("sams").append("My bicycle lock code is 1234")
    memory = open_memory(store, recall_timeout=0.2, embedder=None, briefing_tokens=0)
    memory.user("sam").search("lock")
    try:
        for _ in range(10):
            memory.user("big").recall("What is my boat called?")
        assert "1234" in memory.user("sam").recall("What is my bicycle lock code?").text
    finally:
        store.released.set()


def test_summaries_that_fail_for_some_users_go_on_for_the_others(open_memory, fake):
    memory = open_memory(context_tokens=1500, recall=False)
    fake.respond = lambda r: (Reply(status=401) if "unpaid" in str(r.body) else "So far.") if is_summary(r) else "Ok."
    for name in ("unpaid-1", "unpaid-2", "unpaid-3", "sam"):
        app = App(memory, Wrapped(fake), "chat", user=name, conversation=name)
        for _ in range(14):
            app.say(f"{name} {filler(100)}")
            memory.flush()
    assert app.chat.load().digest.summary == "So far."


@pytest.mark.parametrize("erases", ["a speaker", "the user", "an entry"])
def test_other_writers_cannot_starve_an_erasure(open_memory, durable_url, erases):
    writer, store = open_memory(durable_url, recall=False), Interrupted(durable_url)
    chat, tries, stopped = writer.user("alex").conversation("busy"), [], threading.Event()
    [entry] = chat.append("My PIN is 4471", speaker="Bo")

    def keep_writing():
        while not stopped.is_set():
            chat.append("More", speaker="Cy")

    def dawdle():
        """Each try takes long enough for a writer that is not held off to get in."""
        tries.append(time.sleep(0.2))
        store.when = is_the_erasure

    def is_the_erasure(commit):
        return any(key.startswith("erasure/") for key in commit.puts)

    store.when, store.before = is_the_erasure, dawdle
    alex = open_memory(store, recall=False).user("alex")
    (writing := threading.Thread(target=keep_writing)).start()
    try:
        erased = (
            alex.forget(entry.id) if erases == "an entry" else alex.erase(speaker="Bo" if "speaker" in erases else None)
        )
    finally:
        stopped.set()
        writing.join()
    assert (bool(erased), len(tries) <= 3, alex.mentions("4471")) == (True, True, [])


def test_a_zip_of_endless_single_messages_is_refused(open_memory, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "chat.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("chat.jsonl", '{"role": "user", "content": "Hi"}\n' * 2_000_000)
    with pytest.raises(PartlyImported, match="limit of 200,000 messages"):
        open_memory(recall=False).user("alex").import_(path)


@pytest.mark.parametrize("name", ["redis-server", "valkey-server"])
def test_a_redis_that_would_lose_data_is_refused(name, request):
    def remember(url):
        with Memory(url, recall=False) as memory:
            return memory.user("alex").remember("Keeps bees")

    request.getfixturevalue(name.replace("-", "_"))  # skips if it is not installed
    with Redis(name=name) as server:
        server.command("CONFIG", "SET", "appendonly", "no")
        with pytest.raises(StoreError, match=r"appendonly yes.*may_lose_writes=true"):
            remember(url := server.fresh_url())
        assert server.command("DBSIZE") == 0
        assert remember(url + "&may_lose_writes=true")
        server.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        with pytest.raises(StoreError, match="allkeys-lru"):
            remember(url + "&may_lose_writes=true")


def test_postgres_tables_are_closed_to_other_roles_where_default_grants_are_open(
    open_memory, fresh_url, postgres_server
):
    url = fresh_url("postgres")
    role = f"anon_{url.rpartition('/')[2]}"
    postgres_server.sql(f"CREATE ROLE {role}; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role}, PUBLIC", url)
    open_memory(url, recall=False).user("alex").remember("Keeps bees")
    rights = f"has_table_privilege('{role}', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')"
    tables = f"SELECT {rights} FROM pg_class WHERE relname LIKE 'backstory%' AND relkind = 'r'"
    assert postgres_server.sql(tables, url) == [(False,)] * 4
