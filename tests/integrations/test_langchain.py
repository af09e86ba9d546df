import json
from dataclasses import dataclass

import pytest
from agent_apps import langchain_model, weather
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from backstory import Memory, StoreError
from backstory.integrations.langchain import BackstoryMiddleware
from backstory.stores import open_store
from backstory.testing import Call, FakeProvider, Reply

THREAD = {"configurable": {"thread_id": "trip"}}
PIXEL = "data:image/png;base64,iVBORw0KGgo="


@dataclass
class Caller:
    name: str


@dataclass
class Plan:
    city: str


def agent_of(memory, url, format="chat", user="alex", conversation="trip", **options):
    middleware = BackstoryMiddleware(memory, user=user, conversation=conversation)
    return create_agent(langchain_model(url, format), middleware=[middleware], **options)


def asking(content):
    return {"messages": [{"role": "user", "content": content}]}


def test_one_agent_serves_many_users(memory, fake, url):
    agent = agent_of(
        memory,
        url,
        user=lambda runtime: runtime.context.name,
        conversation=lambda runtime: runtime.execution_info.thread_id,
        context_schema=Caller,
    )
    for name in "alex", "sam", "alex":
        agent.invoke(asking(f"I am {name}"), {"configurable": {"thread_id": f"{name}-1"}}, context=Caller(name))
    assert [message["content"] for message in fake.requests[-1].messages] == ["I am alex", "reply 1", "I am alex"]
    assert [info.id for info in memory.user("sam").conversations()] == ["sam-1"]


def test_with_no_scope_nothing_is_touched(memory, fake, url):
    agent_of(memory, url, user=None, conversation=None).invoke(asking("Hello there"))
    assert (len(fake.requests), memory.users()) == (1, [])


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver], ids=["alone", "checkpointed"])
@pytest.mark.parametrize("ending", ["structured", "direct"])
def test_results_that_end_a_run_are_stored_once(memory, fake, url, checkpointer, ending):
    options, name = {"response_format": ToolStrategy(Plan)}, "Plan"
    if ending == "direct":
        options, name = {"tools": [tool(weather, return_direct=True)]}, "weather"
    agent = agent_of(memory, url, checkpointer=checkpointer and checkpointer(), **options)
    for _ in range(3):
        fake.script(Reply(calls=[Call(name, {"city": "Oslo"})]))
        agent.invoke(asking("Where to?"), THREAD)
    results = [message["content"] for message in fake.requests[-1].messages if message["role"] == "tool"]
    assert ["Oslo" in result for result in results] == [True, True]
    assert len(memory.user("alex").conversation("trip").entries()) == 9


def test_a_checkpoint_never_holds_what_was_recalled(memory, fake, url):
    memory.user("alex").remember("Alex is allergic to peanuts.")
    agent = agent_of(memory, url, checkpointer=InMemorySaver())
    agent.invoke(asking("What am I allergic to?"), THREAD)
    assert "peanuts" in json.dumps(fake.requests[0].messages)
    assert "peanuts" not in str(agent.get_state(THREAD).values)


def test_images_come_back_whoever_stored_them(memory, fake, url):
    content = [{"type": "image_url", "image_url": {"url": PIXEL}}, {"type": "text", "text": "What is this?"}]
    memory.user("alex").conversation("trip").append({"role": "user", "content": content})
    for question in content, "And now?":
        agent_of(memory, url).invoke(asking(question))
    assert [message["content"] for message in fake.requests[-1].messages[:2]] == [content, content]


def test_a_summary_is_not_streamed_to_the_reader(open_memory):
    memory = open_memory(context_tokens=1000)
    fake = FakeProvider(respond=lambda request: "A trip." if "running summary" in str(request.body) else "Noted.")
    with fake.serve() as url:
        agent = agent_of(memory, url)
        for _ in range(10):
            shown = ""
            for chunk, _ in agent.stream(asking("We talked it over. " * 25), stream_mode="messages"):
                shown += chunk.text
            memory.flush()
            assert shown == "Noted."
    summaries = [request for request in fake.requests if "running summary" in str(request.body)]
    assert summaries
    assert not any(request.body.get("stream") for request in summaries)


def test_a_failed_save_carries_the_answer(url):
    def full(*_):
        raise StoreError("The disk is full.")

    store = open_store("memory://")
    store.commit = full
    with Memory(store, recall=False) as memory, pytest.raises(StoreError) as raised:
        agent_of(memory, url).invoke(asking("Hello there"))
    assert raised.value.reply.result[0].text == "reply 1"
