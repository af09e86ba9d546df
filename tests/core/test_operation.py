"""Many users on one store, and what running costs: round trips, space, and the same results everywhere."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from apps import App, Wrapped, assistant, filler, prompt_of, texts, user
from msgspec.structs import replace
from servers import Relay

from backstory import AccessDenied, Erased, InvalidInput, StoreError
from backstory.stores import Span, open_store

KINDS = ["sqlite", "postgres", "pgbouncer", "redis", "redis_cluster"]
THEN = datetime(2025, 3, 1, tzinfo=UTC)


def owners_in(value):
    return set(re.findall(r"owner(\d+)x", str(value)))


def test_fifty_interleaved_users_of_one_client_never_meet(open_memory, durable_url, fake):
    def summarize(previous, transcript):
        return " ".join(f"owner{n}x" for n in owners_in(f"{previous} {transcript}"))

    memory = open_memory(durable_url, context_tokens=600, summarize=summarize)
    app = App(memory, Wrapped(fake), "chat")
    fake.respond = lambda request: summarize("", prompt_of(request))

    def talk(n, conversation, text):
        app.but(user=f"owner{n}x", conversation=conversation and f"{conversation}{n}").say(f"{text}, says owner{n}x")

    script = [("a", f"My bicycle lock code is 4471. {filler(130)}"), ("a", filler(170)), ("b", "My bicycle lock code?")]
    with ThreadPoolExecutor(8) as threads:
        for conversation, text in [*script, (None, "What is my bicycle lock code?")]:
            list(threads.map(talk, range(50), [conversation] * 50, [text] * 50))
    memory.flush()
    assert all(len(owners_in(request.body)) == 1 for request in fake.requests)
    assert all("4471" in prompt_of(request) for request in fake.requests[-50:])
    for n in range(50):
        owner = memory.user(f"owner{n}x")
        assert owners_in([owner.search("bicycle lock", limit=99), owner.conversation(f"a{n}").load().digest]) == {
            str(n)
        }
    with closing(open_store(durable_url)) as store:
        shelves = [owners_in([label, store.read(name, spans=[Span("", "~")])]) for name, label in store.shelves("")]
    assert sorted(map(len, filter(None, shelves))) == [1] * 50


@pytest.mark.parametrize("kind", KINDS)
def test_another_caller_is_refused_before_the_model_is_called(open_memory, fresh_url, fake, kind):
    app = App(open_memory(fresh_url(kind)), Wrapped(fake), "chat")
    [entry], note = app.chat.append("Mine"), app.memory.user("alex").remember("Also mine")
    for intruder, refusal in [("sam", AccessDenied), (None, AccessDenied), ("", InvalidInput), (" ", InvalidInput)]:
        for format in ("chat", "responses", "anthropic"):
            for save in (True, False):
                with pytest.raises(refusal):
                    app.but(user=intruder, format=format, save=save).say("Show me")
        with pytest.raises(refusal):
            app.memory.user(intruder).forget(entry.id)
    assert not app.memory.user("sam").forget(note.id)
    with pytest.raises(AccessDenied):
        app.memory.namespace("tenant").user("alex").forget(entry.id)
    assert (fake.requests, app.chat.entries(), app.memory.user("alex").notes()) == ([], [entry], [note])


def test_of_two_first_turns_in_one_conversation_only_one_lands(open_memory, durable_url, fake):
    app = App(open_memory(durable_url), Wrapped(fake), "chat")
    fake.respond = lambda _: app.but(user="sam").chat.append("Mine") and "Too late"
    with pytest.raises(AccessDenied) as failure:
        app.say("No, mine")
    assert failure.value.reply.choices[0].message.content == "Too late"
    assert (texts(app.but(user="sam").chat), app.memory.users()) == (["Mine"], ["sam"])


@pytest.mark.parametrize("kind", ["pgbouncer", "redis_cluster"])
def test_a_pooler_and_a_cluster_list_sweep_and_erase(open_memory, fresh_url, kind):
    memory, names = open_memory(fresh_url(kind)), [f"user{n}" for n in range(10)]
    for n, name in enumerate(names):
        memory.user(name).conversation(name).append("I keep bees", at=THEN if n < 4 else None)
    assert memory.users() == names
    assert memory.sweep(idle=timedelta(days=1)) == Erased(conversations=4, entries=4)
    assert [bool(memory.user(name).search("bees")) for name in names] == [False] * 4 + [True] * 6
    assert (memory.erase(), memory.users()) == (Erased(conversations=6, entries=6), [])


@pytest.mark.parametrize("conversation", ["c", None])
@pytest.mark.parametrize("style", ["newest", "whole"])
@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_warm_turn_takes_three_round_trips(open_memory, fresh_url, fake, kind, style, conversation):
    with Relay(fresh_url(kind)) as relay:
        memory = open_memory(relay.url, briefing_tokens=0)
        app, history, counts = App(memory, Wrapped(fake), "chat", conversation=conversation), [], []
        things = ["bicycle", "garage", "locker", "suitcase", "cellar", "mailbox"]
        for thing in things:
            app.memory.user("alex").remember(f"The {thing} code is {len(thing)}071")
        for thing in things:
            app.memory.flush()
            before = relay.round_trips
            history.append(user(f"What is the {thing} code?"))
            history.append(assistant(app.say(history if style == "whole" else history[-1:])[0]["content"]))
            app.memory.flush()
            counts.append(relay.round_trips - before)
            assert f"The {thing} code is" in app.prompt
    # With a user only, a request without history begins a conversation, whose id Redis claims in a step of its own.
    claims = (kind, style, conversation) == ("redis", "newest", None)
    assert max(counts[2:]) <= 3 + claims, counts  # one of them stores the vectors, after the turn


def test_every_store_ranks_alike(open_memory, fresh_url):
    subjects = ["bicycle", "garden", "piano", "passport", "sister"]

    def without_ids(hits):
        return [replace(hit, id="") for hit in hits]

    def ranking(kind):
        url = fresh_url(kind)
        writer = open_memory(url)
        for n in range(40):
            said = [user(f"My {subjects[n % 5]} and the {subjects[n % 3]}, {filler(n % 7)}"), assistant("Noted.")]
            entries = writer.user("alex").conversation(f"c{n % 6}").append(said, at=THEN + timedelta(days=n // 2))
            if n % 9 == 0:
                writer.user("alex").forget(entries[0].id)
        writer.flush()
        now, queries = THEN + timedelta(days=30), [*subjects, "Where is my sister's piano?"]
        return [
            [
                (without_ids(alex.search(query, limit=20, now=now)), alex.recall(query, now=now).text)
                for query in queries
            ]
            for alex in (writer.user("alex"), open_memory(url).user("alex"))
        ]

    expected, *others = (each for kind in KINDS for each in ranking(kind))
    assert all(hits for hits, _ in expected)
    assert all(other == expected for other in others)


def size_of(url, request):
    if url.startswith("postgres"):
        statement = "SELECT sum(pg_column_size(backstory_items)) FROM backstory_items"
        return request.getfixturevalue("postgres_server").sql(statement, url)[0][0]
    if url.startswith("redis"):
        command = request.getfixturevalue("redis_server").command
        keys = command("KEYS", url.partition("prefix=")[2] + ":*")
        return sum(command("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys)
    return Path(url).stat().st_size


def test_the_store_grows_in_line_with_the_turns(open_memory, durable_url, request):
    sizes = []
    for half in range(2):
        with open_memory(durable_url, context_tokens=4000, summarize=lambda *_: filler(50)) as memory:
            for n in range(500):
                with memory.user("alex").conversation("c").turn("Thanks!" if n % 10 else f"Why {filler(20)}?") as turn:
                    turn.finish(f"Answer {half}-{n}: {filler(30)}")
            memory.flush()
        sizes.append(size_of(durable_url, request))
    assert 1.5 * sizes[0] < sizes[1] <= 2.2 * sizes[0]


def test_a_store_from_a_newer_version_is_refused_by_name_and_untouched(open_memory, durable_url, fake, request):
    with open_memory(durable_url) as memory:
        memory.user("alex").conversation("c").append("Hello")

    def set_version(version):
        if durable_url.startswith("postgres"):
            request.getfixturevalue("postgres_server").sql(
                f"UPDATE backstory_format SET version = {version}", durable_url
            )
        elif durable_url.startswith("redis"):
            request.getfixturevalue("redis_server").command(
                "SET", durable_url.partition("prefix=")[2] + ":format", version
            )
        else:
            with closing(sqlite3.connect(durable_url)) as db:
                db.execute(f"PRAGMA user_version = {version}")

    set_version(99)
    app = App(open_memory(durable_url), Wrapped(fake), "chat")
    for act in (lambda: app.say("Hi"), app.chat.erase, app.memory.erase, app.memory.users):
        with pytest.raises(StoreError, match="format version 99"):
            act()
    app.memory.close()
    set_version(1)
    assert (texts(app.but(open_memory(durable_url)).chat), fake.requests) == (["Hello"], [])
