"""Gives a content one spelling. The API takes several, and its SDK sends back another than it was given."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from backstory.formats import context
from backstory.records import Json

SIGNATURE = "thoughtSignature"

_FREE = ("args", "response", "partMetadata")  # the keys within these are the caller's own
_BYTES = (SIGNATURE, "data")
_PATH_STEP = re.compile(r"\.([^.\[]+)|\['(.*?)'\]|\[(\d{1,5})\]")
_PARTIAL_VALUES = ("stringValue", "numberValue", "boolValue")


@lru_cache(256)
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def standard_base64(text: str) -> str:
    return text.replace("-", "+").replace("_", "/")


def parts_of(content: Json) -> list[Json]:
    """Return them with names in camel case, bytes in standard base64, and no nulls."""
    parts = content.get("parts") or ()
    return [
        part if part.keys() == {"text"} else _part(part) for part in ([parts] if isinstance(parts, dict) else parts)
    ]


def tidied(contents: Iterable[Json]) -> list[Json]:
    """The SDK keeps each chunk of a streamed reply as a content. Here they are one again."""
    whole: list[Json] = []
    for content in contents:
        role = content.get("role") or "user"
        if role == "model" and whole and whole[-1]["role"] == role:
            whole[-1]["parts"] += parts_of(content)
        else:
            whole.append(content | {"role": role, "parts": parts_of(content)})
    return [each | {"parts": joined(each["parts"])} if each["role"] == "model" else each for each in whole]


def joined(parts: list[Json]) -> list[Json]:
    """Put the pieces of texts and calls together. A signed part has to stay as it came."""
    whole: list[Json] = []
    for part in parts:
        last = whole[-1] if whole else {}
        if _is_plain_text(part) and not part["text"]:
            continue
        if _is_plain_text(part) and _is_plain_text(last) and part.get("thought") == last.get("thought"):
            whole[-1] = last | {"text": last["text"] + part["text"]}
        elif "functionCall" in part and last.get("functionCall", {}).get("willContinue"):
            whole[-1] = part | last | {"functionCall": _continued(last["functionCall"], part["functionCall"])}
        elif "partialArgs" in part.get("functionCall", ()):
            whole.append(part | {"functionCall": _continued({}, part["functionCall"])})
        else:
            whole.append(part)
    return whole


def _part(part: Json) -> Json:
    spelled: Json = _standard(part)
    return context.context(spelled["text"]) if spelled.get(SIGNATURE) == context.AS_SIGNATURE else spelled


def _standard(value: Any, name: str = "") -> Any:
    if name in _FREE:
        return value
    if isinstance(value, dict):
        return {camel_case(key): _standard(item, camel_case(key)) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_standard, value))
    return standard_base64(value) if name in _BYTES and isinstance(value, str) else value


def _is_plain_text(part: Json) -> bool:
    return "text" in part and part.keys() <= {"text", "thought"}


def _continued(call: Json, piece: Json) -> Json:
    """Vertex can stream a call's arguments, each with its JSON path. A string may come in several pieces."""
    arguments = call.get("args")
    for partial in piece.get("partialArgs", ()):
        path = [
            int(index) if index else key or quoted for key, quoted, index in _PATH_STEP.findall(partial["jsonPath"])
        ]
        arguments = _with(arguments, path, next((partial[key] for key in _PARTIAL_VALUES if key in partial), None))
    whole = call | {"willContinue": False} | piece | {"args": arguments or piece.get("args") or {}}
    return {key: value for key, value in whole.items() if key != "partialArgs" and value is not False}


def _with(holder: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return holder + (value or "") if isinstance(holder, str) else value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return (holder or {}) | {step: _with((holder or {}).get(step), rest, value)}
    items = holder or []
    return [*items[:step], _with(items[step] if step < len(items) else None, rest, value), *items[step + 1 :]]
