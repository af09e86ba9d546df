"""One small agent with a `weather` tool in each framework, behind one interface, talking to a server on loopback."""

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import RemoveMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import AsyncOpenAI
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.messages import TextContent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.openai import OpenAIResponsesModel as PydanticResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from backstory import context
from backstory.integrations.langchain import BackstoryMiddleware
from backstory.integrations.openai_agents import BackstorySession
from backstory.integrations.pydantic_ai import BackstoryCapability

INSTRUCTIONS = "Be brief."


def weather(city: str) -> str:
    """Tell the weather."""
    return f"Rain in {city}. " + "Drizzle follows. " * 20


def agents_model(url, format):
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0)
    return (OpenAIResponsesModel if format == "responses" else OpenAIChatCompletionsModel)("fake", client)


def langchain_model(url, format):
    shared = {"model": "fake", "api_key": "any", "max_retries": 0}
    if format == "anthropic":
        return ChatAnthropic(base_url=url, max_tokens=200, **shared)
    return ChatOpenAI(base_url=f"{url}/v1", use_responses_api=format == "responses", **shared)


def pydantic_model(url, format):
    if format == "anthropic":
        provider = AnthropicProvider(base_url=url, api_key="any")
        return AnthropicModel("fake", provider=provider, settings={"max_tokens": 200})
    provider = OpenAIProvider(base_url=f"{url}/v1", api_key="any")
    if format == "responses":
        return PydanticResponsesModel("fake", provider=provider, settings={"openai_send_reasoning_ids": True})
    return OpenAIChatModel("fake", provider=provider)


class OpenAIAgents:
    def __init__(self, memory, url, format, *, stream=False, user="alex", conversation="trip"):
        self.model = agents_model(url, format)
        self.agent = Agent("Guide", instructions=INSTRUCTIONS, model=self.model, tools=[function_tool(weather)])
        self.session, self.stream = BackstorySession(memory, user=user, conversation=conversation), stream

    async def say(self, text):
        options = {"session": self.session, "run_config": self.session.run_config(), "max_turns": 100}
        if not self.stream:
            return (await Runner.run(self.agent, text, **options)).final_output
        run = Runner.run_streamed(self.agent, text, **options)
        async for _ in run.stream_events():
            pass
        return run.final_output

    def with_context(self, document, text):
        return [{"role": "user", "content": [context(document), {"type": "input_text", "text": text}]}]


class LangChain:
    def __init__(self, memory, url, format, *, stream=False, own_history=False, user="alex", conversation="trip"):
        self.agent = create_agent(
            langchain_model(url, format),
            [weather],
            system_prompt=INSTRUCTIONS,
            middleware=[BackstoryMiddleware(memory, user=user, conversation=conversation)],
            checkpointer=InMemorySaver() if own_history else None,
        )
        self.stream = stream

    async def say(self, text):
        given = {"messages": [{"role": "user", "content": text}]}, {"configurable": {"thread_id": "thread"}}
        if not self.stream:
            return (await self.agent.ainvoke(*given))["messages"][-1].text
        chunks = self.agent.astream(*given, stream_mode="messages")
        return "".join([chunk.text async for chunk, origin in chunks if origin["langgraph_node"] == "model"])

    def with_context(self, document, text):
        return [context(document), {"type": "text", "text": text}]

    async def remove(self, start, stop):
        thread = {"configurable": {"thread_id": "thread"}}
        messages = (await self.agent.aget_state(thread)).values["messages"][start:stop]
        await self.agent.aupdate_state(thread, {"messages": [RemoveMessage(id=message.id) for message in messages]})


class PydanticAI:
    def __init__(self, memory, url, format, *, stream=False, own_history=False, capabilities=(), **scope):
        capabilities = [BackstoryCapability(memory, **{"user": "alex", "conversation": "trip"} | scope), *capabilities]
        model = pydantic_model(url, format)
        self.agent = PydanticAgent(model, instructions=INSTRUCTIONS, tools=[weather], capabilities=capabilities)
        self.stream, self.own_history, self.history = stream, own_history, None

    async def say(self, text):
        if self.stream:
            async with self.agent.run_stream(text, message_history=self.history) as run:
                answer = await run.get_output()
        else:
            run = await self.agent.run(text, message_history=self.history)
            answer = run.output
        self.history = run.all_messages() if self.own_history else None
        return answer

    def with_context(self, document, text):
        return [TextContent(document, metadata={"backstory": "context"}), text]

    async def remove(self, start, stop):
        del self.history[start:stop]
