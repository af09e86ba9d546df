"""A turn through each framework integration, beside the framework's own way to keep a conversation.

A figure is the median time of a whole turn, framework and HTTP included, over the ten turns around that length of a
growing conversation. The model answers at once. Backstory runs with its defaults: SQLite, recall and the encoder.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import agents
import httpx
import pydantic_ai
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, AgentInterface, Role, SendMessageRequest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import AsyncOpenAI
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from starlette.applications import Starlette

from backstory import Memory
from backstory.integrations.a2a import BackstoryExecutor
from backstory.integrations.langchain import BackstoryMiddleware
from backstory.integrations.openai_agents import BackstorySession
from backstory.integrations.pydantic_ai import BackstoryCapability
from benchmarks.instant_model import instant_model
from benchmarks.timing import header, row, sentences

LENGTHS = (20, 200)
SCOPE = {"user": "alex", "conversation": "chat"}

# Each function returns a way to take a turn: with Backstory, or if `memory` is None, without it.


def openai_agents(url, memory, folder):
    agent = agents.Agent("Guide", model=agents.OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="x")))
    session = BackstorySession(memory, **SCOPE) if memory else agents.SQLiteSession("chat", folder / "agents.db")
    config = session.run_config() if memory else None
    return lambda text: agents.Runner.run(agent, text, session=session, run_config=config)


def langchain(url, memory, folder):
    options = {"middleware": [BackstoryMiddleware(memory, **SCOPE)]} if memory else {"checkpointer": InMemorySaver()}
    agent = create_agent(ChatOpenAI(model="m", base_url=url, api_key="x"), **options)
    return lambda text: agent.ainvoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "chat"}})


def pydantic(url, memory, folder):
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="x"))
    if memory:
        return pydantic_ai.Agent(model, capabilities=[BackstoryCapability(memory, **SCOPE)]).run
    agent, store = pydantic_ai.Agent(model), InMemoryConversationStore()

    async def turn(text):
        earlier = await store.load("chat")
        options = {"conversation": earlier} if earlier else {"conversation_id": "chat"}
        await store.save(await agent.run(text, usage_limits=pydantic_ai.UsageLimits(request_limit=None), **options))

    return turn


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_text_message(context.get_user_input()[::-1]))

    async def cancel(self, context, event_queue):
        """An answer is immediate, so there is nothing to cancel."""


def a2a(url, memory, folder):
    interface = AgentInterface(url="http://127.0.0.1/", protocol_binding="JSONRPC", protocol_version="1.0")
    card = AgentCard(
        name="Echo",
        description="Echoes.",
        version="1",
        supported_interfaces=[interface],
        capabilities={"streaming": False},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "echo", "name": "Echo", "description": "Echoes.", "tags": ["echo"]}],
    )
    handler = DefaultRequestHandler(BackstoryExecutor(Echo(), memory) if memory else Echo(), InMemoryTaskStore(), card)
    http = httpx.AsyncClient(transport=httpx.ASGITransport(Starlette(routes=create_jsonrpc_routes(handler, "/"))))
    client = ClientFactory(ClientConfig(httpx_client=http)).create(card)

    async def turn(text):
        message = new_text_message(text, context_id="chat", role=Role.ROLE_USER)
        return [response async for response in client.send_message(SendMessageRequest(message=message))]

    return turn


CASES = [
    ("OpenAI Agents", openai_agents, "SQLiteSession"),
    ("LangChain", langchain, "InMemorySaver"),
    ("pydantic-ai", pydantic, "InMemoryConversationStore"),
    ("A2A (anonymous caller, no model)", a2a, "no history"),
]


async def compare(make, url, folder):
    """Return each turn's time without Backstory and with it. They alternate, so that noise falls on both."""
    with Memory(folder / f"{make.__name__}.db") as memory:
        sides, texts = {make(url, None, folder): [], make(url, memory, folder): []}, sentences("questions")
        for _ in range(LENGTHS[-1] // 2 + 5):
            text = next(texts)
            for turn, times in sides.items():
                began = time.perf_counter()
                await turn(text)
                times.append((time.perf_counter() - began) * 1000)
                memory.flush()  # indexing runs between a person's turns
    return sides.values()


async def run():
    header("Framework", "Messages", "Its own way", "ms", "Backstory, ms")
    with instant_model() as url, tempfile.TemporaryDirectory() as folder:
        for name, make, own in CASES:
            sides = await compare(make, f"{url}/v1", Path(folder))
            for length in LENGTHS:
                row(name, length, own, *(statistics.median(times[length // 2 - 5 :][:10]) for times in sides))


def main():
    asyncio.run(run())


if __name__ == "__main__":
    main()
