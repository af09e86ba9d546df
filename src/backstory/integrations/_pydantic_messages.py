"""Turns pydantic-ai's messages into items and back."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from backstory.formats.context import is_context
from backstory.integrations._carrier import Attachment, Context, Image, Item, Part, ToolCall
from backstory.records import Json

_REPLY_FIELDS = {"kind", "parts", "model_name", "provider_name", "provider_url", "provider_details", "canonical_system"}


def items_of(messages: Iterable[ModelMessage]) -> Iterator[Item]:
    for message in messages:
        if isinstance(message, ModelResponse):
            yield reply_item(message)
        else:
            # Nothing may come between a call and its results.
            yield from sorted(map(_request_item, message.parts), key=lambda item: item.role != "tool")


def reply_item(response: ModelResponse) -> Item:
    calls = [ToolCall(call.tool_call_id, call.tool_name, call.args_as_dict()) for call in response.tool_calls]
    signed = [part.content for part in response.parts if isinstance(part, ThinkingPart) and _is_signed(part)]
    native = ModelMessagesTypeAdapter.dump_python([response], mode="json", include={0: _REPLY_FIELDS})[0]
    return Item("assistant", [response.text or ""], native, calls=calls, thinking="".join(signed) if signed else None)


def suspended_tail(messages: list[ModelMessage]) -> list[ModelResponse]:
    """Return the unfinished response that the messages ask the model to continue, if there is one."""
    return [last for last in messages[-1:] if isinstance(last, ModelResponse) and last.state == "suspended"]


def whole_response(messages: list[ModelMessage], response: ModelResponse) -> ModelResponse:
    """Join a response to the one that it continues. One that was polled for has the same id, and is whole already."""
    for begun in suspended_tail(messages):
        if begun.model_name == response.model_name and begun.provider_response_id != response.provider_response_id:
            return replace(response, parts=[*begun.parts, *response.parts])
    return response


def messages_of(items: Iterable[Item]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for item in items:
        if item.role == "assistant":
            messages.append(_response(item))
        elif messages and isinstance(last := messages[-1], ModelRequest):
            last.parts = [*last.parts, _request_part(item)]
        else:
            messages.append(ModelRequest([_request_part(item)]))
    return messages


def _is_signed(part: ModelResponsePart) -> bool:
    return isinstance(part, ThinkingPart) and part.provider_name in ("anthropic", "bedrock")


def _request_item(part: ModelRequestPart) -> Item:
    if isinstance(part, UserPromptPart):
        content = [part.content] if isinstance(part.content, str) else part.content
        # Providers take only a few cache breakpoints, so stored ones must not pile up.
        return Item("user", [_part(each) for each in content if not isinstance(each, CachePoint)])
    if isinstance(part, ToolReturnPart):
        plain = isinstance(part.content, str) and part.outcome == "success" and part.tool_kind is None
        parts: list[Part] = [part.model_response_str(), *(Attachment(None) for _ in part.files)]
        return Item("tool", parts, None if plain else _dumped(part), call_id=part.tool_call_id)
    native = _dumped(part)
    return Item("system", [native["content"]] if isinstance(native.get("content"), str) else [], native)


def _part(content: UserContent) -> Part:
    if isinstance(content, TextContent) and is_context(content.metadata):
        return Context(content.content)
    if isinstance(content, str | TextContent):
        return content if isinstance(content, str) else content.content
    return Attachment(_dumped(UserPromptPart([content]))["content"][0])


def _request_part(item: Item) -> ModelRequestPart:
    if item.native is not None:
        part: ModelRequestPart = _loaded(item.native)
        return part
    plain = len(item.parts) < 2 and all(isinstance(part, str) for part in item.parts)
    content = item.text if plain else [_content(part) for part in item.parts]
    return ToolReturnPart(item.name or "", content, item.call_id) if item.role == "tool" else UserPromptPart(content)


def _content(part: Part) -> UserContent:
    if isinstance(part, Image):
        return BinaryContent.from_data_uri(part.url) if part.url.startswith("data:") else ImageUrl(part.url)
    if isinstance(part, Attachment):
        content: UserContent = _loaded({"part_kind": "user-prompt", "content": [part.native]}).content[0]
        return content
    return part.text if isinstance(part, Context) else part


def _response(item: Item) -> ModelResponse:
    if item.native is None:
        calls = [ToolCallPart(call.name, call.arguments, call.id) for call in item.calls]
        return ModelResponse([TextPart(item.text), *calls] if item.text else calls)
    response: Any = ModelMessagesTypeAdapter.validate_python([item.native])[0]
    kept = [part for part in response.parts if item.thinking is not None or not _is_signed(part)]
    loaded: ModelResponse = response if len(kept) == len(response.parts) else replace(response, parts=kept)
    return loaded


def _dumped(part: ModelRequestPart) -> Json:
    native: Json = ModelMessagesTypeAdapter.dump_python([ModelRequest([part])], mode="json")[0]["parts"][0]
    native.pop("timestamp", None)  # or the same system prompt would differ from run to run
    return native


def _loaded(native: Json) -> Any:
    return ModelMessagesTypeAdapter.validate_python([{"kind": "request", "parts": [native]}])[0].parts[0]
