"""Folds Chat Completions chunks into the message that they spell."""

import json
from typing import Any

from backstory.formats.base import Fold
from backstory.records import Json

# Strings under these names arrive in pieces. Any other value arrives whole, and some servers repeat it.
_PIECEWISE = frozenset(
    {"content", "refusal", "reasoning_content", "reasoning", "arguments", "input", "text", "transcript", "data"}
)


class _Pieces(list[str]):
    pass


class ChatFold(Fold):
    def __init__(self) -> None:
        self._message: Json = {"role": "assistant", "content": None}
        self._calls: list[Json] = []
        self._open_calls: dict[int | None, Json] = {}
        self._finish: str | None = None
        self._usage: Json | None = None

    def feed(self, data: str) -> str:
        if data.startswith("[DONE]"):
            self.ended = self.whole
            return ""
        chunk, text = json.loads(data), None
        self.error = chunk.get("error") or self.error
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            for call in delta.pop("tool_calls", None) or ():
                self._feed_call(call)
            _merge(self._message, delta)
            self.started = self.started or bool(self._calls) or any(delta[key] for key in delta if key != "role")
            self._finish = choice.get("finish_reason") or self._finish
            self.whole = self._finish not in (None, "error")
            text = delta.get("content") or delta.get("refusal")
        return text if isinstance(text, str) else ""

    def _feed_call(self, delta: Json) -> None:
        index = delta.pop("index", None)
        call = self._open_calls.get(index)
        # Gemini sends every call under one index, so a new id also starts a new call.
        if call is None or (delta.get("id") and call.get("id") not in (None, delta["id"])):
            call = self._open_calls[index] = {}
            self._calls.append(call)
        _merge(call, delta)

    def body(self) -> Json:
        message = _joined(self._message | ({"tool_calls": self._calls} if self._calls else {}))
        return {"choices": [{"message": message, "finish_reason": self._finish}], "usage": self._usage}


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        so_far = whole.get(key)
        if isinstance(value, str) and key in _PIECEWISE:
            if not isinstance(so_far, _Pieces):
                so_far = whole[key] = _Pieces()
            so_far.append(value)
        elif isinstance(value, dict):
            if not isinstance(so_far, dict):
                so_far = whole[key] = {}
            _merge(so_far, value)
        elif isinstance(value, list) and type(so_far) is list:
            so_far.extend(value)
        elif value is not None and (value != "" or so_far is None):
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
