import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from backstory import AsyncMemory, InvalidInput, Memory
from backstory.integrations.tools import MemoryTools
from backstory.testing import Call, Reply


def ask(fake, format, messages, tools):
    """Return the reply as the SDK gives it, and as a list to send back."""
    if format == "chat":
        message = fake.openai().chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
        return message, [message.model_dump(exclude={"annotations"}, exclude_none=True)]
    if format == "responses":
        output = fake.openai().responses.create(model="m", input=messages, tools=tools).output
        return output, output
    message = fake.anthropic().messages.create(model="m", max_tokens=100, messages=messages, tools=tools)
    return message, [{"role": "assistant", "content": message.content}]


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
def test_a_model_keeps_finds_and_forgets_notes(memory, fake, format):
    tools, messages = MemoryTools(memory.user("alex")), [{"role": "user", "content": "Keep track."}]

    def step(*calls):
        fake.script(Reply(calls=calls) if calls else "Done.")
        reply, resent = ask(fake, format, messages, tools.definitions(format))
        messages.extend([*resent, *tools.results(reply, format)])

    step(*(Call("remember", {"text": f"Resume at chapter {n}.", "key": "handoff"}) for n in (2, 3)))
    [note] = memory.user("alex").notes()
    step(Call("search", {"query": "Which chapter?"}))
    assert "chapter 3" in json.dumps(messages[-1])
    assert note.id in json.dumps(messages[-1])
    step(Call("forget", {"id": note.id}))
    step()
    assert (memory.user("alex").notes(), fake.refusals) == ([], [])


def test_calls_to_other_tools_are_left_to_the_application(memory, fake):
    fake.script(Reply(calls=[Call("weather", {}), Call("search", {"query": "rain", "limit": None}, id="ours")]))
    reply, _ = ask(fake, "chat", [{"role": "user", "content": "Rain?"}], [])
    results = MemoryTools(memory.user("alex")).results(reply)
    assert results == [{"role": "tool", "tool_call_id": "ours", "content": '{"results":[]}'}]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("search", {"query": "x", "user": "sam"}, "unknown field `user`"),
        ("search", {"query": "x", "limit": 10**6}, "<= 50"),
        ("search", '{"query": ', "truncated"),
        ("search", "[]", "Expected `object`"),
        ("remember", "", "missing required field `text`"),
        ("remember", {"text": " "}, "note"),
        ("forget", {"id": "nothing"}, "Nothing has that id"),
        ("erase", {}, "there is no"),
    ],
)
def test_a_models_mistake_is_told_to_the_model(memory, name, arguments, cause):
    outcome = MemoryTools(memory.user("alex")).call(name, arguments)
    assert outcome.failed
    assert cause in json.loads(outcome.text)["error"]


def test_another_users_memory_is_out_of_reach(memory):
    sam, tools = memory.user("sam"), MemoryTools(memory.user("alex"))
    note, [entry] = sam.remember("Sam likes sushi."), sam.conversation("lunch").append("I like sushi.")
    assert json.loads(tools.call("search", {"query": "sushi"}).text) == {"results": []}
    assert [tools.call("forget", {"id": id}).failed for id in (note.id, entry.id)] == [True, True]
    assert len(sam.search("sushi")) == 2
    with pytest.raises(InvalidInput, match="named user"):
        MemoryTools(memory.user(None))


@pytest.mark.anyio
async def test_the_tools_can_be_awaited():
    async with AsyncMemory("memory://", embedder=None) as memory:
        reply = {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "remember", "input": {"text": "Tea."}}],
        }
        [result] = await MemoryTools(memory.user("alex")).aresults(reply, "anthropic")
        [note] = await memory.user("alex").notes()
        assert note.id in result["content"][0]["content"]


@pytest.mark.anyio
async def test_the_official_mcp_client_drives_the_command(tmp_path):
    store = str(tmp_path / "memory.db")
    with Memory(store, embedder=None) as memory:
        memory.user("alex").conversation("trip").append("I am allergic to peanuts.")
        memory.user("sam").remember("Sam is allergic to cats.")
    arguments = ["-c", "from backstory.cli import main; main()", "mcp", "--store", store, "--user", "alex"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    async with Client(server) as client:

        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            return result.is_error, json.loads(result.content[0].text)

        listed = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
        assert listed == {"search": True, "profile": True, "briefing": True, "mentions": True} | dict.fromkeys(
            ["remember", "forget", "dismiss"], False
        )
        assert "peanuts" in (await call("briefing"))[1]["briefing"]
        _, note = await call("remember", text="Alex is allergic to pollen.")
        _, found = await call("search", query="allergic")
        assert {hit["text"] for hit in found["results"]} == {"I am allergic to peanuts.", "Alex is allergic to pollen."}
        assert await call("forget", id=note["id"]) == (False, {"forgotten": note["id"]})
        assert (await call("search", query="allergic", user="sam"))[0]
    with Memory(store, embedder=None) as memory:
        assert memory.user("alex").notes() == []
