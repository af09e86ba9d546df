"""LangChain and LangGraph: `create_agent(model, middleware=[BackstoryMiddleware(memory, user=..., ...)])`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from backstory.aio import AsyncMemory
from backstory.clients.io import Blocking, Io, OnLoop, finish
from backstory.compaction.scribes import Unusable
from backstory.conversation import Conversation
from backstory.engine import Binding
from backstory.formats.context import is_context
from backstory.integrations._attach import Bindings, Id, origin
from backstory.integrations._carrier import Attachment, CarriedTurn, Context, Image, Item, Part, ToolCall, packed
from backstory.integrations._extras import needs
from backstory.memory import Memory
from backstory.records import Json

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.chat_models import BaseChatModel, init_chat_model
    from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.runtime import Runtime
    from pydantic_core import to_jsonable_python

_FRAMEWORK = "langchain"
_SIGNED_BLOCKS = ("thinking", "redacted_thinking", "reasoning_content")
_CUT_OFF = ("length", "max_tokens", "incomplete", "content_filter", "refusal")


class BackstoryMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Gives every model call of an agent its history, summary and recall, with or without a checkpointer.

    `user` and `conversation` are ids, or functions that take the run's `Runtime` and return one.
    """

    def __init__(self, memory: Memory | AsyncMemory, *, user: Id = None, conversation: Id = None) -> None:
        super().__init__()
        self._bindings = Bindings(memory, user, conversation)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        response: ModelResponse[Any] = finish(_call(self._bindings.of(request.runtime), request, handler, Blocking()))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        binding = self._bindings.of(request.runtime)
        response: ModelResponse[Any] = await _call(binding, request, handler, OnLoop(binding.workers))
        return response

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        if results := _last_results(state["messages"]):
            _append(self._bindings.of(runtime), results)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        if results := _last_results(state["messages"]):
            binding = self._bindings.of(runtime)
            await binding.workers.run(partial(_append, binding, results))


async def _call(binding: Binding, request: ModelRequest[Any], handler: Callable[..., Any], io: Io) -> Any:
    if binding.scope.passes_through:
        return await io.call(handler, request)
    turn = await io.work(partial(_begin, binding, request))
    while True:
        messages = await io.work(lambda: [_message(item) for item in turn.prompt()])
        try:
            response = await io.call(handler, request.override(messages=messages))
            break
        except Exception as error:
            await io.work(partial(turn.recover_or_raise, error))
    if reply := next((message for message in response.result if isinstance(message, AIMessage)), None):
        prompt_tokens = reply.usage_metadata["input_tokens"] if reply.usage_metadata else None
        await io.work(partial(turn.finish, _item(reply), response, prompt_tokens))
    return response


def _begin(binding: Binding, request: ModelRequest[Any]) -> CarriedTurn:
    model = request.model
    name = str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)
    fields = {
        "model": name,
        "system": _text(request.system_message) if request.system_message else None,
        "tools": [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in request.tools],
        "max_tokens": request.model_settings.get("max_tokens", getattr(model, "max_tokens", None)),
    }
    source = origin(_FRAMEWORK, model, name, _ask, Blocking())
    return CarriedTurn(binding, source, [_item(message) for message in request.messages], fields)


def _ask(model: BaseChatModel | str, instructions: str, text: str) -> str:
    chat = init_chat_model(model) if isinstance(model, str) else model
    reply = chat.invoke([SystemMessage(instructions), HumanMessage(text)])
    reasons = (reply.response_metadata.get(field) for field in ("finish_reason", "stop_reason", "stopReason", "status"))
    if any(str(reason).lower() in _CUT_OFF for reason in reasons):
        raise Unusable("the summary was cut off")
    return _text(reply)


def _last_results(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Return the results that end a run, as with structured output or `return_direct`. No model call carries them."""
    return list(takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages)))[::-1]


def _append(binding: Binding, results: list[AnyMessage]) -> None:
    if binding.scope.conversation is not None:
        carried = [packed(_item(message), _FRAMEWORK) for message in results]
        Conversation(binding, binding.scope.conversation).append(carried, format="anthropic")


def _item(message: BaseMessage) -> Item:
    if isinstance(message, AIMessage):
        return _reply(message)
    parts = [_part(block) for block in ([message.content] if isinstance(message.content, str) else message.content)]
    if isinstance(message, ToolMessage):
        failed = {"status": message.status} if message.status != "success" else None
        return Item("tool", parts, failed, call_id=message.tool_call_id)
    return Item("system" if isinstance(message, SystemMessage) else "user", parts, name=message.name)


def _reply(message: AIMessage) -> Item:
    calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
    calls += [ToolCall(call["id"] or "", call["name"] or "", {}) for call in message.invalid_tool_calls]
    signed = [block for block in message.content if isinstance(block, dict) and _is_signed(block, message)]
    thinking = "".join(block.get("thinking") or block.get("reasoning") or "" for block in signed) if signed else None
    fields = message.model_dump(exclude={"type", "usage_metadata"}, exclude_defaults=True)
    return Item("assistant", [_text(message)], _json(fields), calls=calls, thinking=thinking)


def _is_signed(block: str | Json, message: AIMessage) -> bool:
    if isinstance(block, str):
        return False
    kind = block["value"].get("type") if block.get("type") == "non_standard" else block.get("type")
    by_claude = message.response_metadata.get("model_provider") in ("anthropic", "bedrock", "bedrock_converse")
    return kind in _SIGNED_BLOCKS or (kind == "reasoning" and by_claude)


def _part(block: str | Json) -> Part:
    if isinstance(block, str):
        return block
    if is_context(block):
        return Context(block["text"])
    return block["text"] if block.get("type") == "text" else Attachment(_json(block))


def _text(message: BaseMessage) -> str:
    return "".join(message.text)  # a plain string, which `text` is not


def _json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)


def _message(item: Item) -> AnyMessage:
    if item.role == "assistant" and item.native is None:
        calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in item.calls]
        return AIMessage(item.text, tool_calls=calls)
    if item.role == "assistant":
        reply = AIMessage(**item.native)
        if item.thinking is None and isinstance(reply.content, list):
            reply.content = [block for block in reply.content if not _is_signed(block, reply)]
        return reply
    plain = len(item.parts) < 2 and all(isinstance(part, str) for part in item.parts)
    content: Any = item.text if plain else [_block(part) for part in item.parts]
    if item.role == "tool":
        return ToolMessage(content, tool_call_id=item.call_id, name=item.name, **(item.native or {}))
    return SystemMessage(content) if item.role == "system" else HumanMessage(content, name=item.name)


def _block(part: Part) -> Any:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url}}
    return part.native if isinstance(part, Attachment) else {"type": "text", "text": part}
