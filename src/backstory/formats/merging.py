"""Adds a stream's deltas up to the value that an unstreamed answer would have had. Nothing that came is lost."""

from typing import Any

from backstory.records import Json

# Strings under these names always arrive in pieces. Any other that comes again unchanged is a repeat, and not a piece.
_PIECEWISE = frozenset(
    {
        "content",
        "refusal",
        "reasoning_content",
        "reasoning",
        "thinking",
        "summary",
        "text",
        "transcript",
        "partial_json",
    }
)
_PIECEWISE_WITHIN = {"function": "arguments", "function_call": "arguments", "custom": "input", "audio": "data"}
_LABELS = frozenset({"role", "type", "id", "format", "channel", "status"})  # the last one counts


class _Pieces(list[str]):
    pass


def merge(whole: Json, delta: Json, name: str = "") -> None:
    """`name` is that of the field which holds `whole`. Read the result with `joined`."""
    for key, value in delta.items():
        so_far = whole.get(key)
        if value is None or (value == "" and so_far is not None):
            continue
        if isinstance(value, str) and key not in _LABELS and type(so_far) is not list:
            begun = [so_far] if isinstance(so_far, str) and so_far else []
            pieces = whole[key] = so_far if isinstance(so_far, _Pieces) else _Pieces(begun)
            if key in _PIECEWISE or _PIECEWISE_WITHIN.get(name) == key or pieces != [value]:
                pieces.append(value)
        elif isinstance(value, dict):
            merge(so_far if isinstance(so_far, dict) else _put(whole, key, {}), value, key)
        elif isinstance(value, list) or (isinstance(value, str) and type(so_far) is list):
            _extend(so_far if type(so_far) is list else _put(whole, key, _as_parts(so_far)), _as_parts(value), key)
        else:
            whole[key] = value


def joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: joined(item) for key, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value


def _put(whole: Json, key: str, value: Any) -> Any:
    whole[key] = value
    return value


def _as_parts(value: Any) -> list[Any]:
    """Some servers send a text as a string in one delta, and as a list of parts in the next."""
    if type(value) is list:
        return value
    return [{"type": "text", "text": text}] if isinstance(text := joined(value), str) and text else []


def _extend(items: list[Any], more: list[Any], name: str) -> None:
    for item in more:
        if not isinstance(item, dict):
            items.append(item)
        elif (begun := _begun(items, item, name)) is not None:
            merge(begun, item)
        else:
            merge(fresh := dict.fromkeys(item), item)
            items.append(fresh)


def _begun(items: list[Any], item: Json, name: str) -> Json | None:
    """Return the item that this is more of: the newest with its index, or for a text's parts the last one."""
    if "index" in item:
        candidates = [other for other in items if isinstance(other, dict) and other.get("index") == item["index"]]
    else:
        candidates = items[-1:] if name in _PIECEWISE and item.get("type") in ("text", "thinking") else []
    for other in reversed(candidates):
        if all(None in (item.get(key), other.get(key)) or item[key] == other[key] for key in ("type", "id")):
            return other
    return None
