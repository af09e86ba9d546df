"""FakeProvider, through the real SDKs: what it answers, what it refuses and how it fails."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pydantic
import pytest
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from backstory.errors import InvalidInput
from backstory.testing import Call, FakeProvider, Reply

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
TERMINAL = {"chat": "[DONE]", "responses": "response.completed", "anthropic": "message_stop"}
HI = {"role": "user", "content": "Hi"}
CLAUDE = {"model": "m", "max_tokens": 100}
MARK = {"cache_control": {"type": "ephemeral"}}
RICH = Reply("It is 晴れ.", [Call("weather", {"city": "Oslo"}, "c1")], thinking="Let me see", extra={"x": {"y": 1}})
every_format = pytest.mark.parametrize("format", PATHS)


def body(format, messages=(HI,), **more):
    return {**CLAUDE, "input" if format == "responses" else "messages": list(messages), **more}


def post(fake, format, messages=(HI,), **more):
    return httpx2.Client(transport=fake.transport).post(
        "http://fake" + PATHS[format], json=body(format, messages, **more)
    )


def events(response):
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(params=["in process", "loopback"])
def connected(request):
    fake = FakeProvider()
    if request.param == "in process":
        yield fake, httpx2.Client(transport=fake.transport, base_url="http://fake")
    else:
        with fake.serve() as url, httpx2.Client(base_url=url, trust_env=False) as http:
            yield fake, http


def test_replies_come_from_the_script_then_respond_then_a_counter():
    fake = FakeProvider("one")
    fake.script(Reply("two"))

    def ask():
        return fake.openai().responses.create(model="m", input="Hi").output_text

    assert [ask(), ask(), ask(), ask()] == ["one", "two", "reply 1", "reply 2"]
    fake.respond = lambda request: request.messages[-1]["content"].upper()
    assert ask() == "HI"
    request = fake.requests[0]
    assert (request.format, request.path, request.messages) == ("responses", "/v1/responses", [HI])
    assert request.headers["Authorization"] == "Bearer fake-key"


def test_bad_arguments_are_named():
    with pytest.raises(InvalidInput, match="overflow"):
        FakeProvider(overflow="ollama")
    with pytest.raises(InvalidInput, match="list"):
        FakeProvider(["one"])


def test_importing_needs_neither_pytest_nor_an_sdk():
    code = "import sys, backstory.testing; print({'pytest', 'openai', 'anthropic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("format", "whole", "event"),
    [
        ("chat", ChatCompletion, ChatCompletionChunk),
        ("responses", Response, ResponseStreamEvent),
        ("anthropic", anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
    ],
)
def test_answers_satisfy_the_sdks_own_types(format, whole, event):
    fake = FakeProvider(RICH, RICH)
    whole.model_validate(post(fake, format).json())
    adapter = pydantic.TypeAdapter(event)
    sent = [data for data in events(post(fake, format, stream=True)) if data.get("type") != "ping"]
    assert len([adapter.validate_python(data) for data in sent]) > 9


def test_chat_stream_adds_up():
    client = FakeProvider(RICH).openai()
    with client.chat.completions.stream(model="m", messages=[HI], stream_options={"include_usage": True}) as stream:
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    assert (message.content, message.reasoning_content, message.x) == (RICH.text, RICH.thinking, {"y": 1})
    assert (message.tool_calls[0].function.arguments, message.tool_calls[0].x) == ('{"city": "Oslo"}', {"y": 1})
    assert completion.usage.prompt_tokens > 0


def test_responses_stream_adds_up_and_can_be_sent_back():
    fake = FakeProvider(RICH)
    with fake.openai().responses.stream(model="m", input="Hi") as stream:
        done = [event.item.to_dict() for event in stream if event.type == "response.output_item.done"]
        assert stream.get_final_response().output_text == RICH.text
    assert [item["type"] for item in done] == ["reasoning", "message", "function_call"]
    result = {"type": "function_call_output", "call_id": "c1", "output": "Sun"}
    assert post(fake, "responses", [HI, *done, result], store=False).status_code == 200


def test_anthropic_stream_adds_up_to_the_unstreamed_answer():
    native = [
        {"type": "compaction", "content": "So far", "encrypted_content": "e"},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "sun"}},
    ]
    reply = Reply("Look here", RICH.calls, thinking="", redacted=True, native=native, finish="pause_turn")
    client = FakeProvider(reply, reply).anthropic()
    whole = client.beta.messages.create(**CLAUDE, messages=[HI])
    with client.beta.messages.stream(**CLAUDE, messages=[HI]) as stream:
        folded = stream.get_final_message()
    assert folded.model_dump(exclude_none=True)["content"] == whole.model_dump(exclude_none=True)["content"]
    assert (len(folded.content), folded.stop_reason) == (6, "pause_turn")


def test_parse_helpers():
    class City(pydantic.BaseModel):
        name: str

    fake = FakeProvider(respond=lambda _: '{"name": "Oslo"}')
    client, oslo = fake.openai(), City(name="Oslo")
    assert (
        client.chat.completions.parse(model="m", messages=[HI], response_format=City).choices[0].message.parsed == oslo
    )
    assert client.responses.parse(model="m", input="Hi", text_format=City).output_parsed == oslo
    assert fake.anthropic().messages.parse(**CLAUDE, messages=[HI], output_format=City).parsed_output == oslo


def test_azure_and_vertex_paths():
    fake = FakeProvider()
    http = httpx2.Client(transport=fake.transport)
    azure = openai.AzureOpenAI(azure_endpoint="http://fake", api_key="k", api_version="1", http_client=http)
    vertex = anthropic.AnthropicVertex(
        base_url="http://fake", region="r", project_id="p", access_token="t", http_client=http
    )
    assert azure.chat.completions.create(model="d", messages=[HI]).choices[0].message.content == "reply 1"
    assert azure.responses.create(model="d", input="Hi").output_text == "reply 2"
    assert vertex.messages.create(**CLAUDE, messages=[HI]).content[0].text == "reply 3"


def test_other_paths():
    fake = FakeProvider()
    assert [model.id for model in fake.openai().models.list()] == ["fake"]
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        fake.anthropic().messages.count_tokens(model="m", messages=[HI])


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_tool_runner_on_a_thread(stream):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Tell the weather."""
        return "Sun"

    step = Reply(calls=[Call("weather", {"city": "Oslo"})], thinking="Hm")
    fake = FakeProvider(step, step, "Sunny")
    runner = fake.anthropic().beta.messages.tool_runner(**CLAUDE, messages=[HI], tools=[weather], stream=stream)
    assert runner.until_done().content[0].text == "Sunny"
    assert [request.body["thread"]["type"] for request in fake.requests] == ["create", "continue", "continue"]
    assert fake.requests[2].extends(fake.requests[1])
    lost = post(fake, "anthropic", thread={"type": "continue", "previous_message_id": "gone"})
    assert lost.json()["error"]["details"] == {"error_code": "thread_not_found"}


@pytest.mark.parametrize("stream", [False, True])
def test_openai_tool_runner(stream):
    fake = FakeProvider(Reply(calls=RICH.calls, thinking="Hm"), "Sunny")
    tool = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
    runner = ResponsesToolRunner(functions=[RegisteredFunction(tool, lambda _: "Sun")])
    runner.run(fake.openai(), {"model": "m", "input": [HI]}, stream=stream)
    assert [request.refused for request in fake.requests] == [None, None]
    assert fake.requests[1].messages[-1]["output"] == "Sun"


CHAT_CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}
CHAT_RESULT = {"role": "tool", "tool_call_id": "c1", "content": "ok"}
ITEM_CALL = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}
ITEM_RESULT = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
USE = {"type": "tool_use", "id": "c1", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "ok"}


@pytest.mark.parametrize(
    ("format", "messages", "reason"),
    [
        ("chat", [HI, CHAT_CALL], "must be followed"),
        ("chat", [HI, CHAT_CALL, HI, CHAT_RESULT], "must be followed"),
        ("chat", [HI, CHAT_RESULT], "no preceding"),
        ("chat", [HI, CHAT_CALL, CHAT_RESULT, CHAT_RESULT], "no preceding"),
        ("chat", [HI, {"role": "assistant", "content": "a", "annotations": []}], "annotations"),
        ("chat", [HI, {"role": "assistant", "content": None}], "content"),
        ("chat", [user({"type": "input_text", "text": "a"})], "input_text"),
        ("chat", [{"content": "a"}], "role"),
        ("chat", ["a"], "Malformed"),
        ("responses", [HI, ITEM_CALL, HI], "No tool output"),
        ("responses", [HI, ITEM_RESULT], "No tool call"),
        ("responses", [HI, REASONING, HI], "following item"),
        ("responses", [HI, REASONING], "following item"),
        ("responses", [HI, REASONING, ITEM_CALL, ITEM_RESULT], "not persisted"),
        ("responses", [user(text("a"))], "'text'"),
        ("anthropic", [HI, assistant(USE)], "without `tool_result`"),
        ("anthropic", [HI, assistant(USE), user(text("a"), RESULT)], "without `tool_result`"),
        ("anthropic", [user(RESULT)], "unexpected `tool_use_id`"),
        ("anthropic", [HI, *[assistant(USE), user(RESULT)] * 2], "unique"),
        ("anthropic", [HI, assistant({**USE, "id": "f.0:1"})], "should match"),
        ("anthropic", [HI, assistant(), HI], "non-empty"),
        ("anthropic", [user(text(" "))], "non-whitespace"),
        ("anthropic", [{**HI, "name": "alex"}], "Extra inputs"),
        ("anthropic", [user(*[text("a", **MARK)] * 5)], "Found 5"),
    ],
)
def test_refusals(format, messages, reason):
    fake = FakeProvider("kept")
    response = post(fake, format, messages, store=False)
    assert response.status_code == 400
    assert fake.refusals == [response.json()["error"]["message"]]
    assert reason in fake.refusals[0]
    assert "kept" in post(fake, format).text


@pytest.mark.parametrize(
    ("format", "messages", "more"),
    [
        ("chat", [HI, CHAT_CALL, CHAT_RESULT, HI], {}),
        ("responses", [HI, REASONING, ITEM_CALL, ITEM_RESULT], {}),
        ("responses", [ITEM_RESULT], {"previous_response_id": "resp_1"}),
        ("responses", [ITEM_RESULT], {"conversation": "conv_1"}),
        ("anthropic", [HI, assistant(USE), user(RESULT), HI], {}),
        ("anthropic", [user(*[text("a", **MARK)] * 4)], {}),
    ],
)
def test_valid_requests(format, messages, more):
    assert post(FakeProvider(), format, messages, **more).status_code == 200


def test_cache_marks_are_counted_everywhere():
    fake = FakeProvider()
    messages = [HI, assistant(USE), user({**RESULT, "content": [text("ok", **MARK)], **MARK})]
    post(fake, "anthropic", messages, system=[text("s", **MARK)], tools=[{"name": "f", **MARK}], **MARK)
    assert "Found 5" in fake.refusals[0]


def test_reasoning_must_come_back_whole():
    fake = FakeProvider(Reply("a", thinking="Hm"))
    reasoning, message = post(fake, "responses").json()["output"]
    post(fake, "responses", [HI, message, HI])
    post(fake, "responses", [HI, {**reasoning, "encrypted_content": "x"}, message, HI])
    assert "required 'reasoning' item" in fake.refusals[0]
    assert "encrypted content" in fake.refusals[1]


def test_thinking_is_bound_to_all_before_it():
    fake = FakeProvider(*(Reply(f"a{n}", thinking=f"t{n}") for n in range(3)))
    history = [HI]
    for _ in range(3):
        history += [assistant(*post(fake, "anthropic", history, system="s").json()["content"]), HI]

    def accepted(changes, system="s", **more):
        messages = [changes.get(index, message) for index, message in enumerate(history)]
        return post(FakeProvider(), "anthropic", messages, system=system, **more).status_code == 200

    bare = {index: assistant(history[index]["content"][1]) for index in (1, 3, 5)}
    thinking, answer = history[5]["content"]
    assert accepted({})
    assert accepted({0: user(text("Hi", **MARK))}, system=[text("s", **MARK)])
    assert accepted({1: bare[1]})
    assert accepted(bare, system="other")
    assert not accepted({3: bare[3]})
    assert not accepted({}, system="other")
    assert not accepted({}, tools=[{"name": "f"}])
    assert not accepted({2: user(text("Ho"))})
    assert not accepted({5: assistant({**thinking, "thinking": "other"}, answer)})
    assert "Invalid `signature` in `thinking` block" in post(fake, "anthropic", history[2:], system="s").text


@every_format
def test_extends(format):
    fake = FakeProvider()
    block = {"type": "input_text" if format == "responses" else "text", "text": "Hi", **MARK}
    longer = [user(block), {"role": "assistant", "content": "Yes?"}, HI]
    post(fake, format)
    post(fake, format, longer)
    post(fake, format, longer[1:])
    post(fake, format, longer, tools=[{"name": "f"}])
    first, second, cut, with_tools = fake.requests
    assert second.extends(first)
    assert not any([first.extends(second), cut.extends(first), with_tools.extends(first)])


@pytest.mark.parametrize(
    ("format", "style", "sign"),
    [
        ("chat", None, "context_length_exceeded"),
        ("responses", None, "context_length_exceeded"),
        ("anthropic", None, "prompt is too long: 103 tokens > 50 maximum"),
        ("anthropic", "bedrock", "Input is too long"),
        ("chat", "gemini", "input token count (103) exceeds the maximum number of tokens allowed (50)"),
        ("chat", "vllm", "maximum context length is 50"),
        ("responses", "llama.cpp", '"n_prompt_tokens": 103, "n_ctx": 50'),
    ],
)
def test_overflow(format, style, sign):
    fake = FakeProvider(context_tokens=50, overflow=style)
    response = post(fake, format, [{"role": "user", "content": "a" * 400}])
    assert (response.status_code, len(fake.refusals)) == (400, 1)
    assert sign in response.text


def test_overflow_inside_a_responses_stream():
    stream = FakeProvider(context_tokens=1).openai().responses.create(model="m", input="Hi", stream=True)
    with pytest.raises(openai.APIError) as caught:
        list(stream)
    assert (stream.response.status_code, caught.value.code) == (200, "context_length_exceeded")


def test_usage_can_be_capped_or_missing():
    assert post(FakeProvider(context_tokens=2, overflow="silent"), "chat").json()["usage"]["prompt_tokens"] == 2
    assert "usage" not in post(FakeProvider(usage=False), "chat").json()


def test_an_image_has_a_flat_cost():
    fake = FakeProvider()
    post(fake, "chat", [user({"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}})])
    assert fake.requests[0].tokens == 503


@pytest.mark.parametrize(
    ("format", "sign"), [("chat", '"length"'), ("responses", "response.incomplete"), ("anthropic", '"max_tokens"')]
)
def test_stopping_at_the_cap(format, sign):
    assert sign in post(FakeProvider(Reply("a", finish="length")), format, stream=True).text


def test_a_scripted_failure_is_retried_by_the_sdk():
    fake = FakeProvider(Reply(status=429, headers={"retry-after-ms": "1"}), "ok", Reply(error="Down"))
    assert fake.anthropic(max_retries=1).messages.create(**CLAUDE, messages=[HI]).content[0].text == "ok"
    with pytest.raises(openai.InternalServerError, match="Down"):
        fake.openai().responses.create(model="m", input="Hi")
    assert fake.refusals == []


@every_format
def test_cut_and_failed_streams(connected, format):
    fake, http = connected
    calls = [Call("f", {"city": "Oslo"})]
    fake.script(Reply("one two", calls, cut_after=3), Reply("one two", error_after=1, error="Boom"))
    cut, failed = (http.post(PATHS[format], json=body(format, stream=True)) for _ in range(2))
    assert '{\\"cit' in cut.text
    assert "Oslo" not in cut.text
    assert (failed.status_code, "Boom" in failed.text, "two" in failed.text) == (200, True, False)
    assert TERMINAL[format] not in cut.text + failed.text
    assert not any(request.disconnected for request in fake.requests)


@pytest.mark.parametrize("reply", [Reply(drop=True), Reply("one two", cut_after=1, drop=True)])
def test_a_dropped_connection(connected, reply):
    fake, http = connected
    fake.script(reply)
    with pytest.raises(httpx2.RemoteProtocolError):
        http.post(PATHS["chat"], json=body("chat", stream=True))


@pytest.mark.parametrize("wait", [60, threading.Event()])
def test_a_stall_meets_the_clients_timeout(connected, wait):
    fake, http = connected
    fake.script(Reply(wait=wait))
    with pytest.raises(httpx2.ReadTimeout):
        http.post(PATHS["chat"], json=body("chat"), timeout=0.05)
    eventually(lambda: fake.requests and fake.requests[0].disconnected)


def test_a_client_that_leaves_a_held_stream_is_recorded(connected):
    fake, http = connected
    fake.script(Reply("one two", hold=threading.Event()))
    with http.stream("POST", PATHS["chat"], json=body("chat", stream=True)) as response:
        assert any('"one"' in line for line in response.iter_lines())
    eventually(lambda: fake.requests[0].disconnected)


def test_async_stalls_leave_the_loop_free():
    go = threading.Event()
    fake = FakeProvider(Reply("one two", hold=go, delay=0.001), Reply(wait=60))

    async def main():
        async with fake.async_anthropic().messages.stream(**CLAUDE, messages=[HI]) as stream:
            rest = asyncio.create_task(stream.get_final_text())
            with pytest.raises(openai.APITimeoutError):
                await fake.async_openai(timeout=0.05).responses.create(model="m", input="Hi")
            assert not rest.done()
            go.set()
            return await rest

    assert asyncio.run(main()) == "one two"
    assert [request.disconnected for request in fake.requests] == [False, True]


def test_each_reply_is_used_once_across_threads():
    fake = FakeProvider(*map(str, range(100)))
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: post(fake, "anthropic").json()["content"][0]["text"], range(100))
    assert sorted(map(int, answers)) == list(range(100))


def test_loopback_holds_hundreds_of_streams_and_leaves_no_thread():
    go = threading.Event()
    fake = FakeProvider(respond=lambda _: Reply("one two", hold=go))

    async def main(url):
        async with openai.AsyncOpenAI(base_url=url + "/v1", api_key="k", max_retries=0) as client:
            calls = (client.chat.completions.create(model="m", messages=[HI], stream=True) for _ in range(200))
            streams = await asyncio.gather(*calls)
            go.set()
            return ["".join([chunk.choices[0].delta.content or "" async for chunk in stream]) for stream in streams]

    before = set(threading.enumerate())
    with fake.serve() as url:
        assert asyncio.run(main(url)) == ["one two"] * 200
    eventually(lambda: set(threading.enumerate()) <= before)
    assert not any(request.disconnected for request in fake.requests)
