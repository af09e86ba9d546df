"""Folds Responses events into the output items that they spell."""

import json

from backstory.formats.base import Fold
from backstory.records import Json


class ResponsesFold(Fold):
    def __init__(self) -> None:
        self._response: Json = {}
        # Keyed by item id, since llama.cpp sends no output index.
        self._done: dict[object, Json] = {}
        self._texts: dict[object, list[str]] = {}

    def feed(self, data: str) -> str:
        event = json.loads(data)
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._texts.setdefault(event.get("item_id"), []).append(event["delta"])
            self.started = True
            return str(event["delta"])
        if kind == "response.output_item.added":
            self.started = True
        elif kind == "response.output_item.done":
            item = event["item"]
            self._done[item.get("id") or len(self._done)] = item
        elif kind in ("response.completed", "response.incomplete"):
            self._response = event["response"]
            self.whole = self.ended = True
        elif kind == "response.failed":
            self.error = event["response"].get("error") or event
        elif kind == "error" or event.get("error"):
            self.error = event
        return ""

    def body(self) -> Json:
        final = self._response.get("output") or []
        # Only `output_item.done` is sure to carry the encrypted reasoning that can be sent back.
        output = list(self._done.values()) if len(self._done) >= len(final) else final
        if not self.whole:
            unfinished = ("".join(pieces) for key, pieces in self._texts.items() if key not in self._done)
            output += [
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
                for text in unfinished
            ]
        return self._response | {"output": output}
