import asyncio
import json
from itertools import pairwise

import pytest
from agent_apps import OpenAIAgents, agents_model, weather
from agents import Agent, RunConfig, Runner, RunState, Session, SessionSettings, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.run_config import ModelInputData

from backstory import AccessDenied, InvalidInput
from backstory.integrations.openai_agents import BackstorySession
from backstory.testing import Call, FakeProvider, Reply

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("one_loop")]

ITEMS = [
    {"role": "user", "content": "Rain?"},
    {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "Yes"},
    {"role": "assistant", "content": "It rains."},
]
RAIN = Reply(calls=[Call("weather", {"city": "Oslo"})])
PADDING = "We talked it over at some length. " * 12


def session_of(memory, user="alex", **options):
    return BackstorySession(memory, user=user, conversation="trip", **options)


@pytest.mark.parametrize("user", ["alex", None])
@pytest.mark.parametrize("recalling", [False, True])
async def test_the_session_protocol(memory, user, recalling):
    session = session_of(memory, user)
    if recalling:
        session.run_config()
    assert isinstance(session, Session)
    assert (await session.get_items(), await session.pop_item()) == ([], None)
    for items in [], ITEMS, ITEMS[:1], ITEMS[:1]:
        await session.add_items(items)
    stored = [*ITEMS, ITEMS[0], ITEMS[0]]
    assert await session.get_items() == stored
    assert [await session.get_items(limit) for limit in (-1, 0, 3, 99)] == [[], [], stored[-3:], stored]
    assert await session_of(memory, user, session_settings=SessionSettings(limit=1)).get_items() == stored[-1:]

    assert [await session.pop_item() for _ in range(3)] == stored[:2:-1]
    await session.add_items(ITEMS[3:])
    assert await session.get_items() == ITEMS
    await session.clear_session()
    assert await session.get_items() == []
    await session.add_items(ITEMS[:1])
    assert await session.get_items() == ITEMS[:1]


async def test_concurrent_pops_take_different_items(memory):
    session = session_of(memory)
    await session.add_items([{"role": "user", "content": str(i)} for i in range(6)])
    popped = await asyncio.gather(*(session.pop_item() for _ in range(6)))
    assert sorted(item["content"] for item in popped) == list("012345")


async def test_every_method_refuses_another_caller(memory):
    await session_of(memory).add_items(ITEMS)
    other = session_of(memory, "sam")
    for call in other.get_items(), other.get_items(1), other.add_items(ITEMS), other.pop_item(), other.clear_session():
        with pytest.raises(AccessDenied):
            await call
    assert await session_of(memory).get_items() == ITEMS


async def test_bad_arguments_are_named(memory):
    with pytest.raises(InvalidInput, match="Memory"):
        BackstorySession("memory.db", conversation="trip")
    with pytest.raises(InvalidInput, match="conversation"):
        BackstorySession(memory, conversation=None)


@pytest.mark.parametrize("summaries", ["none", "function", "model"])
async def test_a_plain_session_stays_inside_the_window(open_memory, summaries):
    memory = open_memory(context_tokens=2000, summarize=(lambda *_: "A trip.") if summaries == "function" else None)
    fake = FakeProvider(context_tokens=2000)
    summarizer = FakeProvider(respond=lambda request: "A trip.")
    with fake.serve() as url, summarizer.serve() as other:
        agent = Agent("Guide", instructions="Be brief.", model=agents_model(url, "responses"))
        model = agents_model(other, "chat") if summaries == "model" else None
        for i in range(30):
            await Runner.run(agent, f"Point {i}. {PADDING}", session=session_of(memory, model=model))
            await asyncio.to_thread(memory.flush)

    assert fake.refusals == []
    assert 2 <= sum(not later.extends(earlier) for earlier, later in pairwise(fake.requests)) <= 6
    assert ("A trip." in json.dumps(fake.requests[-1].messages)) == (summaries != "none")
    assert len(memory.user("alex").conversation("trip").entries()) == 60


async def test_an_item_over_the_window_does_not_end_the_session(open_memory):
    session = session_of(open_memory(context_tokens=1000))
    await session.add_items([{"role": "user", "content": PADDING * 30}])
    assert await session.get_items() == []
    await session.add_items(ITEMS)
    assert await session.get_items() == ITEMS


@pytest.mark.parametrize("stream", [False, True])
async def test_the_same_words_after_a_failed_run_are_a_second_question(memory, fake, url, stream):
    app = OpenAIAgents(memory, url, "responses", stream=stream)
    fake.script(Reply(status=400, error="Not today."))
    with pytest.raises(Exception, match="Not today"):
        await app.say("Go on")
    await app.say("Go on")
    assert [item["content"] for item in fake.requests[-1].messages] == ["Go on", "Go on"]
    assert len(await app.session.get_items()) == 3


async def test_a_handoffs_filter_and_the_callers_own_are_respected(memory, fake, url):
    memory.user("alex").remember("Alex is allergic to peanuts.")
    model, session = agents_model(url, "responses"), session_of(memory)
    chef = handoff(Agent("Chef", model=model), input_filter=remove_all_tools)
    agent = Agent("Guide", model=model, tools=[function_tool(weather)], handoffs=[chef])
    own = RunConfig(call_model_input_filter=lambda data: ModelInputData(data.model_data.input, "Shout."))
    fake.script(RAIN, Reply(calls=[Call("transfer_to_chef", {})]))
    await Runner.run(agent, "What am I allergic to?", session=session, run_config=session.run_config(own))

    [question] = fake.requests[-1].messages
    assert "peanuts" in question["content"]
    assert fake.requests[-1].body["instructions"] == "Shout."


async def test_a_run_that_waits_for_approval_resumes_in_another_session_object(memory, fake, url):
    memory.user("alex").remember("Alex is allergic to peanuts.")
    agent = Agent("Guide", model=agents_model(url, "responses"), tools=[function_tool(weather, needs_approval=True)])
    fake.script(RAIN, "Indoors.")
    session = session_of(memory)
    paused = await Runner.run(agent, "What am I allergic to?", session=session, run_config=session.run_config())
    state = await RunState.from_json(agent, paused.to_state().to_json())
    state.approve(state.get_interruptions()[0])
    session = session_of(memory)
    await Runner.run(agent, state, session=session, run_config=session.run_config())

    assert fake.requests[1].extends(fake.requests[0])
    kinds = [item.get("type") for item in await session.get_items()]
    assert kinds == [None, "function_call", "function_call_output", "message"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_run_may_begin_with_the_result_of_a_stored_call(memory, fake, url, stream):
    app = OpenAIAgents(memory, url, "responses", stream=stream)
    await app.session.add_items(ITEMS[:2])
    await app.say(ITEMS[2:3])
    assert fake.requests[0].messages == ITEMS[:3]
