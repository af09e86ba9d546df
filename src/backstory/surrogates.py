"""Repairs text that was cut in the middle of a character, as streams and other products' exports do."""

import json
from typing import Any

import msgspec


def whole(text: str) -> str:
    """Join the halves of surrogate pairs, and replace a half that stays alone with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def whole_json(value: Any) -> Any:
    """Return a copy of plain JSON in which every string is `whole`."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except UnicodeEncodeError:
        return msgspec.json.decode(whole(json.dumps(value, ensure_ascii=False)))
