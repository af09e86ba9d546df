"""pydantic-ai: `Agent(model, capabilities=[BackstoryCapability(memory, user=..., conversation=...)])`."""

import copy
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any, Self, TypeVar, cast

from backstory.aio import AsyncMemory
from backstory.clients.io import OnLoop
from backstory.compaction.scribes import Unusable
from backstory.conversation import Conversation
from backstory.engine import Binding
from backstory.integrations._attach import Bindings, Id, origin
from backstory.integrations._carrier import CarriedTurn, packed
from backstory.integrations._extras import needs
from backstory.memory import Memory

with needs("pydantic-ai"):
    import anyio
    from pydantic_ai import AgentRunResult, ModelMessage, ModelRequest, ModelResponse, ModelSettings, RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.direct import model_request
    from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.usage import RequestUsage

    from backstory.integrations._pydantic_messages import (
        items_of,
        messages_of,
        reply_item,
        suspended_tail,
        whole_response,
    )

T = TypeVar("T")

_FRAMEWORK = "pydantic-ai"


class BackstoryCapability(AbstractCapability[Any]):
    """Gives every model request of an agent its history, summary and recall, with or without `message_history`.

    `user` and `conversation` are ids, or functions that take the run's `RunContext` and return one.
    """

    def __init__(self, memory: Memory | AsyncMemory, *, user: Id = None, conversation: Id = None) -> None:
        super().__init__()
        self._bindings = Bindings(memory, user, conversation)
        self._binding: Binding | None = None  # set on the copy that serves one run

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # an agent spec cannot hold a Memory

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        bound = copy.copy(self)
        bound._binding = self._bindings.of(ctx)  # noqa: SLF001
        return bound

    def get_wrapper_model(self, model: Model) -> Model | None:
        return (
            None if self._binding is None or self._binding.scope.passes_through else _Remembering(model, self._binding)
        )

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        """Store the results that end a run, as with an output tool. No model request carries them."""
        binding, last = self._binding, result.new_messages()[-1:]
        results = [packed(item, _FRAMEWORK) for item in items_of(last) if item.role == "tool"]
        if results and binding and binding.scope.conversation is not None:
            append = partial(Conversation(binding, binding.scope.conversation).append, results, format="anthropic")
            await binding.workers.run(append)
        return result


class _Remembering(WrapperModel):
    def __init__(self, wrapped: Model, binding: Binding) -> None:
        super().__init__(wrapped)
        self._binding, self._work = binding, binding.workers.run

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        return messages  # the log keeps them as they are, and the whole prompt is prepared for its model later

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        prepared = self.wrapped.prepare_messages(messages, model_request_parameters)
        return await self.wrapped.count_tokens(prepared, model_settings, model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        def send(prompt: list[ModelMessage]) -> Awaitable[ModelResponse]:
            return self.wrapped.request(prompt, model_settings, model_request_parameters)

        turn, response = await self._send(messages, model_settings, model_request_parameters, send)
        await self._finish(turn, whole_response(messages, response), interrupted=False)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with AsyncExitStack() as stack:

            async def send(prompt: list[ModelMessage]) -> StreamedResponse:
                opening = self.wrapped.request_stream(prompt, model_settings, model_request_parameters, run_context)
                return await _started(await stack.enter_async_context(opening))

            turn, stream = await self._send(messages, model_settings, model_request_parameters, send)
            try:
                yield stream
            finally:
                response = whole_response(messages, stream.get())
                with anyio.CancelScope(shield=True):
                    await self._finish(turn, response, interrupted=response.state in ("incomplete", "interrupted"))

    async def _send(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        send: Callable[[list[ModelMessage]], Awaitable[T]],
    ) -> tuple[CarriedTurn, T]:
        binding, tools = self._binding, [*parameters.function_tools, *parameters.output_tools]
        fields = {
            "model": self.model_name,
            "system": "\n\n".join(part.content for part in parameters.instruction_parts or ()),
            "tools": [{"name": t.name, "description": t.description, "input": t.parameters_json_schema} for t in tools],
            "max_tokens": ((self.settings or {}) | (settings or {})).get("max_tokens"),
        }
        source = origin(_FRAMEWORK, self.wrapped, self.model_name, _ask, OnLoop(binding.workers))
        suspended = suspended_tail(messages)
        asked = messages[: len(messages) - len(suspended)]
        turn = await self._work(lambda: CarriedTurn(binding, source, list(items_of(asked)), fields))
        while True:
            prompt = await self._work(lambda: [*messages_of(turn.prompt()), *suspended])
            try:
                return turn, await send(self.wrapped.prepare_messages(prompt, parameters))
            except Exception as error:
                await self._work(partial(turn.recover_or_raise, error))

    async def _finish(self, turn: CarriedTurn, response: ModelResponse, interrupted: bool) -> None:
        if response.state != "suspended":
            prompt_tokens = response.usage.input_tokens or None
            await self._work(lambda: turn.finish(reply_item(response), response, prompt_tokens, interrupted))


async def _started(stream: StreamedResponse) -> StreamedResponse:
    """Wait for the first event and put it back, since OpenAI's Responses API reports an overflow inside the stream."""
    events = aiter(stream)
    first = await anext(events, None)

    async def all_events() -> AsyncGenerator[Any]:
        async with aclosing(cast(AsyncGenerator[Any], events)):
            if first is not None:
                yield first
            async for event in events:
                yield event

    stream._event_iterator = all_events()
    return stream


async def _ask(model: Model | str, instructions: str, text: str) -> str:
    async with infer_model(model) as entered:
        response = await model_request(entered, [ModelRequest.user_text_prompt(text, instructions=instructions)])
    if response.finish_reason in ("length", "content_filter"):
        raise Unusable("the summary was cut off")
    return response.text or ""
