"""What only the proxy does. The wrapper's scenarios in tests/core run through it too."""

import json
import socket
import threading
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest
from apps import App, eventually, text_delta, texts, user
from proxied import serving

from backstory import InvalidInput, StoreError
from backstory.engine import binding_of
from backstory.server.app import Server
from backstory.server.reading import BODY_BYTES
from backstory.server.upstream import Upstream
from backstory.testing import Call, Reply

CHAT = "/v1/chat/completions"
HELLO = {"model": "fake", "messages": [user("hello")]}
SCOPE = {"Backstory-User": "alex", "Backstory-Conversation": "c"}
STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)


def send_raw(url, request):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(4096)


def fail_commits(memory, monkeypatch):
    def full(*_):
        raise StoreError("The disk under /secret/path is full.")

    monkeypatch.setattr(binding_of(memory).engine.store, "commit", full)


def test_unknown_fields_and_headers_cross_in_both_directions(app, fake):
    fake.script(Reply("hi", headers={"x-request-id": "r1", "access-control-allow-origin": "*", "set-cookie": "a=b"}))
    headers = {"x-vendor": "yes", "cookie": "of=localhost"}
    stream = app.create("hello", stream=True, extra_body={"new": {"a": 1}}, extra_headers=headers)
    assert "".join(map(text_delta, stream)) == "hi"
    assert stream.response.headers["x-request-id"] == "r1"
    assert not {"access-control-allow-origin", "set-cookie"} & set(stream.response.headers)
    app.say("again")
    first, second = fake.requests
    assert (first.body["new"], first.headers["x-vendor"]) == ({"a": 1}, "yes")
    assert "fake-key" in first.headers.get("x-api-key", "") + first.headers.get("authorization", "")
    assert not [name for name in [*first.headers, *second.headers] if name.startswith(("backstory", "cookie"))]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_providers_error_passes_through_and_stores_nothing(app, fake, streamed):
    fake.script(Reply(status=429, error="Slow down", headers={"retry-after": "7"}))
    with pytest.raises(STATUS_ERRORS, match="Slow down") as raised:
        app.create("hello", stream=streamed)
    assert (raised.value.status_code, raised.value.response.headers["retry-after"]) == (429, "7")
    assert texts(app.chat) == []


def test_other_paths_and_calls_without_a_scope_pass_through(http, fake, memory):
    assert http.get("/v1/models", headers=SCOPE).json()["data"][0]["id"] == "fake"
    assert http.delete("/v1/files/a%2Fb").status_code == 404
    assert http.post(CHAT, json=HELLO | {"stream": True}).text.endswith("data: [DONE]\n\n")
    assert [request.path for request in fake.requests] == ["/v1/models", "/v1/files/a%2Fb", CHAT]
    assert fake.requests[-1].body == HELLO | {"stream": True}
    assert memory.users() == []


def test_the_servers_user_serves_a_chat_ui_that_sends_no_headers(memory, route, fake):
    url = route.serve(memory, user="me")
    for text in ("My locker code is 4471", "What is my locker code?"):
        route.http.post(url + CHAT, json={"model": "fake", "messages": [user(text)]}).raise_for_status()
    assert "4471" in json.dumps(fake.requests[1].body)
    assert memory.users() == ["me"]


def test_headers_for_save_after_speaker_and_namespace(app):
    app.but(speaker="José María").say("one")
    app.say("two")
    app.but(save=False).say("off the record")
    app.but(after=2).say("changed")
    app.but(namespace="other").say("elsewhere")
    assert texts(app.chat)[::2] == ["one", "changed"]
    assert app.chat.entries()[0].speaker == "José María"
    assert texts(app.memory.namespace("other").user("alex").conversation("c"))[0] == "elsewhere"


def test_a_plain_header_is_taken_as_it_stands(http, memory):
    for name in ("%61lex", "Zoë"):
        http.post(CHAT, json=HELLO, headers={"Backstory-User": name.encode()}).raise_for_status()
    assert memory.users() == ["%61lex", "Zoë"]


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ([("Backstory-Usr", "alex")], "no header Backstory-Usr"),
        ([("Backstory-User", "alex"), ("Backstory-User-Encoded", "sam")], "twice"),
        ([("Backstory-User", "")], "must not be empty"),
        ([("Backstory-User", b"\xff")], "not UTF-8"),
        ([("Backstory-Save", "perhaps")], "save"),
        ([("Backstory-Conversation", "c"), ("Backstory-After", "-1")], "after"),
    ],
)
def test_a_bad_header_is_refused_by_name(http, fake, headers, cause):
    response = http.post(CHAT, json=HELLO, headers=headers)
    assert (response.status_code, fake.requests) == (400, [])
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages", "/api/entries?conversation=c"])
def test_a_bad_body_gets_a_400(http, fake, path):
    nested = [b'{"messages":[],"x":' + b"[" * depth + b"]" * depth + b"}" for depth in (101, 100_000)]
    for body in [
        b"",
        b"[]",
        b"{",
        b'{"a":"\xff"}',
        b'{"messages":["\\ud83d"]}',
        b'{"messages":[1],"input":[1]}',
        *nested,
    ]:
        response = http.post(path, content=body, headers=SCOPE | {"content-type": "application/json"})
        assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_input")
    assert fake.requests == []


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_passes_the_limit(url, http):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {BODY_BYTES + 1}\r\n\r\n"
    assert send_raw(url, head.encode()).startswith(b"HTTP/1.1 413")
    assert http.post("/api/notes", content=(b" " * 2**20 for _ in range(33))).status_code == 413


@pytest.mark.parametrize("path", ["/v1/../admin", "/v1/%2e%2e/admin", "/v1/a%2f..%2f..%2fadmin", "/v1/..%5cadmin"])
def test_a_path_cannot_leave_the_upstreams_base(url, fake, path):
    assert send_raw(url, f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()).startswith(b"HTTP/1.1 400")
    assert fake.requests == []


def test_a_redirect_is_neither_followed_nor_passed_on(http, fake, route):
    fake.script(Reply(status=307, headers={"location": f"{route.upstream}/elsewhere"}))
    assert http.post(CHAT, json=HELLO, headers=SCOPE).status_code == 502
    assert len(fake.requests) == 1


def test_our_errors_have_the_providers_shape(app):
    app.say("mine")
    with pytest.raises((openai.PermissionDeniedError, anthropic.PermissionDeniedError)) as raised:
        app.but(user="sam").say("let me in")
    body = raised.value.response.json()
    assert (body["error"]["type"], body["error"]["code"]) == ("permission_error", "access_denied")
    assert body.get("type") == ("error" if app.format == "anthropic" else None)


def test_a_failed_save_carries_the_answer_and_is_not_paid_for_again(app, route, fake, monkeypatch):
    route.options["max_retries"] = 2
    fail_commits(app.memory, monkeypatch)
    with pytest.raises(STATUS_ERRORS, match="not saved") as raised:
        app.say("hello")
    assert (raised.value.status_code, len(fake.requests)) == (424, 1)
    assert "reply 1" in json.dumps(raised.value.response.json()["error"]["reply"])
    assert "/secret/path" not in raised.value.response.text


def test_a_failed_save_ends_a_stream_with_an_error(app, monkeypatch):
    fail_commits(app.memory, monkeypatch)
    with pytest.raises((openai.APIError, anthropic.APIError), match="not saved"):
        app.say_streamed("hello")


def test_a_turn_that_was_overtaken_by_an_erasure_is_not_retried(app, route, fake):
    route.options["max_retries"] = 2
    app.say("a secret")
    secret = app.chat.entries()[0].id
    fake.respond = lambda request: app.memory.user("alex").forget(secret) and "echo"
    with pytest.raises(STATUS_ERRORS) as raised:
        app.say("repeat it")
    assert (raised.value.response.json()["error"]["code"], len(fake.requests)) == ("conflict", 2)


def test_a_store_outage_stops_history_but_not_a_turn_with_only_a_user(app, fake, http, monkeypatch):
    def down(*_, **__):
        raise StoreError("down")

    app.say("before")
    monkeypatch.setattr(binding_of(app.memory).engine.store, "read", down)
    with pytest.raises(STATUS_ERRORS) as raised:
        app.say("hello")
    assert (raised.value.status_code, len(fake.requests), http.get("/health").status_code) == (503, 1, 503)
    assert app.but(conversation=None).say("hello")


def test_an_upstream_that_hangs_up_gives_a_502_and_logs_no_secret(app, fake, caplog):
    fake.script(Reply(drop=True))
    with pytest.raises(STATUS_ERRORS) as raised:
        app.say("my private words")
    assert raised.value.status_code == 502
    assert "upstream failed" in caplog.text
    assert "private" not in caplog.text
    assert "fake-key" not in caplog.text


def test_an_upstream_that_breaks_off_is_told_in_the_stream(app, fake):
    fake.script(Reply("one two three", cut_after=1, drop=True))
    with pytest.raises((openai.APIError, anthropic.APIError), match="upstream failed"):
        app.say_streamed("count")


@pytest.mark.parametrize("scope", [{}, {"user": None, "conversation": None}])
def test_leaving_a_stream_cancels_the_upstream_call(app, fake, scope):
    fake.script(Reply("one two three", hold=threading.Event()))
    with app.but(**scope).stream("count") as events:
        next(filter(None, map(text_delta, events)))
    eventually(lambda: fake.requests[0].disconnected)


def test_leaving_before_the_answer_cancels_the_upstream_call(url, fake, memory):
    fake.script(Reply("late", wait=threading.Event()))
    body = json.dumps(HELLO)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nBackstory-User: alex\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        connection.sendall((head + body).encode())
        eventually(lambda: fake.requests)
    eventually(lambda: fake.requests[0].disconnected)
    assert memory.users() == []


def test_anthropics_tool_runner_falls_back_from_threads(memory, route, fake):
    @anthropic.beta_tool
    def weather() -> str:
        """Tell the weather."""
        return "sunny"

    app = App(memory, route, "anthropic")
    fake.script(Reply(calls=[Call("weather")]), "It is sunny.")
    messages = route.client(memory, "anthropic", app.scope).beta.messages
    messages.tool_runner(model="fake", max_tokens=100, tools=[weather], messages=[user("Rain?")]).until_done()
    assert texts(app.chat) == ["Rain?", "", "", "It is sunny."]
    assert not any("thread" in request.body for request in fake.requests)


def test_each_format_can_have_its_own_upstream_and_key(memory, route, fake):
    first, second = Upstream(f"{route.upstream}/one/v1/", "key-1"), Upstream(f"{route.upstream}/two/v1", "key-2")
    with serving(Server(memory, first, anthropic_upstream=second)) as route.urls[memory]:
        for format in ("chat", "anthropic"):
            App(memory, route, format).say("hello")
    seen = [(r.path, r.headers.get("authorization"), r.headers.get("x-api-key")) for r in fake.requests]
    assert seen == [("/one/v1/chat/completions", "Bearer key-1", None), ("/two/v1/messages", None, "key-2")]


def test_without_an_upstream_the_proxy_says_what_to_do(memory):
    with serving(Server(memory)) as url:
        assert "--upstream" in httpx2.post(url + CHAT, json=HELLO).json()["error"]["message"]


@pytest.mark.parametrize("url", ["", "localhost:1", "ftp://localhost", "http://u:p@localhost", "http://localhost?k=1"])
def test_a_bad_upstream_is_refused(url):
    with pytest.raises(InvalidInput, match="base URL"):
        Upstream(url)
