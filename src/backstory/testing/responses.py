"""The fake's OpenAI Responses API."""

import itertools
import re
import time
from collections.abc import Iterator
from typing import Any

from .request import plain
from .script import Json, Reply
from .wire import Event, Refusal, Usage, Wire, fingerprint, new_id, require, thirds, words

# Ids carry what the provider would look up, so that any fake can judge what another one said.
_OUR_REASONING = "rs_fake"
_AFTER = "_after_"
_CALLS = {"function_call", "custom_tool_call", "computer_call"}
_ROLES = {"system", "developer", "user", "assistant"}


class Responses(Wire):
    format = "responses"
    path = re.compile(r"/responses$")

    def messages(self, body: Json) -> list[Json]:
        items = body.get("input") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)

    def prompt(self, body: Json) -> list[Json]:
        items = self.messages(body)
        start = max((index for index, item in enumerate(items) if item.get("type") == "compaction"), default=0)
        head = {"tools": body.get("tools") or None, "instructions": body.get("instructions")}
        return [plain(head), *plain(items[start:])]

    def check(self, body: Json) -> None:
        items = self.messages(body)
        server_has_history = bool(body.get("previous_response_id") or body.get("conversation"))
        require(items or server_has_history or body.get("prompt"), "Missing required parameter: 'input'.")
        seen = set()
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind, item_id = item.get("type", "message"), item.get("id") or ""
            require(not item_id or item_id not in seen, f"Duplicate item found with id {item_id}.")
            seen.add(item_id)
            if kind == "message":
                _check_message(item)
            elif kind == "reasoning":
                _check_reasoning(item, after, stored=body.get("store") is not False)
            if reasoning_id := item_id.partition(_AFTER)[2]:
                require(
                    before.get("id") == reasoning_id,
                    f"Item '{item_id}' of type '{kind}' was provided without its required 'reasoning' item.",
                )
        _check_calls(items, server_has_history)

    def answer(self, body: Json, reply: Reply, usage: Usage | None) -> Json:
        output = [dict(item) for item in reply.native]
        made: list[Json] = []
        if reply.text or not (reply.calls or reply.native or reply.thinking is not None):
            part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            made.append({"id": new_id("msg_"), "type": "message", "role": "assistant", "content": [part]})
        for call in reply.calls:
            fields = {"call_id": call.id or new_id("call_"), "name": call.name, "arguments": call.arguments_json}
            made.append({"id": new_id("fc_"), "type": "function_call", **fields})
        if reply.thinking is not None:
            item_id = new_id(_OUR_REASONING)
            summary = [{"type": "summary_text", "text": reply.thinking}] if reply.thinking else []
            output.append(
                {"id": item_id, "type": "reasoning", "summary": summary, "encrypted_content": fingerprint(item_id)}
            )
            if made:
                made[0]["id"] += _AFTER + item_id
        reason = {"length": "max_output_tokens", "stop": None, None: None}.get(reply.finish, reply.finish)
        status = "incomplete" if reason else "completed"
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model", "fake"),
            "status": status,
            "error": None,
            "incomplete_details": {"reason": reason} if reason else None,
            "output": output + [{**item, "status": status, **reply.extra} for item in made],
            "instructions": body.get("instructions"),
            "previous_response_id": body.get("previous_response_id"),
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools", []),
            "usage": usage
            and {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input + usage.output,
            },
        }

    def events(self, body: Json, answer: Json) -> Iterator[Event]:
        numbers = itertools.count()

        def event(kind: str, fields: Json) -> Event:
            data = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
            return Event(data, content=kind.endswith(".delta"))

        begun: Json = {**answer, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield event("created", {"response": begun})
        yield event("in_progress", {"response": begun})
        for index, item in enumerate(answer["output"]):
            yield event("output_item.added", {"output_index": index, "item": _emptied(item)})
            for kind, fields in _item_events(item):
                yield event(kind, {"item_id": item.get("id"), "output_index": index, **fields})
            yield event("output_item.done", {"output_index": index, "item": item})
        yield event(answer["status"], {"response": answer})

    def error_events(self, error: Json, sent: list[Event]) -> list[Event]:
        created: Any = sent[0].data
        detail = error.get("error", error)
        brief = {"code": detail.get("code") or detail.get("type") or "server_error", "message": detail.get("message")}
        failed = {**created["response"], "status": "failed", "error": brief}
        # The SDK's event type has the fields at the top, and its stream raises for a nested `error`.
        return [
            Event({"type": "error", "sequence_number": len(sent), **brief, "param": None, "error": detail}),
            Event({"type": "response.failed", "sequence_number": len(sent) + 1, "response": failed}),
        ]


def _check_message(item: Json) -> None:
    require(item.get("role") in _ROLES, f"Invalid value for an input message's role: {item.get('role')!r}.")
    for key in ("tool_calls", "name"):
        require(key not in item, f"Unknown parameter on an input message: '{key}'.")
    if not isinstance(item["content"], str):
        for kind in (part["type"] for part in item["content"]):
            fits = kind in ("output_text", "refusal") if item["role"] == "assistant" else kind.startswith("input_")
            require(fits, f"Invalid value: '{kind}' is not content for the role '{item['role']}'.")


def _check_reasoning(item: Json, after: Json, *, stored: bool) -> None:
    item_id, encrypted = item.get("id") or "", item.get("encrypted_content")
    by_model = after.get("role") == "assistant" if "role" in after else not after.get("type", "").endswith("_output")
    require(
        after and by_model, f"Item '{item_id}' of type 'reasoning' was provided without its required following item."
    )
    require(
        stored or encrypted or not item_id,
        f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to false.",
    )
    if encrypted and item_id.startswith(_OUR_REASONING) and encrypted != fingerprint(item_id):
        raise Refusal(f"The encrypted content for item {item_id} is not valid.", code="invalid_encrypted_content")


def _check_calls(items: list[Json], server_has_history: bool) -> None:
    waiting = []
    for item in items:
        kind = item.get("type", "message")
        if kind in _CALLS:
            waiting.append(item["call_id"])
        elif kind.removesuffix("_output") in _CALLS:
            call_id = item["call_id"]
            if call_id in waiting:
                waiting.remove(call_id)
            else:
                require(server_has_history, f"No tool call found for function call output with call_id {call_id}.")
    require(not waiting, f"No tool output found for function call {', '.join(waiting)}.")


def _emptied(item: Json) -> Json:
    """Return the item as it is announced, before its deltas."""
    match item["type"]:
        case "message":
            return {**item, "status": "in_progress", "content": []}
        case "function_call":
            return {**item, "status": "in_progress", "arguments": ""}
        case "reasoning":
            return {key: value for key, value in item.items() if key != "encrypted_content"} | {"summary": []}
    return item


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    match item["type"]:
        case "message":
            for index, part in enumerate(item["content"]):
                yield from _part_events(part, "content_part", "output_text", {"content_index": index}, logprobs=[])
        case "reasoning":
            for index, part in enumerate(item["summary"]):
                place = {"summary_index": index}
                yield from _part_events(part, "reasoning_summary_part", "reasoning_summary_text", place)
        case "function_call":
            for piece in thirds(item["arguments"]):
                yield "function_call_arguments.delta", {"delta": piece}
            yield "function_call_arguments.done", {"arguments": item["arguments"]}


def _part_events(part: Json, part_kind: str, text_kind: str, place: Json, **more: Any) -> Iterator[tuple[str, Json]]:
    yield f"{part_kind}.added", {**place, "part": {**part, "text": ""} if "text" in part else part}
    if "text" in part:
        for word in words(part["text"]):
            yield f"{text_kind}.delta", {**place, "delta": word, **more}
        yield f"{text_kind}.done", {**place, "text": part["text"], **more}
    yield f"{part_kind}.done", {**place, "part": part}
