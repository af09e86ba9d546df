"""The briefing through the frameworks and the memory tools."""

import json

import pytest
from agent_apps import LangChain, OpenAIAgents, PydanticAI, agents_model
from agents import Agent, Runner
from apps import broken_prefixes, prompt_of, texts

from backstory.integrations.openai_agents import BackstorySession
from backstory.integrations.tools import MemoryTools

ALLERGY = "I'm allergic to cashews."


@pytest.mark.anyio
@pytest.mark.usefixtures("one_loop")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("framework", [OpenAIAgents, LangChain, PydanticAI])
async def test_each_framework_is_briefed_once(alex, url, fake, framework, stream):
    alex.says(ALLERGY)
    agent = framework(alex.memory, url, "responses", stream=stream)
    for text in ("Hello", "Go on", "And then?"):
        await agent.say(text)
    assert [prompt_of(request).count(ALLERGY) for request in fake.requests] == [1, 1, 1]
    assert broken_prefixes(fake.requests) == 0


@pytest.mark.anyio
@pytest.mark.usefixtures("one_loop")
@pytest.mark.parametrize("format", ["responses", "chat"])
async def test_a_plain_agents_session_is_briefed_too(alex, url, fake, format):
    alex.says(ALLERGY)
    agent = Agent("Guide", model=agents_model(url, format))
    for number in range(4):
        if number == 2:
            alex.says("I use a wheelchair.", days_ago=0)
        await Runner.run(agent, f"Hello {number}", session=BackstorySession(alex.memory, user="alex", conversation="c"))
    counts = [(prompt.count(ALLERGY), prompt.count("wheelchair")) for prompt in map(prompt_of, fake.requests)]
    assert counts == [(1, 0), (1, 0), (1, 1), (1, 1)]
    assert broken_prefixes(fake.requests) == 0
    assert texts(alex.user.conversation("c"))[::2] == [f"Hello {number}" for number in range(4)]


def test_a_model_can_read_correct_and_dismiss_facts(alex):
    alex.says(ALLERGY, "I live in Lyon.")
    tools = MemoryTools(alex.user)
    allergy, home = json.loads(tools.call("profile", {}).text)["facts"]
    assert (allergy["text"], allergy["kind"]) == (ALLERGY, "health")
    assert not tools.call("remember", {"text": "Lives in Lille.", "replaces": home["id"]}).failed
    assert not tools.call("dismiss", {"id": allergy["id"]}).failed
    assert tools.call("dismiss", {"id": allergy["id"]}).failed
    assert alex.facts() == ["Lives in Lille."]


@pytest.mark.parametrize("tool", ["profile", "briefing"])
def test_a_stored_result_goes_with_the_fact_that_it_quotes(alex, tool):
    [entry] = alex.says(ALLERGY)
    call = {
        "role": "assistant",
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}],
    }
    chat = alex.user.conversation("c")
    chat.append([call, *MemoryTools(alex.user).results(call)])
    assert "cashews" in str(chat.entries())
    alex.user.forget(entry)
    assert "cashews" not in str(chat.entries())
