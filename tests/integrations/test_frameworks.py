"""What every agent framework gets, in each format that it speaks."""

import asyncio
import json
import threading
from functools import partial
from itertools import pairwise

import pytest
from agent_apps import LangChain, OpenAIAgents, PydanticAI

from backstory import AccessDenied, AsyncMemory
from backstory.formats import FORMATS
from backstory.stores import open_store
from backstory.testing import Call, FakeProvider, Habits, Reply

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("one_loop")]

WRAPPING = [(framework, format) for framework in (LangChain, PydanticAI) for format in FORMATS if format != "gemini"]
ALL = [(OpenAIAgents, "responses"), (OpenAIAgents, "chat"), *WRAPPING]
ONE_EACH = [(OpenAIAgents, "responses"), (LangChain, "chat"), (PydanticAI, "chat")]
RAIN = Reply(calls=[Call("weather", {"city": "Oslo"})])
PADDING = "We talked it over at some length. " * 12


def each(cases):
    return pytest.mark.parametrize(("framework", "format"), cases)


def sent(request):
    return json.dumps(request.messages)


def log(memory, conversation="trip"):
    entries = memory.user("alex").conversation(conversation).entries()
    readings = [FORMATS[entry.format].read(entry.message) for entry in entries]
    return [(reading.role, reading.described()[:12]) for reading in readings if not reading.silent]


def is_summary(request):
    return "running summary" in json.dumps(request.body)


def summarising(request):
    return "They planned a trip." if is_summary(request) else "Noted."


async def flushed(memory):
    assert await asyncio.to_thread(memory.flush, 30)


@each(ALL)
@pytest.mark.parametrize("stream", [False, True])
async def test_history_tools_and_recall_across_restarts(open_memory, fake, url, framework, format, stream):
    start = partial(framework, url=url, format=format, stream=stream)
    await start(open_memory(), conversation="earlier").say("I am allergic to peanuts.")
    fake.script(Reply(calls=RAIN.calls, thinking="Look it up."), "Indoors.", "Yes.")
    assert await start(open_memory()).say("Which food am I allergic to?") == "Indoors."
    memory = open_memory()
    await start(memory).say("Really?")

    requests = fake.requests[1:]
    assert fake.refusals == []
    assert all(sent(request).count("peanuts") == 1 for request in requests)
    for earlier, later in pairwise(requests):
        assert later.extends(earlier), (earlier.messages, later.messages)
    assert [text for _, text in log(memory)] == ["Which food a", "", "Rain in Oslo", "Indoors.", "Really?", "Yes."]
    assert "peanuts" not in str(memory.user("alex").conversation("trip").entries())


@each(WRAPPING)
@pytest.mark.parametrize("conversation", ["trip", None])
async def test_nothing_is_doubled_when_the_framework_keeps_history_too(
    memory, fake, url, framework, format, conversation
):
    memory.user("alex").remember("Alex is allergic to peanuts.")
    app = framework(memory, url, format, own_history=True, conversation=conversation)
    fake.script(Reply(calls=RAIN.calls, thinking="Look it up."), "Sure.", "Sure.", "Sure.")
    for text in "What am I allergic to?", "Go on", "Go on":
        await app.say(text)

    assert fake.refusals == []
    assert (sent(fake.requests[-1]).count("Go on"), sent(fake.requests[-1]).count("peanuts")) == (2, 1)
    assert all(later.extends(earlier) for earlier, later in pairwise(fake.requests))
    [stored] = memory.user("alex").conversations()
    assert len(log(memory, stored.id)) == 8


@each(ALL)
async def test_a_long_conversation_is_summarised_by_the_agents_model(open_memory, framework, format):
    memory, fake = open_memory(context_tokens=1500), FakeProvider(respond=summarising, context_tokens=1500)
    with fake.serve() as url:
        app = framework(memory, url, format, stream=True)
        for i in range(16):
            assert await app.say(f"Point {i}. {PADDING}") == "Noted."
            await flushed(memory)

    digest = memory.user("alex").conversation("trip").load().digest
    assert (digest.summary, digest.model) == ("They planned a trip.", "fake")
    assert "They planned a trip." in sent([r for r in fake.requests if not is_summary(r)][-1])
    assert fake.refusals == []
    assert len(log(memory)) == 32


@each(WRAPPING)
async def test_a_summary_that_was_cut_off_is_discarded(open_memory, framework, format):
    memory = open_memory(context_tokens=1500)
    fake = FakeProvider(respond=lambda request: Reply("They", finish="length") if is_summary(request) else "Noted.")
    with fake.serve() as url:
        app = framework(memory, url, format)
        while not any(map(is_summary, fake.requests)):
            await app.say(PADDING * 2)
            await flushed(memory)
    assert memory.user("alex").conversation("trip").load().digest is None


@each(ONE_EACH)
async def test_a_long_tool_loop_stays_in_the_window_and_keeps_its_question(open_memory, framework, format):
    memory, fake = open_memory(context_tokens=1500, summarize=False), FakeProvider(context_tokens=1500)
    fake.script(*[RAIN] * 20, "Done.")
    with fake.serve() as url:
        assert await framework(memory, url, format).say("Check every hour.") == "Done."
    assert fake.refusals == []
    assert all("Check every hour." in sent(request) for request in fake.requests)
    assert 1 <= sum(not later.extends(earlier) for earlier, later in pairwise(fake.requests)) <= 4


@each(WRAPPING)
@pytest.mark.parametrize("stream", [False, True])
async def test_an_overflow_is_cured_once(open_memory, framework, format, stream):
    memory, fake = open_memory(summarize=False), FakeProvider(context_tokens=1500)
    memory.user("alex").conversation("trip").append(
        [{"role": role, "content": PADDING} for _ in range(10) for role in ("user", "assistant")]
    )
    with fake.serve() as url:
        app = framework(memory, url, format, stream=stream)
        assert [await app.say("And then?"), await app.say("And after?")] == ["reply 1", "reply 2"]
    assert len(fake.refusals) == 1


@each(WRAPPING)
async def test_a_refusal_in_unknown_words_has_a_way_back(open_memory, events, framework, format):
    memory, fake = open_memory(summarize=False), FakeProvider(habits=Habits(alternating=True, wording="Code 7731"))
    memory.user("alex").conversation("trip").append("A message with no answer")
    with fake.serve() as url:
        app = framework(memory, url, format)
        assert [await app.say("And then?"), await app.say("And after?")] == ["reply 1", "reply 2"]
    assert "A message with no answer" in sent(fake.requests[-1])
    assert [event.kind for event in events].count("rescued") == len(fake.refusals) <= 1


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
@pytest.mark.parametrize("own_history", [False, True])
async def test_signed_thinking_comes_back_until_a_cut_makes_it_stale(open_memory, framework, own_history):
    memory = open_memory(context_tokens=1500, summarize=False)
    fake = FakeProvider(respond=lambda request: Reply("Noted.", thinking="Let me see.", redacted=True))
    with fake.serve() as url:
        app = framework(memory, url, "anthropic", own_history=own_history)
        for i in range(14):
            await app.say(f"Point {i}. {PADDING}")

    signatures = [sent(request).count('"signature"') for request in fake.requests]
    cut = signatures.index(0, 1)
    assert signatures[: cut + 3] == [*range(cut), 0, 1, 2]
    assert fake.refusals == []


@each([(OpenAIAgents, "responses"), (LangChain, "responses"), (PydanticAI, "responses")])
async def test_encrypted_reasoning_comes_back(memory, fake, url, framework, format):
    fake.script(Reply("One.", thinking="Let me see."))
    for text in "First", "Second":
        await framework(memory, url, format).say(text)
    assert [item for item in fake.requests[1].messages if item.get("type") == "reasoning"]
    assert fake.refusals == []


@each(ONE_EACH)
async def test_another_caller_is_refused_before_the_model_is_called(memory, fake, url, framework, format):
    await framework(memory, url, format).say("Mine")
    for intruder in "sam", None:
        with pytest.raises(AccessDenied):
            await framework(memory, url, format, user=intruder).say("Yours?")
    assert len(fake.requests) == 1


@each(WRAPPING[:1] + WRAPPING[-1:])
async def test_a_failed_call_stores_nothing(memory, fake, url, framework, format):
    fake.respond = lambda _: Reply(status=400, error="Not today.")
    with pytest.raises(Exception, match="Not today"):
        await framework(memory, url, format).say("Hello there")
    assert log(memory) == []


async def test_one_conversation_moves_between_frameworks_and_plain_clients(memory, fake, url):
    thoughtful = Reply(calls=RAIN.calls, thinking="Look it up.")
    for turn, (framework, format) in enumerate(ALL + ALL[::-1]):
        fake.script(thoughtful, f"Answer {turn}.")
        await framework(memory, url, format).say(f"Question {turn}.")
    options = {"model": "fake", "max_tokens": 100, "messages": [{"role": "user", "content": "And?"}]}
    memory.wrap(fake.anthropic(), user="alex", conversation="trip").messages.create(**options)

    assert fake.refusals == []
    assert [sent(fake.requests[-1]).count(text) for text in ("Question", "Answer", "Rain in")] == [16, 16, 16]
    assert not any("native" in sent(request) or "framework" in sent(request) for request in fake.requests)


@each(ONE_EACH)
async def test_the_store_is_never_used_on_the_loop(url, framework, format):
    store, threads = open_store("memory://"), set()

    def watched(method, *args, **kwargs):
        threads.add(threading.get_ident())
        return method(*args, **kwargs)

    store.read, store.commit = partial(watched, store.read), partial(watched, store.commit)
    async with AsyncMemory(store, embedder=None) as memory:
        await framework(memory, url, format).say("Where should I eat?")
        assert threads
        assert threading.get_ident() not in threads


@pytest.mark.parametrize(
    ("framework", "name"), [(OpenAIAgents, "small"), (LangChain, "openai:small"), (PydanticAI, "openai:small")]
)
async def test_the_memory_can_name_another_model_for_summaries(open_memory, monkeypatch, framework, name):
    memory, fake = open_memory(context_tokens=1500, summarize=name), FakeProvider(respond=summarising)
    with fake.serve() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "any")
        app = framework(memory, url, "chat")
        for _ in range(7):
            await app.say(PADDING * 2)
            await flushed(memory)
    assert {request.body["model"] for request in fake.requests if is_summary(request)} == {"small"}
    assert memory.user("alex").conversation("trip").load().digest.model == name


@each(ALL)
@pytest.mark.parametrize("stream", [False, True])
async def test_context_is_for_one_run_and_its_tool_loop(memory, fake, url, framework, format, stream):
    app = framework(memory, url, format, stream=stream)
    fake.script(RAIN, "Indoors.", "Yes.")
    await app.say(app.with_context("The brochure", "What shall I do?"))
    await app.say("Really?")
    assert [sent(request).count("The brochure") for request in fake.requests] == [1, 1, 0]
    assert not any('"backstory"' in sent(request) for request in fake.requests)
    assert "brochure" not in str(memory.user("alex").conversation("trip").entries())
    assert (len(log(memory)), fake.refusals) == (6, [])


@each(WRAPPING)
async def test_what_is_removed_from_the_frameworks_own_history_is_not_shown(memory, fake, url, framework, format):
    app = framework(memory, url, format, own_history=True)
    for text in "Good morning", "My locker code is 4471", "Plan my day":
        await app.say(text)
    await app.remove(2, 4)
    await app.say("What is my locker code?")
    assert "4471" not in sent(fake.requests[-1])
    assert (len(log(memory)), fake.refusals) == (8, [])
