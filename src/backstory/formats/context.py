"""Content parts that go to the model with one turn, and are never stored."""

from collections.abc import Callable
from typing import Any

from backstory.errors import InvalidInput
from backstory.formats.base import Format, without
from backstory.records import FormatName, Json

_FIELD, _VALUE = "backstory", "context"
_HOLDERS = ("content", "output", "system", "parts", "systemInstruction")  # the fields that can have parts
# Google's SDK refuses a field that it does not know, so there the marker is these bytes: "backstory context."
AS_SIGNATURE = "YmFja3N0b3J5IGNvbnRleHQu"


def context(text: str, *, format: FormatName = "chat") -> Any:
    """Return a content part that is sent with this turn and its tool loop, and never stored.

    Only the "gemini" format has another spelling.
    """
    if not isinstance(text, str):
        raise InvalidInput(f"context takes a string, not {type(text).__name__}.")
    if format == "gemini":
        return {"text": text, "thoughtSignature": AS_SIGNATURE}
    return {"type": "text", "text": text, _FIELD: _VALUE}


def is_context(part: Any) -> bool:
    return isinstance(part, dict) and part.get(_FIELD) == _VALUE


def removed(message: Json) -> Json:
    """Return the message without its context. It is the same object if it has none."""
    return _changed(message, lambda _: [])


def is_all_of(message: Json) -> bool:
    """Tell whether a user's message has context and nothing else."""
    parts = message.get("content") or message.get("parts")
    return message.get("role") == "user" and isinstance(parts, list) and bool(parts) and all(map(is_context, parts))


def as_text(wire: Format, holder: Json) -> Json:
    """Return a message or a request with its context as ordinary text, which providers take."""

    def spelled(part: Json) -> list[Json]:
        if not isinstance(part.get("text"), str):
            raise InvalidInput("A context part must have a string as its `text`.")
        return [wire.as_text_part(without(part, _FIELD))] if part["text"].strip() else []

    return _changed(holder, spelled)


def as_text_throughout(wire: Format, body: Json) -> Json:
    """The same for a request with all of its messages. It is the same object if it has no context."""
    body, given = as_text(wire, body), body.get(wire.messages_field)
    if not isinstance(given, list):
        return body
    spelled = [as_text(wire, message) if isinstance(message, dict) else message for message in given]
    return body if spelled == given else wire.with_messages(body, spelled)


def _changed(holder: Json, change: Callable[[Json], list[Json]]) -> Json:
    for field in _HOLDERS:
        if isinstance(parts := holder.get(field), dict) and (inner := _changed(parts, change)) is not parts:
            holder = holder | {field: inner}
        if not isinstance(parts, list):
            continue
        changed: list[Any] = []
        for part in parts:
            changed += (
                change(part) if is_context(part) else [_changed(part, change) if isinstance(part, dict) else part]
            )
        if changed != parts:
            holder = holder | {field: changed or ""}
    return holder
