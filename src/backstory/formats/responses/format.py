"""Reads and writes its messages, requests and answers."""

from collections.abc import Sequence
from typing import Any

from backstory.formats.base import (
    THINKING,
    Format,
    Reply,
    json_text,
    json_tokens,
    portable_text,
    readable,
    text_field,
    unknown_role,
    without,
)
from backstory.formats.reading import IMAGE_TOKENS, Call, Content, Reading, Result
from backstory.formats.responses.stream import ResponsesFold
from backstory.records import Json

_ROLES = ("system", "developer", "user", "assistant")
_SETTINGS = frozenset(
    {"additional_tools", "compaction_trigger", "configuration_update", "current_time_reminder", "reasoning_deadline"}
)
_ENVELOPE = ("type", "id", "call_id", "name", "status")
_CIPHER_BYTES_PER_TOKEN = 8


class Responses(Format):
    name = "responses"
    path = "/responses"
    fold = ResponsesFold
    messages_field = "input"
    prompt_fields = ("instructions", "tools", "text")
    cap_fields = ("max_output_tokens",)
    text_part = "input_text"
    one_message_per_reply = False

    def _read(self, message: Json) -> Reading:
        kind = message.get("type") or ("item_reference" if message.keys() == {"id"} else "message")
        if kind == "message":
            role = message["role"]
            if role not in _ROLES:
                raise unknown_role(role, _ROLES)
            return Reading("system" if role == "developer" else role, _content(message.get("content") or ""))
        if kind in _SETTINGS:
            return Reading("system", hidden_tokens=json_tokens(message), silent=True)
        if kind == "mcp_approval_request" or (kind.endswith("_call") and message.get("call_id")):
            return Reading("assistant", calls=(_call(kind, message),))
        if kind == "mcp_approval_response" or kind.endswith("_call_output") or _is_search_result(message):
            call_id = message.get("call_id") or message.get("approval_request_id") or message["id"]
            return Reading("tool", results=(Result(text_field(call_id), _output(message)),))
        summary = "" if kind == "compaction" else None
        return Reading("assistant", hidden_tokens=_hidden_tokens(message), silent=True, summary=summary)

    def write(self, reading: Reading) -> list[Json]:
        text = portable_text(reading.content)
        content: Any = text
        if reading.role == "user" and reading.content.images:
            images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in reading.content.images]
            content = [{"type": "input_text", "text": text}, *images] if text else images
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in reading.calls
        ]
        return [{"type": "message", "role": reading.role, "content": content}, *calls] if content else calls

    def write_result(self, result: Result) -> Json:
        return {"type": "function_call_output", "call_id": result.id, "output": result.content.described()}

    def replay(self, messages: Sequence[Json], *, stateless: bool) -> list[Json]:
        items = list(messages)
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        if stateless and any(_is_bare_reasoning(item) for item in items):
            # An item's id ties it to the reasoning before it, so the ids go with the reasoning.
            return [
                without(item, "id") if item.get("type", "message") in ("message", "function_call") else item
                for item in items
                if item.get("type") != "reasoning"
            ]
        return items

    def unsaid(self, message: Json) -> list[tuple[str, str]]:
        if message.get("type") == "reasoning":
            parts = [*(message.get("summary") or ()), *(message.get("content") or ())]
            return [(THINKING, _content(parts).text)]
        is_unread = self.read(message).silent
        return [(message.get("type", "item_reference"), readable(without(message, "type")))] if is_unread else []

    def spelled_out(self, messages: list[Json]) -> list[Json]:
        # llama.cpp refuses an assistant's message without its type.
        return [{"type": "message"} | item if item.get("role") == "assistant" else item for item in messages]

    def reply(self, body: Json) -> Reply | None:
        if body.get("status") in ("failed", "cancelled") or not isinstance(body.get("output"), list):
            return None
        usage = body.get("usage") or {}
        return Reply(
            body["output"],
            None if any(map(_is_of_a_server_tool, body["output"])) else usage.get("input_tokens"),
            tuple(filter(None, [body.get("id"), _conversation_id(body)])),
            capped=body.get("status") == "incomplete",
            reply_tokens=usage.get("output_tokens") or 0,
        )

    def error_event(self, error: Json, status: int) -> tuple[str | None, Json]:
        flat = {"type": "error", "code": error["code"], "message": error["message"], "param": None}
        return "error", self.error_body(error, status) | flat

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        # A strict schema can have no optional arguments.
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}

    def ask(self, model: str, instructions: str | None, text: str) -> Json:
        messages = [{"role": "user", "content": text}]
        return {"model": model, "instructions": instructions, "input": messages, "store": False}

    def messages(self, body: Json) -> list[Any]:
        given = body.get("input")
        if isinstance(given, str):
            return [{"role": "user", "content": given}]
        return [] if given is None else super().messages(body)

    def is_stateless(self, body: Json) -> bool:
        return body.get("store") is False

    def provider_has_history(self, body: Json) -> bool:
        return bool(body.get("previous_response_id") or body.get("conversation"))

    def continues(self, body: Json) -> str | None:
        return str(body.get("previous_response_id") or "") or _conversation_id(body)


def _conversation_id(body: Json) -> str | None:
    named = body.get("conversation")
    return str((named.get("id") if isinstance(named, dict) else named) or "") or None


def _content(content: Any) -> Content:
    if isinstance(content, str):
        return Content(content)
    texts, images, files = [], [], 0
    for part in content:
        if "text" in part or "refusal" in part:
            texts.append(part.get("text") or part.get("refusal") or "")
        elif part.get("image_url"):
            images.append(part["image_url"])
        else:
            files += 1
    return Content("\n".join(texts), tuple(images), files)


def _call(kind: str, item: Json) -> Call:
    plain = kind == "function_call"
    arguments = (item.get("arguments") or "") if plain else without(item, *_ENVELOPE)
    return Call(text_field(item.get("call_id") or item["id"]), item.get("name") or kind, json_text(arguments), plain)


def _output(item: Json) -> Content:
    output = item.get("output", without(item, *_ENVELOPE))
    if item["type"] == "computer_call_output":
        return _content([output])
    if item["type"] in ("function_call_output", "custom_tool_call_output"):
        return _content(output)
    return Content(json_text(output))


def _is_of_a_server_tool(item: Json) -> bool:
    return item.get("type", "message") not in ("message", "reasoning") and not item.get("call_id")


def _is_search_result(item: Json) -> bool:
    return item["type"] == "tool_search_output" and bool(item.get("call_id"))


def _is_bare_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning" and not (item.get("encrypted_content") or item.get("content"))


def _hidden_tokens(item: Json) -> int:
    if item.get("type") == "image_generation_call":
        return IMAGE_TOKENS
    cipher = len(item.get("encrypted_content") or "") // _CIPHER_BYTES_PER_TOKEN
    return cipher + json_tokens(without(item, "encrypted_content", *_ENVELOPE))
