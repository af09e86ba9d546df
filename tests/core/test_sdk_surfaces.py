"""Every way that the SDKs offer to make a call. These also guard the private names that the wrapper relies on."""

import asyncio
import base64
import json
import struct
import zlib

import anthropic
import httpx2
import openai
import pydantic
import pytest
from apps import prompt_of, texts, user
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner

from backstory import InvalidInput
from backstory.testing import Call, Reply

SCOPE = {"user": "alex", "conversation": "c"}
CHAT = {"model": "fake", "messages": [user("hello")]}
RESPONSES = {"model": "fake", "input": "hello"}
MESSAGES = CHAT | {"max_tokens": 100}
ANSWER = '{"city": "Oslo"}'


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture
def chat(memory):
    return memory.user("alex").conversation("c")


def within(manager, use):
    with manager as opened:
        return use(opened)


OPENAI_CALLS = {
    "chat.stream": lambda c: within(c.chat.completions.stream(**CHAT), lambda s: s.get_final_completion()),
    "chat.parse": lambda c: c.chat.completions.parse(**CHAT, response_format=Place).choices[0].message.parsed.city,
    "chat.raw": lambda c: c.chat.completions.with_raw_response.create(**CHAT).parse().choices,
    "chat.raw.stream": lambda c: list(c.with_raw_response.chat.completions.create(**CHAT, stream=True).parse()),
    "chat.streaming": lambda c: within(c.chat.completions.with_streaming_response.create(**CHAT), lambda r: r.json()),
    "chat.lines": lambda c: within(
        c.chat.completions.with_streaming_response.create(**CHAT, stream=True), lambda r: list(r.iter_lines())
    ),
    "chat.extra_body": lambda c: c.chat.completions.create(model="fake", messages=[], extra_body=CHAT),
    "options": lambda c: c.with_options(timeout=5).copy(max_retries=1).chat.completions.create(**CHAT),
    "responses.stream": lambda c: within(c.responses.stream(**RESPONSES), lambda s: s.get_final_response()),
    "responses.parse": lambda c: c.responses.parse(**RESPONSES, text_format=Place).output_parsed.city,
    "responses.raw": lambda c: c.responses.with_raw_response.create(**RESPONSES).parse().output_text,
}
ANTHROPIC_CALLS = {
    "stream": lambda c: within(c.messages.stream(**MESSAGES), lambda s: s.get_final_text()),
    "parse": lambda c: c.messages.parse(**MESSAGES, output_format=Place).parsed_output.city,
    "raw": lambda c: c.messages.with_raw_response.create(**MESSAGES).parse().content,
    "streaming": lambda c: within(c.messages.with_streaming_response.create(**MESSAGES), lambda r: r.json()),
    "beta": lambda c: c.beta.messages.create(**MESSAGES),
    "options": lambda c: c.with_options(timeout=5).messages.create(**MESSAGES),
    "middleware": lambda c: c.with_middleware(lambda request, send: send(request)).messages.create(**MESSAGES),
}


@pytest.mark.parametrize(
    ("sdk", "name"), [("openai", name) for name in OPENAI_CALLS] + [("anthropic", name) for name in ANTHROPIC_CALLS]
)
def test_each_way_to_call_is_one_turn(memory, fake, chat, sdk, name):
    client = memory.wrap(getattr(fake, sdk)(), **SCOPE)
    fake.script(ANSWER, ANSWER)
    for _ in range(2):
        assert (OPENAI_CALLS if sdk == "openai" else ANTHROPIC_CALLS)[name](client)
    assert texts(chat) == ["hello", ANSWER] * 2
    assert len(fake.requests[-1].messages) == 3


def test_async_stream_helpers(memory, fake, chat):
    async def talk():
        gpt, claude = memory.wrap(fake.async_openai(), **SCOPE), memory.wrap(fake.async_anthropic(), **SCOPE)
        async with gpt.chat.completions.stream(**CHAT) as stream:
            await stream.get_final_completion()
        async with gpt.responses.stream(**RESPONSES) as stream:
            await stream.get_final_response()
        async with claude.messages.stream(**MESSAGES) as stream:
            return await stream.get_final_text()

    assert asyncio.run(talk()) == "reply 3"
    assert texts(chat)[1::2] == ["reply 1", "reply 2", "reply 3"]


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_wrap_keeps_the_type_and_the_connections_and_leaves_the_original(memory, fake, chat, sdk):
    plain = getattr(fake, sdk)()
    call = (OPENAI_CALLS if sdk == "openai" else ANTHROPIC_CALLS)["options"]
    client = memory.wrap(memory.wrap(plain, user="sam", conversation="other"), **SCOPE)
    assert type(client) is type(plain)
    assert client._client is plain._client
    call(plain)
    call(client)
    call(memory.wrap(client))
    client.models.list()
    assert texts(chat) == ["hello", "reply 2"]
    assert memory.users() == ["alex"]


def test_with_neither_user_nor_conversation_the_store_is_not_opened(open_memory, fake, tmp_path):
    open_memory(tmp_path / "new" / "memory.db").wrap(fake.openai()).chat.completions.create(**CHAT)
    assert fake.requests[0].body == CHAT
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("client", [object(), openai.OpenAI, None])
def test_an_unknown_client_is_refused_by_name(memory, client):
    with pytest.raises(InvalidInput, match=r"not (a object|the class OpenAI itself|a NoneType)"):
        memory.wrap(client, **SCOPE)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_the_sdks_own_retries_send_the_same_prompt_and_store_once(memory, fake, chat, events, sdk):
    memory.user("alex").remember("Answer in Norwegian", pinned=True)
    fake.script(Reply(status=429, headers={"retry-after-ms": "1"}))
    client = memory.wrap(getattr(fake, sdk)(max_retries=1), **SCOPE)
    client.chat.completions.create(**CHAT) if sdk == "openai" else client.messages.create(**MESSAGES)
    assert fake.requests[0].body == fake.requests[1].body
    assert [event.kind for event in events] == ["recalled", "saved"]
    assert texts(chat) == ["hello", "reply 1"]


def test_anthropics_tool_runner_falls_back_to_resends(memory, fake, chat):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Tell the weather."""
        return f"Rain in {city}"

    fake.script(*(Reply(calls=[Call("weather", {"city": city})], thinking="hm") for city in ("Oslo", "Lima")), "Wet.")
    runner = memory.wrap(fake.anthropic(), **SCOPE).beta.messages.tool_runner(**MESSAGES, tools=[weather])
    assert runner.until_done().content[0].text == "Wet."
    assert len(chat.entries()) == 6
    assert not any("thread" in request.body for request in fake.requests)
    assert prompt_of(fake.requests[-1]).count("Rain in") == 2


def test_azure(memory, fake, chat):
    plain = openai.AzureOpenAI(
        azure_endpoint="http://127.0.0.1:1",
        api_key="key",
        api_version="2026-01-01",
        http_client=httpx2.Client(transport=fake.transport),
    )
    for _ in range(5):
        memory.wrap(plain, **SCOPE).chat.completions.create(**CHAT)
    assert len(chat.entries()) == 10
    assert fake.requests[-1].path == "/openai/deployments/fake/chat/completions"


def cloud_transport(fake, paths):
    """Serves the fake under Bedrock's and Vertex's paths, and in AWS's binary frames."""

    def handle(request):
        paths.append(request.url.path)
        binary = request.url.path.endswith("invoke-with-response-stream")
        body = {"model": "fake", "stream": binary} | json.loads(request.content)
        answer = httpx2.Client(transport=fake.transport).post("http://127.0.0.1:1/v1/messages", json=body)
        if not binary:
            return httpx2.Response(answer.status_code, headers=answer.headers, content=answer.content)
        events = [line[6:] for line in answer.content.splitlines() if line.startswith(b"data: ")]
        return httpx2.Response(200, content=b"".join(map(aws_frame, events)))

    return httpx2.Client(transport=httpx2.MockTransport(handle))


def aws_frame(event):
    fields = {b":event-type": b"chunk", b":message-type": b"event", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + b"\x07" + struct.pack(">H", len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("AnthropicBedrock", {"aws_region": "us-east-1", "api_key": "key"}),
        ("AnthropicVertex", {"region": "us-east5", "project_id": "p", "access_token": "token"}),
    ],
)
def test_bedrock_and_vertex(memory, fake, chat, kind, settings):
    paths = []
    plain = getattr(anthropic, kind)(
        base_url="http://127.0.0.1:1", http_client=cloud_transport(fake, paths), **settings
    )
    client = memory.wrap(plain, **SCOPE)
    client.messages.create(**MESSAGES)
    assert ANTHROPIC_CALLS["stream"](client) == "reply 2"
    assert texts(chat) == ["hello", "reply 1", "hello", "reply 2"]
    assert all("/fake" in path for path in paths)


@pytest.mark.parametrize("stream", [False, True])
def test_openais_tool_runner(memory, fake, chat, stream):
    schema = {"type": "object", "properties": {}}
    tool = RegisteredFunction({"type": "function", "name": "weather", "parameters": schema}, lambda _: "Rain")
    fake.script(*[Reply(calls=[Call("weather")])] * 2, "Wet.")
    answer = ResponsesToolRunner(functions=[tool]).run(memory.wrap(fake.openai(), **SCOPE), RESPONSES, stream=stream)
    assert answer.output_text == "Wet."
    assert len(chat.entries()) == len(fake.requests[-1].messages) + 1 == 6
