"""Reads and writes its messages, requests and answers."""

import re
from collections.abc import Sequence
from typing import Any

from backstory import tokens
from backstory.formats import refusals
from backstory.formats.anthropic import prefix
from backstory.formats.anthropic.stream import AnthropicFold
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
from backstory.formats.reading import Call, Content, Reading, Result, Role
from backstory.records import Json

INSTRUCTION = "instruction"

_ROLES = ("user", "assistant", "system")
_USAGE_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OF_SERVER_TOOLS = ("_tool_use", "_tool_result", "compaction")
_CIPHER_FIELDS = ("data", "signature", "encrypted_content")
_CIPHER_BYTES_PER_TOKEN = 8
_STALE_SIGNATURE = re.compile(r"invalid \W?signature\W? in \W?thinking", re.IGNORECASE)
# The SDK's tool runner answers this by resending its history instead of keeping it in a server-side thread.
_NO_THREADS = {
    "type": "invalid_request_error",
    "message": "Backstory keeps this conversation's history. Send the request without `thread`.",
    "details": {"error_code": "thread_unsupported_request"},
}


class Anthropic(Format):
    name = "anthropic"
    path = "/messages"
    fold = AnthropicFold
    prompt_fields = ("system", "tools", "output_config")
    cap_fields = ("max_tokens",)

    def _read(self, message: Json) -> Reading:
        role, content = message["role"], blocks(message["content"])
        if role not in _ROLES:
            raise unknown_role(role, _ROLES)
        said, calls, results, hidden, summary = [], [], [], 0, None
        for block in content:
            match block["type"]:
                case "text" | "image" | "document":
                    said.append(block)
                case "tool_use":
                    calls.append(Call(text_field(block["id"]), block["name"], json_text(block.get("input", {}))))
                case "tool_result":
                    returned = _content(blocks(block.get("content") or ""))
                    results.append(Result(text_field(block["tool_use_id"]), returned))
                case kind:
                    hidden += _hidden_tokens(block)
                    summary = block.get("content") if kind == "compaction" else summary
        # Citations split one sentence of a reply over several blocks.
        text = _content(said, "" if role == "assistant" else "\n")
        paused = bool(content) and content[-1]["type"] in ("server_tool_use", "mcp_tool_use") and not calls
        who: Role = "tool" if results else role
        return Reading(who, text, tuple(calls), tuple(results), hidden, paused=paused, summary=summary)

    def write(self, reading: Reading) -> list[Json]:
        content = _written(reading.content) if reading.role != "assistant" else blocks(reading.content.described())
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.as_object()} for call in reading.calls
        ]
        # Most models take no system entry among the messages.
        return [{"role": "assistant" if reading.role == "assistant" else "user", "content": content}] if content else []

    def write_result(self, result: Result) -> Json:
        content = _written(result.content) if result.content.images else result.content.described()
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": result.id, "content": content}]}

    def replay(self, messages: Sequence[Json], *, stateless: bool) -> list[Json]:
        replayed = [message | {"content": _without_breakpoints(blocks(message["content"]))} for message in messages]
        return [message for message in replayed if message["content"] or message["role"] == "system"]

    def unsaid(self, message: Json) -> list[tuple[str, str]]:
        return [
            (THINKING, block.get("thinking") or "")
            if block["type"].endswith("thinking")
            else (block.get("name") or block["type"], readable(block.get("input") or block.get("content") or block))
            for block in blocks(message["content"])
            if block["type"] not in ("text", "image", "document", "tool_use", "tool_result")
        ]

    def is_instruction(self, message: Json) -> bool:
        """The API wants its own system entries back unchanged. Only a framework's have this field."""
        return INSTRUCTION in message

    def join_results(self, messages: list[Json]) -> list[Json]:
        content = [block for message in messages for block in message["content"]]
        content.sort(key=lambda block: block["type"] != "tool_result")
        return [{"role": "user", "content": content}] if content else []

    def reply(self, body: Json) -> Reply | None:
        if not isinstance(body.get("content"), list):
            return None
        usage = body.get("usage") or {}
        ran_tools = any(block.get("type", "").endswith(_OF_SERVER_TOOLS) for block in body["content"])
        return Reply(
            [{"role": "assistant", "content": body["content"]}],
            None if ran_tools else sum(usage.get(field) or 0 for field in _USAGE_FIELDS) or None,
            capped=body.get("stop_reason") in ("max_tokens", "model_context_window_exceeded", "refusal"),
            reply_tokens=usage.get("output_tokens") or 0,
        )

    def as_message(self, answer: Json) -> Json:
        return {"role": answer["role"], "content": answer["content"]}

    def without_summary(self, message: Json) -> Json | None:
        rest = [block for block in message["content"] if block["type"] != "compaction"]
        return message | {"content": rest} if rest else None

    def is_signed(self, message: Json) -> bool:
        return prefix.has_thinking(message)

    def unsigned(self, messages: list[Json]) -> list[Json]:
        return prefix.without_thinking(messages)

    def signed_prefix(self, body: Json, messages: list[Json]) -> str:
        return prefix.prefix_hash(body, messages)

    def with_cache_marks(self, body: Json, prompt: list[Json]) -> list[Json]:
        return prefix.with_breakpoint(body, prompt)

    def declined(self, body: Json) -> Json | None:
        return self.error_body(_NO_THREADS, 400) if body.get("thread") else None

    def ask(self, model: str, instructions: str | None, text: str) -> Json:
        system = {"system": instructions} if instructions else {}
        return {"model": model, **system, "messages": [{"role": "user", "content": text}]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def refusal(self, failure: refusals.Failure, request: Json) -> refusals.Refusal | None:
        return refusals.StaleSignature() if _STALE_SIGNATURE.search(failure.text) else super().refusal(failure, request)

    def error_body(self, error: Json, status: int) -> Json:
        return {"type": "error", "error": error}

    def error_event(self, error: Json, status: int) -> tuple[str | None, Json]:
        return "error", self.error_body(error, status)


def blocks(content: Any) -> list[Json]:
    """Return content as blocks, the one spelling that can take a cache breakpoint. The API refuses blank text."""
    listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in listed if block["type"] != "text" or block["text"].strip()]


def _without_breakpoints(content: list[Json]) -> list[Json]:
    cleaned = [without(block, "cache_control") for block in content]
    for block in cleaned:
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            block["content"] = _without_breakpoints(block["content"])
    return cleaned


def _content(content: list[Json], separator: str = "\n") -> Content:
    texts, images, files = [], [], 0
    for block in content:
        source = block.get("source")
        match block["type"], source.get("type") if isinstance(source, dict) else None:
            case "text", _:
                texts.append(block["text"])
            case "image", "base64":
                images.append(f"data:{block['source']['media_type']};base64,{block['source']['data']}")
            case "image", "url":
                images.append(block["source"]["url"])
            case "document", "text":
                texts.append(block["source"]["data"])
            case _:
                files += 1
    return Content(separator.join(texts), tuple(images), files)


def _written(content: Content) -> list[Json]:
    return [*({"type": "image", "source": _source(url)} for url in content.images), *blocks(portable_text(content))]


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    return {"type": "base64", "media_type": header.removeprefix("data:").partition(";")[0], "data": data}


def _hidden_tokens(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_hidden_tokens, value))
    if not isinstance(value, dict):
        return json_tokens(value)
    if value.get("type") == "thinking":
        return tokens.estimate(value.get("thinking") or "")
    return sum(
        len(item) // _CIPHER_BYTES_PER_TOKEN
        if key in _CIPHER_FIELDS and isinstance(item, str)
        else _hidden_tokens(item)
        for key, item in value.items()
    )
