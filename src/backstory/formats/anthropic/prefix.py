"""The two things that Anthropic ties to a prompt's prefix: signed thinking, and the prompt cache."""

import hashlib
from typing import Any

import msgspec

from backstory.formats.base import without
from backstory.records import Json

_THINKING = ("thinking", "redacted_thinking")
_MOST_BREAKPOINTS = 4


def has_thinking(message: Json) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(block.get("type") in _THINKING for block in content)


def without_thinking(messages: list[Json]) -> list[Json]:
    """Return the messages without thinking, and without those that held nothing else."""
    kept = []
    for message in messages:
        if not has_thinking(message):
            kept.append(message)
        elif content := [block for block in message["content"] if block.get("type") not in _THINKING]:
            kept.append(message | {"content": content})
    return kept


def prefix_hash(body: Json, messages: list[Json]) -> str:
    """Identify what a signature made after these messages is bound to."""
    fixed = [_without_breakpoints(body.get(field)) for field in ("system", "tools")]
    return hashlib.sha256(msgspec.json.encode([fixed, messages])).hexdigest()[:16]


def with_breakpoint(body: Json, messages: list[Json]) -> list[Json]:
    """End the messages with a cache breakpoint if one is free, with the lifetime that the caller's own ones have."""
    used = _breakpoints(body.get("system")) + _breakpoints(body.get("tools"))
    if body.get("cache_control") or len(used) >= _MOST_BREAKPOINTS or not messages:
        return messages
    last = messages[-1]
    if last.get("clear_at") == "next_user_message":  # the API takes no mark on a turn's own system entry
        return [*with_breakpoint(body, messages[:-1]), last]
    if _answers_code(messages):
        return messages
    if not isinstance(last["content"], list) or not last["content"] or last["content"][-1]["type"] in _THINKING:
        return messages
    *earlier, block = last["content"]
    chosen = (own for message in reversed(body["messages"]) for own in reversed(_breakpoints(message.get("content"))))
    cached = block | {"cache_control": next(chosen, {"type": "ephemeral"})}
    return [*messages[:-1], last | {"content": [*earlier, cached]}]


def _answers_code(messages: list[Json]) -> bool:
    """Tell whether the last message has results for calls that code execution made. Those take no mark either."""
    calls = messages[-2]["content"] if len(messages) > 1 and isinstance(messages[-2]["content"], list) else ()
    return any(
        call["type"] == "tool_use" and (call.get("caller") or {}).get("type", "direct") != "direct" for call in calls
    )


def _breakpoints(blocks: Any) -> list[Json]:
    return (
        [block["cache_control"] for block in blocks if block.get("cache_control")] if isinstance(blocks, list) else []
    )


def _without_breakpoints(blocks: Any) -> Any:
    return [without(block, "cache_control") for block in blocks] if isinstance(blocks, list) else blocks
