"""Reads and writes its messages, requests and answers."""

import re
from collections.abc import Sequence
from typing import Any

from backstory import tokens
from backstory.formats.base import (
    THINKING,
    Format,
    Reply,
    json_text,
    portable_text,
    readable,
    text_field,
    unknown_role,
    without,
)
from backstory.formats.chat.stream import ChatFold
from backstory.formats.reading import Call, Content, Reading, Result, Role
from backstory.records import Json

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_READ_AS: dict[str, Role] = {"developer": "system", "function": "tool"}
_STANDARD = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "function_call"})
_OF_A_CALL = frozenset({"id", "type", "function", "custom"})
_SIGNED = frozenset({"reasoning_content", "reasoning_details", "extra_content"})
_NEVER_TAKEN_BACK = ("annotations", "channel", "executed_tools")
_OF_SERVER_TOOLS = ("annotations", "executed_tools", "server_tool_use", "server_tool_use_details", "num_search_queries")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ChatCompletions(Format):
    name = "chat"
    path = "/chat/completions"
    fold = ChatFold
    prompt_fields = ("tools", "functions", "response_format")
    cap_fields = ("max_completion_tokens", "max_tokens")

    def _read(self, message: Json) -> Reading:
        role, content = message["role"], _content(message.get("content"))
        match role:
            case "user":
                return Reading("user", content)
            case "system" | "developer":
                return Reading("system", content)
            case "tool":
                return Reading("tool", results=(Result(text_field(message["tool_call_id"]), content),))
            case "function":
                return Reading("tool", results=(Result(text_field(message["name"]), content),))
            case "assistant":
                calls = [_call(call) for call in message.get("tool_calls") or ()]
                if legacy := message.get("function_call"):
                    calls.append(Call(legacy["name"], legacy["name"], legacy.get("arguments", ""), plain=False))
                spoken = message.get("refusal") or (message.get("audio") or {}).get("transcript")
                thinking = tokens.estimate(message.get("reasoning_content") or "")
                said = Content(spoken) if spoken and not content.text else content
                return Reading("assistant", said, tuple(calls), hidden_tokens=thinking)
        raise unknown_role(role, _ROLES)

    def write(self, reading: Reading) -> list[Json]:
        text = portable_text(reading.content)
        message: Json = {"role": reading.role, "content": text or None}
        if reading.role == "user" and reading.content.images:
            images = [{"type": "image_url", "image_url": {"url": url}} for url in reading.content.images]
            message["content"] = [{"type": "text", "text": text}, *images] if text else images
        if reading.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in reading.calls
            ]
        return [message] if message["content"] or reading.calls else []

    def write_result(self, result: Result) -> Json:
        return {"role": "tool", "tool_call_id": result.id, "content": result.content.described()}

    def replay(self, messages: Sequence[Json], *, stateless: bool) -> list[Json]:
        return [_replayed(m) if m["role"] == "assistant" or not m.get("content") else m for m in messages]

    def unsaid(self, message: Json) -> list[tuple[str, str]]:
        parts = message["content"] if isinstance(message.get("content"), list) else ()
        thoughts = [message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details")]
        thoughts += [_content(part.get("thinking")).text for part in parts if part.get("type") == "thinking"]
        ran = [(field, readable(message[field])) for field in _OF_SERVER_TOOLS if message.get(field)]
        return [*((THINKING, readable(each)) for each in thoughts if each), *ran]

    def role(self, message: Json) -> Role:
        role: Role = message["role"]
        return _READ_AS.get(role, role)

    def with_standard_fields(self, message: Json, *, signed: bool = False) -> Json:
        kept = {key: value for key, value in message.items() if key in _STANDARD or (signed and key in _SIGNED)}
        if calls := kept.get("tool_calls"):
            kept["tool_calls"] = [
                {k: v for k, v in call.items() if k in _OF_A_CALL or (signed and k in _SIGNED)} for call in calls
            ]
        if message["role"] == "assistant" and not signed and isinstance(kept.get("content"), list):
            kept["content"] = _content(kept["content"]).text
        return kept | {"content": message["refusal"]} if message.get("refusal") and not kept.get("content") else kept

    def unnamed(self, message: Json) -> Json:
        name = message.get("name")
        return super().attributed(without(message, "name"), name) if name else message

    def asking_for_usage(self, body: Json) -> Json:
        is_silent = self.is_streamed(body) and body.get("stream_options") is None
        return body | {"stream_options": {"include_usage": True}} if is_silent else body

    def reply(self, body: Json) -> Reply | None:
        choice = min(body.get("choices") or (), key=lambda choice: choice.get("index") or 0, default=None)
        if not choice or not choice.get("message"):
            return None
        message, usage = choice["message"], body.get("usage") or {}
        ran_tools = any(map(message.get, _OF_SERVER_TOOLS)) or any(map(usage.get, _OF_SERVER_TOOLS))
        return Reply(
            [{"role": "assistant"} | message],
            None if ran_tools else usage.get("prompt_tokens"),
            capped=choice.get("finish_reason") in ("length", "content_filter"),
        )

    def asking_for_json(self, schema: Json) -> Json:
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}

    def ask(self, model: str, instructions: str | None, text: str) -> Json:
        system = [{"role": "system", "content": instructions}] if instructions else []
        return {"model": model, "messages": [*system, {"role": "user", "content": text}]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}

    def attributed(self, message: Json, speaker: str) -> Json:
        if "name" in message:
            return message
        return message | {"name": speaker} if _NAME.fullmatch(speaker) else super().attributed(message, speaker)


def _content(content: Any) -> Content:
    if content is None or isinstance(content, str):
        return Content(content or "")
    texts, images, files = [], [], 0
    for part in content:
        match part.get("type"):
            case "text" | "refusal" as kind:
                texts.append(part[kind])
            case "image_url":
                image = part["image_url"]
                images.append(image if isinstance(image, str) else image["url"])
            case "thinking":
                pass
            case _:
                files += 1
    return Content("\n".join(texts), tuple(images), files)


def _call(call: Json) -> Call:
    tool = call.get("function") or call.get("custom") or {}
    arguments = json_text(tool.get("arguments") or tool.get("input") or "")
    return Call(text_field(call.get("id") or ""), tool.get("name") or "", arguments)


def _replayed(message: Json) -> Json:
    replayed = without(message, *_NEVER_TAKEN_BACK, *(f for f in ("tool_calls", "function_call") if not message.get(f)))
    if audio := message.get("audio"):
        replayed["audio"] = {"id": audio.get("id")}
    elif not message.get("content") and not ("tool_calls" in replayed or "function_call" in replayed):
        replayed["content"] = ""  # only a message with calls may have none
    return replayed
