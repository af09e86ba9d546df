"""A full disk, a lost connection, a held lock and a killed process, as an application meets them."""

import asyncio
import resource
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager

import pytest
from apps import App, Wrapped, WrappedAsync, texts, user
from servers import Relay

from backstory import Degraded, StoreError
from backstory.stores import remote
from backstory.testing import Reply

ANSWER = "A paid-for answer"
NO_SPACE = """
    CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
    CREATE TRIGGER no_space BEFORE INSERT ON backstory_items FOR EACH ROW EXECUTE FUNCTION no_space()"""


@contextmanager
def full_disk(url, request):
    with ExitStack() as undo:
        if url.startswith("postgres"):
            server = request.getfixturevalue("postgres_server")
            server.sql(NO_SPACE, url)
            undo.callback(server.sql, "DROP FUNCTION no_space CASCADE", url)
        elif url.startswith("redis"):
            server = request.getfixturevalue("redis_server")
            server.command("CONFIG", "SET", "maxmemory", 1)
            undo.callback(server.command, "CONFIG", "SET", "maxmemory", 0)
        else:
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
            undo.callback(resource.setrlimit, resource.RLIMIT_FSIZE, usual)
        yield


@pytest.fixture
def filling(fake, request, monkeypatch):
    """Within `with filling(url)`, the disk is full from the moment that the model answers."""
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.05)

    @contextmanager
    def filling(url):
        with ExitStack() as stack:
            fake.respond = lambda _: stack.enter_context(full_disk(url, request)) or ANSWER
            yield
        fake.respond = None

    return filling


@pytest.fixture(params=[Wrapped, WrappedAsync], ids=["sync", "async"])
def sdk(request, fake):
    with closing(request.param(fake)) as route:
        yield route


def text_in(answer, format):
    if format == "chat":
        return answer.choices[0].message.content
    return answer.output_text if format == "responses" else answer.content[0].text


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_a_failed_save_carries_the_sdks_answer(open_memory, tmp_path, sdk, format, filling, streamed):
    sdk.clients = {name: client.with_options(max_retries=2) for name, client in sdk.clients.items()}
    app = App(open_memory(), sdk, format)
    usual = type(app.create("first"))
    with filling(str(tmp_path / "memory.db")), pytest.raises(StoreError) as failure:
        (app.say_streamed if streamed else app.say)("second")
    assert type(failure.value.reply) is usual
    assert text_in(failure.value.reply, format) == ANSWER
    assert len(app.fake.requests) == 2
    assert texts(app.but(open_memory()).chat) == ["first", "reply 1"]


def test_a_full_store_loses_nothing_and_works_again_when_there_is_room(open_memory, durable_url, fake, filling):
    app = App(open_memory(durable_url), Wrapped(fake), "chat")
    app.say("first")
    with filling(durable_url), pytest.raises(StoreError) as failure:
        app.say("second")
    assert text_in(failure.value.reply, "chat") == ANSWER
    app.say("third")
    assert texts(app.but(open_memory(durable_url)).chat) == ["first", "reply 1", "third", "reply 2"]


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_with_user_only_a_full_store_fails_open(open_memory, durable_url, fake, events, filling, streamed):
    app = App(open_memory(durable_url), Wrapped(fake), "chat", conversation=None)
    app.say("first")
    with filling(durable_url):
        assert (app.say_streamed("second") if streamed else app.say("second")[0]["content"]) == ANSWER
    assert [event.part for event in events if isinstance(event, Degraded)].count("saving") == 1
    assert len(app.memory.user("alex").conversations()) == 1


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_an_unreachable_store_stops_history_but_not_recall(open_memory, fresh_url, fake, monkeypatch, kind):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.05)
    with Relay(fresh_url(kind)) as relay:
        app = App(open_memory(relay.url), Wrapped(fake), "chat")
        app.say("first")
    with pytest.raises(StoreError):
        app.say("second")
    assert len(fake.requests) == 1
    assert app.but(conversation=None).say("third")[0]["content"] == "reply 2"
    assert app.memory.user("alex").recall("What came first?").status == "failed"


@pytest.mark.parametrize("fault", ["during the model call", "as the commit is answered"])
@pytest.mark.parametrize("kind", ["postgres", "pgbouncer", "redis"])
def test_a_lost_connection_saves_the_turn_once(open_memory, fresh_url, fake, events, kind, fault):
    def respond(_):
        if fault == "during the model call":
            relay.drop_connections()
        else:
            relay.lose_next_answer = True
        return ANSWER

    with Relay(fresh_url(kind)) as relay:
        app = App(open_memory(relay.url, recall=False), Wrapped(fake), "chat")
        fake.respond = respond
        app.say("first")
        app.say("second")
        assert texts(app.chat) == ["first", ANSWER, "second", ANSWER]
        assert [[entry.seq for entry in event.entries] for event in events] == [[1, 2], [3, 4]]
        relay.lose_next_answer = True
        app.memory.user("alex").remember("Once")
        assert len(app.memory.user("alex").notes()) == 1


def test_a_held_write_lock_blocks_neither_the_event_loop_nor_many_threads(open_memory, tmp_path, fake):
    memory, client = open_memory(), fake.async_openai()
    memory.user("alex").remember("The file exists")
    fake.respond = lambda _: Reply("Done", wait=0.2)
    hold = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN IMMEDIATE'); print(); input()"

    async def take_turns(holder):
        clients = (memory.wrap(client, user=f"user{n}", conversation=f"c{n}") for n in range(200))
        turns = asyncio.gather(*(each.chat.completions.create(model="m", messages=[user("Hi")]) for each in clients))
        threads = []
        # Only the loop can let go of the lock, so a turn that blocked the loop would never end.
        for _ in range(200):
            await asyncio.sleep(0.01)
            threads.append(threading.active_count())
        assert not turns.done()
        holder.communicate(b"\n")
        await turns
        return max(threads)

    command = [sys.executable, "-uc", hold, tmp_path / "memory.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        before = threading.active_count()
        assert asyncio.run(take_turns(holder)) <= before + 30
    assert all(texts(memory.user(f"user{n}").conversation(f"c{n}")) == ["Hi", "Done"] for n in range(200))


TOOL_LOOP = """
import json, sys
from backstory import Memory

chat = Memory(sys.argv[1], embedder=None).user("alex").conversation("c")
messages = "Do four things"
for step in "1234":
    with chat.turn(messages) as turn:
        if step == "3" and sys.argv[2] == "model":
            input("ready\\n")
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "work", "arguments": "{}"}}
        turn.finish({"role": "assistant", "content": None, "tool_calls": [call]})
    if step == "2" and sys.argv[2] == "tool":
        input("ready\\n")
    messages = {"role": "tool", "tool_call_id": call["id"], "content": f"result {step}"}
"""


@pytest.mark.parametrize("waiting_for", ["model", "tool"])
def test_a_process_killed_in_a_tool_loop_leaves_its_finished_steps(open_memory, durable_url, fake, waiting_for):
    command = [sys.executable, "-c", TOOL_LOOP, durable_url, waiting_for]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
    assert process.returncode == -signal.SIGKILL
    app = App(open_memory(durable_url), Wrapped(fake), "chat")
    assert texts(app.chat) == ["Do four things", "", "result 1", ""]
    for format in ("chat", "responses", "anthropic"):
        app.but(format=format).say("Where were we?")
        assert "result 1" in app.prompt
    assert fake.refusals == []
