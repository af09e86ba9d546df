"""Folds Anthropic's events into the content blocks that they spell."""

import json
from contextlib import suppress

from backstory.formats.base import Fold, without
from backstory.formats.merging import joined, merge
from backstory.records import Json


class AnthropicFold(Fold):
    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}

    def feed(self, data: str) -> str:
        event = json.loads(data)
        match event.get("type"):
            case "content_block_delta":
                self._feed_delta(event["index"], event["delta"])
                return str(event["delta"].get("text") or "")
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self.started = True
            case "message_start":
                self._usage = event["message"].get("usage") or {}
                self._blocks = dict(enumerate(event["message"].get("content") or ()))
            case "message_delta":
                self._message |= event["delta"]
                self._usage |= {key: count for key, count in (event.get("usage") or {}).items() if count}
                self.whole = bool(self._message.get("stop_reason"))
            case "message_stop":
                self.whole = self.ended = True
            case "error":
                self.error = event
        return ""

    def _feed_delta(self, index: int, delta: Json) -> None:
        more = {"citations": [delta["citation"]]} if delta["type"] == "citations_delta" else without(delta, "type")
        merge(self._blocks[index], more)

    def body(self) -> Json:
        blocks = joined(list(self._blocks.values()))
        for block in blocks:
            with suppress(ValueError):  # half a call keeps the empty input that it began with
                block["input"] = json.loads(block.pop("partial_json", ""))
        return self._message | {"content": blocks, "usage": self._usage}
