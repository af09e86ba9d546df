"""A recorded request, and how the fake reads a prompt: its meaning apart from spelling, and its size."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .script import Json

MEDIA_TOKENS = 500
MESSAGE_TOKENS = 3

_CACHE_MARKS = {"cache_control", "prompt_cache_breakpoint"}
_CALLERS_JSON = {"input", "input_schema", "parameters"}  # keys in these mean nothing to the provider
_TEXT_TYPES = {"input_text": "text", "output_text": "text"}
_MEDIA_TYPES = {"image", "image_url", "input_image", "input_audio", "file", "input_file", "base64"}
_UNREAD = {"type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "signature", "encrypted_content"}


@dataclass
class Request:
    """One HTTP request as the provider saw it."""

    format: str | None  # "chat", "responses", "anthropic" or "gemini"; None for any other path
    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: Json = field(default_factory=dict)
    messages: list[Json] = field(default_factory=list, repr=False)  # the body's `messages`, `input` or `contents`
    prompt: list[Json] = field(default_factory=list, repr=False)  # tools, system and messages, spelled one way
    tokens: int = 0
    refused: str | None = None  # why the fake would not accept it; a scripted failure is no refusal
    disconnected: bool = False  # the client left before the answer's end

    def extends(self, earlier: "Request") -> bool:
        """Tell whether this prompt begins with all of the earlier one, cache marks and text spelling aside."""
        return self.format == earlier.format and self.prompt[: len(earlier.prompt)] == earlier.prompt


def blocks(content: Any) -> list[Json]:
    """Return content as a list of blocks, however it was spelled."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def plain(value: Any) -> Any:
    """Return the value without cache marks and nulls, and with all content as blocks."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    result: Json = {}
    for key, item in value.items():
        if item is None or key in _CACHE_MARKS or (key, item) == ("type", "message"):
            continue
        if key == "type" and isinstance(item, str):
            result[key] = _TEXT_TYPES.get(item, item)
        elif key == "content" and isinstance(item, str):
            result[key] = blocks(item)
        else:
            result[key] = item if key in _CALLERS_JSON else plain(item)
    return result


def count_tokens(value: Any) -> int:
    """Count a token for four ASCII characters or one other character, and a flat price for each image or file."""
    if isinstance(value, str):
        ascii_length = len(value.encode("ascii", "ignore"))
        return (ascii_length + 3) // 4 + len(value) - ascii_length
    if isinstance(value, list):
        return sum(map(count_tokens, value))
    if not isinstance(value, dict):
        return 0
    if str(value.get("type")) in _MEDIA_TYPES or "inlineData" in value or "fileData" in value:
        return MEDIA_TOKENS
    return sum(_field_tokens(key, item) for key, item in value.items() if key not in _UNREAD)


def _field_tokens(key: str, value: Any) -> int:
    if key == "role":
        return MESSAGE_TOKENS
    return count_tokens(json.dumps(value, ensure_ascii=False) if key in _CALLERS_JSON else value)
