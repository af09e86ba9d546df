"""The fake's Anthropic Messages API."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from . import signatures
from .request import blocks, plain
from .script import Json, Reply
from .wire import Event, Refusal, Usage, Wire, new_id, require, thirds, words

_MAX_CACHE_MARKS = 4
_TOOL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_OPENAI_FIELDS = {"name", "tool_calls", "tool_call_id", "type"}
_OPENAI_PARTS = {"image_url", "input_text", "input_image", "output_text", "refusal"}
_STOP_REASONS = {"length": "max_tokens", "stop": "end_turn"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic(Wire):
    format = "anthropic"
    path = re.compile(r"(/v1/messages|:rawPredict|:streamRawPredict)$")

    def __init__(self) -> None:
        self._threads: dict[str, Json] = {}

    def prompt(self, body: Json) -> list[Json]:
        return _prompt(self._with_thread(body))

    def check(self, body: Json) -> None:
        body = self._with_thread(body)
        messages = body["messages"]
        require("max_tokens" in body, "max_tokens: Field required")
        require(messages, "messages: at least one message is required")
        for index, message in enumerate(messages):
            _check_message(message, f"messages.{index}", last=index == len(messages) - 1)
        _check_tool_pairs(messages)
        marks = _cache_marks([body, *(body.get("tools") or ()), *blocks(body.get("system")), *messages])
        require(
            marks <= _MAX_CACHE_MARKS,
            f"A maximum of {_MAX_CACHE_MARKS} blocks with cache_control may be provided. Found {marks}.",
        )
        signatures.verify(_prompt(body))

    def answer(self, body: Json, reply: Reply, usage: Usage | None) -> Json:
        body = self._with_thread(body)
        content: list[Json] = []
        answered = {**body, "messages": [*body["messages"], {"role": "assistant", "content": content}]}
        for block in _content(reply):
            content.append(block)
            if (key := signatures.SIGNED_FIELD.get(block["type"])) and key not in block:
                block[key] = signatures.sign(_prompt(answered))
        message_id = new_id("msg_")
        if body.get("thread"):
            self._threads[message_id] = answered
        finish = reply.finish or ("tool_use" if reply.calls else "end_turn")
        usage = usage or Usage(0, 0)  # the SDK cannot read a stream that has no usage
        return {
            "id": message_id,
            "type": "message",
            "role": "assistant",
            "model": body.get("model", "fake"),
            "content": content,
            "stop_reason": _STOP_REASONS.get(finish, finish),
            "stop_sequence": None,
            "usage": {"input_tokens": usage.input, "output_tokens": usage.output},
        }

    def events(self, body: Json, answer: Json) -> Iterator[Event]:
        usage = answer["usage"]
        begun: Json = {**answer, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 0}}
        yield Event({"type": "message_start", "message": begun})
        yield Event({"type": "ping"})
        for index, block in enumerate(answer["content"]):
            empty, deltas = _split(block)
            yield Event({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
            for delta in deltas:
                counts = delta["type"] not in ("signature_delta", "citations_delta")
                yield Event({"type": "content_block_delta", "index": index, "delta": delta}, content=counts)
            yield Event({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": answer["stop_reason"], "stop_sequence": None}
        yield Event({"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage["output_tokens"]}})
        yield Event({"type": "message_stop"})

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        details = {"details": {"error_code": code}} if code else {}
        return {"type": "error", "error": {"type": kind, "message": message, **details}}

    def _with_thread(self, body: Json) -> Json:
        """Return the request with what the server holds for its thread filled in."""
        thread = body.get("thread") or {}
        if thread.get("type") != "continue":
            return body
        held = self._threads.get(thread["previous_message_id"])
        if held is None:
            raise Refusal("thread: no such previous_message_id", status=404, code="thread_not_found")
        # Marks count for the request that sent them only.
        kept = plain({key: held.get(key) for key in ("system", "tools", "messages")})
        return {**body, **kept, "messages": [*kept["messages"], *body["messages"]]}


def _prompt(body: Json) -> list[Json]:
    """List the prompt block by block, as neighbouring messages of one role are one turn to the model."""
    said = [(message["role"], block) for message in body["messages"] for block in blocks(message["content"])]
    summaries = (
        index for index, (_, block) in enumerate(said) if block["type"] == "compaction" and block.get("content")
    )
    head = {"tools": body.get("tools") or None, "system": blocks(body.get("system") or None)}
    return [plain(head), *({"role": role, "block": plain(block)} for role, block in said[max(summaries, default=0) :])]


def _check_message(message: Json, where: str, *, last: bool) -> None:
    role = message["role"]
    require(role in ("user", "assistant", "system"), f"{where}.role: Unexpected role {role!r}")
    require(not (foreign := _OPENAI_FIELDS & set(message)), f"{where}: Extra inputs are not permitted: {foreign}")
    require(
        message["content"] or (last and role == "assistant") or message.get("output_config"),
        f"{where}: all messages must have non-empty content except for the optional final assistant message",
    )
    for block in blocks(message["content"] or None):
        kind = block["type"]
        require(kind not in _OPENAI_PARTS, f"{where}.content: Input tag '{kind}' does not match any expected tag")
        if kind == "text":
            require(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
        elif kind == "tool_use":
            require(_TOOL_ID.fullmatch(block["id"]), f"{where}: tool_use.id should match '^{_TOOL_ID.pattern}$'")
            require(isinstance(block["input"], dict), f"{where}: tool_use.input should be a valid dictionary")
        elif kind in signatures.SIGNED_FIELD:
            require(not block.get("cache_control"), f"{where}: cache_control cannot be set on `{kind}` blocks")


def _check_tool_pairs(messages: list[Json]) -> None:
    unanswered = "`tool_use` ids were found without `tool_result` blocks immediately after: {}"
    waiting: list[str] = []
    seen: set[str] = set()
    for role, turn in itertools.groupby(messages, lambda message: message["role"]):
        calls = []
        for block in (block for message in turn for block in blocks(message["content"])):
            if block["type"] == "tool_result":
                call_id = block["tool_use_id"]
                require(
                    role == "user" and call_id in waiting,
                    f"unexpected `tool_use_id` found in `tool_result` blocks: {call_id}",
                )
                waiting.remove(call_id)
                continue
            require(not waiting, unanswered.format(waiting))
            if block["type"] == "tool_use":
                require(block["id"] not in seen, f"`tool_use` ids must be unique: {block['id']}")
                seen.add(block["id"])
                calls.append(block["id"])
        waiting += calls
    require(not waiting, unanswered.format(waiting))


def _cache_marks(holders: Any) -> int:
    if not isinstance(holders, list):
        return 0
    return sum(bool(holder.get("cache_control")) + _cache_marks(holder.get("content")) for holder in holders)


def _content(reply: Reply) -> Iterator[Json]:
    yield from map(dict, reply.native)
    if reply.thinking is not None:
        yield {"type": "thinking", "thinking": reply.thinking}
    if reply.redacted:
        yield {"type": "redacted_thinking"}
    if reply.text:
        yield {"type": "text", "text": reply.text, **reply.extra}
    for call in reply.calls:
        fields = {"id": call.id or new_id("toolu_"), "name": call.name, "input": json.loads(call.arguments_json)}
        yield {"type": "tool_use", **fields, **reply.extra}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """Return the fields that a streamed block starts without, and the deltas that fill them."""
    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or ()]
            text = [{"type": "text_delta", "text": word} for word in words(block["text"])]
            return {"text": "", **({"citations": []} if cited else {})}, cited + text
        case "thinking":
            thought = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*thought, signature]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            pieces = thirds(json.dumps(block["input"]))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        case "compaction":
            fields: Json = {key: block[key] for key in ("content", "encrypted_content") if key in block}
            return dict.fromkeys(fields), [{"type": "compaction_delta", **fields}]
    return {}, []
