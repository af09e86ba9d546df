"""Folds Chat Completions chunks into the message that they spell."""

import json

from backstory.formats.base import Fold
from backstory.formats.merging import joined, merge
from backstory.records import Json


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
        self._usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or self._usage
        self.is_at_usage = bool(chunk.get("usage")) and not chunk.get("choices")
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            for call in delta.pop("tool_calls", None) or ():
                self._feed_call(call)
            merge(self._message, delta)
            self.started = self.started or bool(self._calls) or any(delta[key] for key in delta if key != "role")
            self._finish = choice.get("finish_reason") or self._finish
            self.whole = self._finish not in (None, "error")
            text = delta.get("content") or delta.get("refusal")
        if isinstance(text, list):
            return "".join(part.get("text") or "" for part in text)
        return text if isinstance(text, str) else ""

    def _feed_call(self, delta: Json) -> None:
        index = delta.pop("index", None)
        call = self._open_calls.get(index)
        # Gemini sends every call under one index, so a new id also starts a new call.
        if call is None or (delta.get("id") and call.get("id") not in (None, delta["id"])):
            call = self._open_calls[index] = {}
            self._calls.append(call)
        merge(call, delta)

    def body(self) -> Json:
        message = joined(self._message | ({"tool_calls": self._calls} if self._calls else {}))
        return {"choices": [{"message": message, "finish_reason": self._finish}], "usage": self._usage}
