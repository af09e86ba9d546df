import asyncio
import json
import re
import threading
from itertools import pairwise

import pytest
from agent_apps import PydanticAI, pydantic_model
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ModelRetry, WebSearchTool
from pydantic_ai.capabilities import NativeTool

from backstory.integrations.pydantic_ai import BackstoryCapability
from backstory.testing import Call, Reply

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("one_loop")]


class Plan(BaseModel):
    city: str


def agent_of(memory, url, format="chat", user="alex", conversation="trip", **options):
    capability = BackstoryCapability(memory, user=user, conversation=conversation)
    return Agent(pydantic_model(url, format), capabilities=[capability], **options)


def entries(memory):
    return memory.user("alex").conversation("trip").entries()


async def test_one_agent_serves_many_users_at_once(memory, url):
    agent = agent_of(memory, url, user=lambda ctx: ctx.deps, conversation=lambda ctx: ctx.conversation_id)
    names = ["alex", "sam", "kim"]
    await asyncio.gather(*(agent.run(f"I am {name}", deps=name, conversation_id=f"{name}-1") for name in names))
    for name in names:
        assert name in str(memory.user(name).conversation(f"{name}-1").entries()[0].message)


@pytest.mark.parametrize("own_history", [False, True])
async def test_output_tools_and_their_retries_are_stored_once(memory, fake, url, own_history):
    agent, history = agent_of(memory, url, output_type=Plan, system_prompt="Plan trips.", retries=3), None
    for _ in range(2):
        fake.script("Oslo", *(Reply(calls=[Call("final_result", {key: "Oslo"})]) for key in ("town", "city")))
        result = await agent.run("Where to?", message_history=history)
        history = result.all_messages() if own_history else None

    prompt = json.dumps(fake.requests[-1].messages)
    assert (prompt.count("Plan trips."), prompt.count("Where to?"), prompt.count("No result")) == (1, 2, 0)
    assert all(later.extends(earlier) for earlier, later in pairwise(fake.requests))
    assert (fake.refusals, len(entries(memory))) == ([], 14)
    assert entries(memory)[2].message["native"]["part_kind"] == "retry-feedback"  # as yet prepared for no model


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
async def test_the_model_gets_what_it_would_without_backstory(memory, fake, url, format):
    def lookup(city: str) -> dict:
        if city == "Olso":
            raise ModelRetry("No such city.")
        return {"rain": True}

    options = {"tools": [lookup], "system_prompt": "Plan trips.", "instructions": "Be brief."}
    question = ["Where is this?", BinaryContent(b"\x89PNG\xff", media_type="image/png")]
    prompts = []
    for agent in Agent(pydantic_model(url, format), **options), agent_of(memory, url, format, **options):
        fake.script(*(Reply(calls=[Call("lookup", {"city": city}, id=city)]) for city in ("Olso", "Oslo")), "Oslo.")
        await agent.run(question)
        prompts.append(re.sub(r"fc_\w+", "", json.dumps(fake.requests[-1].body, sort_keys=True)))
    assert prompts[1] == prompts[0]


async def test_an_abandoned_stream_keeps_the_text_so_far(memory, fake, url):
    hold = threading.Event()
    fake.script(Reply("One two three", hold=hold))
    async with agent_of(memory, url).run_stream("Count") as run:
        async for _ in run.stream_text(debounce_by=None):
            break
    hold.set()
    question, reply = entries(memory)
    assert (question.interrupted, reply.interrupted) == (False, True)
    assert reply.message["content"][0]["text"].strip() == "One"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_paused_reply_is_continued_and_stored_once(memory, fake, url, stream):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    fake.script(Reply(native=[search], finish="pause_turn"), Reply("It rains.", native=[found]))
    for text in "Rain?", "Really?":
        app = PydanticAI(memory, url, "anthropic", stream=stream, capabilities=[NativeTool(WebSearchTool())])
        await app.say(text)

    prompt = json.dumps(fake.requests[-1].messages)
    assert [prompt.count(text) for text in ("Rain?", '"query"', "It rains.")] == [1, 1, 1]
    assert fake.refusals == []
