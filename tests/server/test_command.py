"""`backstory serve` and `backstory keys`, as processes."""

import json
import signal
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import openai
import pytest
from apps import App, eventually, text_delta, texts
from serve_process import BACKSTORY, environment, serve

from backstory import Memory
from backstory.testing import Reply

KEYWORDS = ("--embedder", "off")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "memory.db"


def backstory(store, *words):
    env = environment(BACKSTORY_STORE=str(store))
    return subprocess.run([*BACKSTORY, *words], capture_output=True, text=True, env=env, timeout=60)


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


def test_keys_from_the_command_line_govern_a_running_server(store, memory, route, fake):
    secret = backstory(store, "keys", "create", "--user", "alex", "--namespace", "shop").stdout.strip()
    [listed] = json.loads(backstory(store, "keys", "list", "--json").stdout)
    assert (listed["user"], listed["namespace"]) == ("alex", "shop")
    with serve(store, route.upstream, *KEYWORDS, stderr=subprocess.STDOUT, BACKSTORY_UPSTREAM_KEY="sk-held") as server:
        route.urls[memory], route.options["api_key"] = server.url, secret
        app = App(memory, route, "chat", user=None)
        app.say("my private words")
        fake.script(Reply(drop=True))
        with pytest.raises(openai.InternalServerError):
            app.say("more private words")
        assert backstory(store, "keys", "revoke", listed["id"]).returncode == 0
        with pytest.raises(openai.AuthenticationError):
            app.say("again")
        server.terminate()
        printed = server.stdout.read()
    assert fake.requests[0].headers["authorization"] == "Bearer sk-held"
    assert texts(memory.namespace("shop").user("alex").conversation("c")) == ["my private words", "reply 1"]
    assert "upstream failed" in printed
    assert not [word for word in ("private", "sk-held", secret) if word in printed]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("keys create", "--user ID or --app NAME"),
        ("keys revoke 0", "No key has that id"),
        ("serve --upstream x", "URL"),
    ],
)
def test_a_mistake_gets_one_line(store, words, cause):
    done = backstory(store, *words.split())
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_an_address_beyond_loopback_needs_a_live_key(store, keys):
    def refused(*options):
        return "needs keys" in backstory(store, "serve", "--host", "0.0.0.0", "--port", "0", *options).stderr

    assert refused()
    keys.create(name="shop")
    assert refused("--keyless")
    keys.revoke(keys.all()[0].id)
    assert refused()


@pytest.mark.parametrize(("how", "in_time"), [(signal.SIGTERM, True), (signal.SIGINT, True), (signal.SIGTERM, False)])
def test_shutdown_lets_a_stream_finish_or_keeps_what_came(store, memory, route, fake, how, in_time):
    fake.script(Reply("one two three", hold=(release := threading.Event())))
    with serve(store, route.upstream, *KEYWORDS, "--grace", "60" if in_time else "0") as server:
        route.urls[memory] = server.url
        app = App(memory, route, "chat")
        with app.stream("count") as events:
            first = next(filter(None, map(text_delta, events)))
            server.send_signal(how)
            eventually(lambda: is_closed(server.url))
            if in_time:
                release.set()
                assert first + "".join(map(text_delta, events)) == "one two three"
            assert server.wait(60) == 0
    assert texts(app.chat) == ["count", "one two three" if in_time else first]
    assert app.chat.entries()[1].interrupted is not in_time


def test_two_processes_on_one_postgresql_share_conversations_and_keys(fresh_url, route):
    store = fresh_url("postgres")
    with (
        Memory(store, embedder=None) as memory,
        serve(store, route.upstream, *KEYWORDS) as first,
        serve(store, route.upstream, *KEYWORDS) as second,
    ):
        app = App(memory, route, "chat", key=backstory(store, "keys", "create", "--app", "shop").stdout.strip())
        said = ["My locker code is 4471", "two", "three", "four"]
        for text, server in zip(said, [first, second] * 2, strict=True):
            route.urls[memory] = server.url
            app.say(text)
        assert [message["content"] for message in app.turns[-1].messages[::2]] == texts(app.chat)[::2] == said
        headers, question = {"Backstory-Key": app.scope["key"]}, {"query": "locker"}

        def found(server):
            return route.http.post(f"{server.url}/api/search?user=alex", json=question, headers=headers).json()

        hit = found(second)[0]
        route.http.delete(f"{first.url}/api/memories/{hit['id']}?user=alex", headers=headers).raise_for_status()
        app.say("five")
        assert "4471" in hit["text"]
        assert "4471" not in app.prompt + str(found(second))
        metrics = route.http.get(f"{second.url}/metrics", headers=headers).text
        assert 'backstory_events_total{kind="saved"} 3.0' in metrics
