"""Gemini through Google's own SDK: sync, async, on Vertex and through the proxy."""

import asyncio
import base64
import gc
import json
import sys
from contextlib import ExitStack
from types import ModuleType

import httpx2
import pytest
from apps import FORMATS, App, Wrapped, filler, is_summary
from google import genai
from google.genai import errors, types
from proxied import headers_for, serving

from backstory import InvalidInput, context
from backstory.formats import FORMATS as WIRES
from backstory.integrations.tools import MemoryTools
from backstory.server.app import Server
from backstory.server.keys import Keys
from backstory.server.upstream import Upstream
from backstory.testing import Call, Habits, Reply

SCOPE = {"user": "alex", "conversation": "c"}
MODEL = "gemini-fake"
PNG = b"\x89PNG\xfb\xff\xfe" * 9


class Caller:
    """Makes the same calls by any route, whole or streamed, and returns the answer's text."""

    def __init__(self, route, streams, fake, stack):
        self.route, self.streams, self.fake, self.stack = route, bool(streams), fake, stack
        self.runner = stack.enter_context(asyncio.Runner())

    def on(self, memory, **scope):
        self.memory, scope = memory, SCOPE | scope
        if self.route == "proxy":
            upstream = Upstream(self.stack.enter_context(self.fake.serve()))
            url = self.stack.enter_context(serving(Server(memory, gemini_upstream=upstream)))
            self.client = self.fake.gemini(http_options={"base_url": url, "headers": headers_for(scope)})
        else:
            self.client = memory.wrap(self.fake.gemini(vertexai=self.route == "vertex"), **scope)
        self.api = self.client.aio if self.route == "async" else self.client
        return self

    def say(self, contents, **config):
        method = getattr(self.api.models, "generate_content" + "_stream" * self.streams)
        return self._text(method(model=MODEL, contents=contents, config=config))

    def send(self, chat, message):
        return self._text(getattr(chat, "send_message" + "_stream" * self.streams)(message))

    def _text(self, answer):
        async def awaited():
            result = [chunk async for chunk in await answer] if self.streams else [await answer]
            await asyncio.to_thread(self.memory.flush)
            return result

        chunks = self.runner.run(awaited()) if self.route == "async" else list(answer) if self.streams else [answer]
        self.memory.flush()
        return "".join(part.text or "" for chunk in chunks for part in chunk.parts or () if not part.thought)


@pytest.fixture(
    params=[(route, streams) for route in ("sync", "async", "vertex", "proxy") for streams in ("", "streamed")],
    ids="-".join,
)
def caller(request, fake, memory):
    with ExitStack() as stack:
        yield Caller(*request.param, fake, stack).on(memory)


@pytest.fixture
def chat(memory):
    return memory.user("alex").conversation("c")


@pytest.fixture
def models(memory, fake):
    return memory.wrap(fake.gemini(), **SCOPE).models


def said(chat):
    return [WIRES[entry.format].read(entry.message).described() for entry in chat.entries()]


def prompt(fake):
    return json.dumps(fake.requests[-1].body)


def weather(city: str) -> str:
    """Tell the weather."""
    return f"Sunny in {city}"


def test_it_keeps_the_history_briefs_and_recalls(caller, memory, fake, chat):
    memory.user("alex").conversation("old").append("I'm allergic to peanuts")
    memory.user("alex").conversation("gym").append("The locker code at the gym is 4471")
    memory.flush()
    assert caller.say("Hello there", system_instruction="Be brief") == "reply 1"
    assert caller.say("What is the locker code?", system_instruction="Be brief") == "reply 2"
    assert said(chat) == ["Hello there", "reply 1", "What is the locker code?", "reply 2"]
    assert all(text in prompt(fake) for text in ("peanuts", "4471", "Hello there", "Be brief"))
    assert fake.requests[1].extends(fake.requests[0])
    assert f"/models/{MODEL}:" in fake.requests[-1].path
    assert not any(name.lower().startswith("backstory") for name in fake.requests[-1].headers)


@pytest.mark.parametrize("conversation", ["c", None])
def test_a_chat_with_automatic_calls_is_stored_once_with_its_signatures(caller, memory, fake, conversation):
    calls = [Call("weather", {"city": city}) for city in ("Oslo", "Rome")]
    fake.script(Reply("Let me look", calls, thinking="Two cities"), Reply("Both are sunny", thinking="Easy"), "Bye now")
    session = caller.on(memory, conversation=conversation).api.chats.create(model=MODEL, config={"tools": [weather]})
    assert caller.send(session, "Weather?").endswith("Both are sunny")
    caller.send(session, "Thanks")
    [info] = memory.user("alex").conversations()
    stored = memory.user("alex").conversation(info.id)
    assert said(stored) == [
        "Weather?",
        "Let me look",
        "Sunny in Oslo\nSunny in Rome",
        "Both are sunny",
        "Thanks",
        "Bye now",
    ]
    assert (fake.refusals, prompt(fake).count('"thoughtSignature": "+//+')) == ([], 2)
    assert fake.requests[2].extends(fake.requests[1])


def test_automatic_calls_outside_a_chat_continue_the_stored_history(caller, fake, chat):
    fake.script("Hi", *[Reply(calls=[Call("weather", {"city": "Oslo"})]), "Sunny"] * 2)
    for text in ("Hello", "Weather?", "And now?"):
        caller.say(text, tools=[weather])
    assert said(chat) == [
        "Hello",
        "Hi",
        "Weather?",
        "",
        "Sunny in Oslo",
        "Sunny",
        "And now?",
        "",
        "Sunny in Oslo",
        "Sunny",
    ]
    assert (fake.refusals, len(fake.requests[-1].messages)) == ([], 9)


def test_a_long_conversation_is_summarised_by_the_same_model(caller, open_memory, fake, chat):
    fake.context_tokens = 1000
    caller.on(open_memory(context_tokens=1000))
    for _ in range(14):
        caller.say(filler(60), max_output_tokens=50)
    summaries = list(filter(is_summary, fake.requests))
    assert (fake.refusals, chat.load().watermark > 0) == ([], True)
    assert {request.path.rpartition("/")[2] for request in summaries} == {f"{MODEL}:generateContent"}


@pytest.mark.parametrize("fault", ["overflow", "an expired file", "another account's signature"])
def test_a_refusal_has_a_way_back(caller, fake, chat, events, fault):
    file = {"file_data": {"file_uri": "files/abc", "mime_type": "application/pdf"}}
    reply = {"text": "Read it"} | ({"thoughtSignature": "b3RoZXI="} if "signature" in fault else {})
    for _ in range(8):
        asked = {"role": "user", "parts": [file, {"text": filler(150)}]}
        chat.append([asked, {"role": "model", "parts": [reply]}], format="gemini")
    fake.context_tokens = 2500 if fault == "overflow" else None
    fake.habits = Habits(expired=["files/abc"] if "file" in fault else [])
    fake.respond = lambda _: "Fine"
    assert caller.say("Go on") == "Fine"
    assert fake.refusals
    assert [event.kind for event in events].count("rescued") == 1


def test_an_error_that_no_prompt_cures_is_the_sdks_own(caller, fake, chat):
    fake.script(Reply(status=401, error="API key not valid"))
    with pytest.raises(errors.ClientError, match="API key not valid"):
        caller.say("Hello")
    assert (said(chat), len(fake.requests)) == ([], 1)


def test_context_is_shown_once_and_never_stored(caller, fake, chat):
    caller.say([context("A retrieved page", format="gemini"), "What does it say?"])
    assert "A retrieved page" in prompt(fake)
    caller.say("Thanks")
    assert "retrieved" not in prompt(fake) + str(chat.entries())
    caller.say([context("A page", format="gemini"), "A title?"], http_options={"headers": {"Backstory-Memory": "off"}})
    assert fake.requests[-1].messages == [{"role": "user", "parts": [{"text": "A page"}, {"text": "A title?"}]}]
    assert (len(said(chat)), fake.refusals, "backstory-memory" in fake.requests[-1].headers) == (4, [], False)


@pytest.mark.parametrize("other", FORMATS)
def test_a_conversation_moves_to_another_format_and_back_in_the_middle_of_its_calls(memory, fake, models, other):
    app, result = App(memory, Wrapped(fake), other, **SCOPE), types.Part.from_function_response
    for city, id in (("Oslo", None), ("Rome", None), ("Bern", "own-id")):
        fake.script(Reply(calls=[Call("weather", {"city": city}, id)]), "Sunny")
        models.generate_content(model=MODEL, contents=[types.Part.from_bytes(data=PNG, mime_type="image/png"), city])
        models.generate_content(model=MODEL, contents=result(name="weather", response={"result": f"Sun in {city}"}))
    fake.script(Reply(calls=[Call("weather", {"city": "Lima"})], thinking="Hm"))
    app.say("And Lima?")
    assert (
        prompt(fake).count("Sun in"),
        prompt(fake).count(base64.b64encode(PNG).decode()),
        "No result" in prompt(fake),
    ) == (
        3,
        3,
        False,
    )
    models.generate_content(model=MODEL, contents=result(name="weather", response={"result": "Fog"}))
    assert [list(part) for part in fake.requests[-1].messages[-1]["parts"]] == [["functionResponse"]]
    assert (fake.refusals, "Fog" in prompt(fake), "No result" in prompt(fake)) == ([], True, False)


def test_a_stream_that_is_left_or_fails_keeps_what_had_come(models, fake, chat):
    fake.script("one two three", Reply("four five six", error_after=2))
    stream = models.generate_content_stream(model=MODEL, contents="Count")
    next(stream)
    stream.close()
    gc.collect()
    with pytest.raises(errors.ServerError):
        list(models.generate_content_stream(model=MODEL, contents="Go on"))
    assert said(chat) == ["Count", "one", "Go on", "four five"]
    assert [entry.interrupted for entry in chat.entries()] == [False, True] * 2


def test_a_reply_that_comes_over_several_calls_is_stored_whole(memory, fake, chat):
    fake.script(Reply("It was a dark", finish="CONTINUATION", extra={"continuationToken": "+/8="}), " night", "More")
    with fake.serve() as upstream, serving(Server(memory, Upstream(upstream))) as url:
        for more in ({}, {"continuationToken": "-_8="}):
            body = {"contents": [{"parts": [{"text": "A story"}]}], **more}
            httpx2.post(f"{url}/v1beta/models/{MODEL}:generateContent", json=body, headers=headers_for(SCOPE))
    assert (said(chat), chat.entries()[-1].interrupted) == (["A story", "It was a dark night"], False)
    assert fake.requests[0].prompt == fake.requests[1].prompt


def test_arguments_that_vertex_streams_in_pieces_are_one_call(chat):
    pieces = [
        {"name": "book", "willContinue": True},
        {
            "partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "Os", "willContinue": True}],
            "willContinue": True,
        },
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "lo"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.seats", "numberValue": 2}], "willContinue": True},
        {},
    ]
    with chat.turn("Book it", format="gemini") as turn:
        turn.finish([{"role": "model", "parts": [{"functionCall": piece}]} for piece in pieces])
    call = {"name": "book", "args": {"to": [{"city": "Oslo"}], "seats": 2}}
    assert chat.entries()[-1].message == {"role": "model", "parts": [{"functionCall": call}]}


def test_a_manual_turn_and_the_memory_tools_take_the_sdks_objects(memory, fake, chat):
    client, tools = fake.gemini(), MemoryTools(memory.user("alex"))
    fake.script(Reply(calls=[Call("remember", {"text": "Has a cat"})]), "Noted")
    new, config = "Remember my cat", {"tools": tools.definitions("gemini")}
    while new:
        with chat.turn(new, format="gemini") as turn:
            answer = client.models.generate_content(model=MODEL, contents=turn.messages, config=config)
            turn.finish(answer)
        new = tools.results(answer, "gemini")
    assert ([note.text for note in memory.user("alex").notes()], said(chat)[-1]) == (["Has a cat"], "Noted")
    with pytest.raises(InvalidInput, match="parts"):
        chat.append({"role": "user", "content": "Hello"}, format="gemini")


@pytest.mark.parametrize("vertex", [False, True])
def test_it_learns_through_the_client(memory, fake, chat, vertex):
    chat.append("I am expecting twins in May")
    fake.respond = lambda _: '{"facts": [], "recaps": []}'
    memory.user("alex").learn(fake.gemini(vertexai=vertex), model=MODEL)
    assert "twins" in prompt(fake)
    assert fake.requests[-1].path.endswith("publishers/google" * vertex + f"/models/{MODEL}:generateContent")


def test_letting_a_wrapped_client_go_closes_nothing(memory, fake):
    client = fake.gemini()
    assert type(memory.wrap(client, **SCOPE)) is genai.Client
    gc.collect()
    assert client.models.generate_content(model=MODEL, contents="Hello").text == "reply 1"
    assert memory.user("alex").conversations() == []


def test_the_proxy_keeps_its_own_key_and_googles_apart(memory, fake):
    secret = Keys(memory).create(user="alex")
    with fake.serve() as upstream, serving(Server(memory, gemini_upstream=Upstream(upstream, "googles"))) as url:
        client, stranger = (fake.gemini(api_key=key, http_options={"base_url": url}) for key in (secret, "bsk_wrong"))
        client.models.generate_content(model=MODEL, contents="Hello")
        with pytest.raises(errors.ClientError, match=r"401.*unknown or revoked"):
            stranger.models.generate_content(model=MODEL, contents="Hello")
        with pytest.raises(errors.ClientError, match="only calls to a model"):
            client.files.list()
        unframed = httpx2.post(f"{url}/v1/models/m:streamGenerateContent", json={}, headers={"Backstory-Key": secret})
    assert [request.headers["x-goog-api-key"] for request in fake.requests] == ["googles"]
    assert (unframed.status_code, "alt=sse" in unframed.text, len(memory.user("alex").conversations())) == (
        400,
        True,
        1,
    )


def test_ollamas_client_is_told_how_to_get_there(memory):
    for client in (type("Client", (), {"__module__": "ollama._client"})(), ModuleType("ollama")):
        with pytest.raises(InvalidInput, match=r'OpenAI\(base_url="http://localhost:11434/v1"'):
            memory.wrap(client, **SCOPE)


def test_an_sdk_that_is_too_old_is_refused_by_name(memory, fake, monkeypatch):
    monkeypatch.setattr(sys.modules["google.genai"], "__version__", "1.20.0")
    with pytest.raises(InvalidInput, match=r"google-genai 1\.75 or later"):
        memory.wrap(fake.gemini(), **SCOPE)
