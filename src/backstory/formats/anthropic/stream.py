"""Folds Anthropic's events into the content blocks that they spell."""

import json
from contextlib import suppress

from backstory.formats.base import Fold, without
from backstory.records import Json

_PIECEWISE = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class AnthropicFold(Fold):
    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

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
                self.whole = bool(self._message.get("stop_reason"))
            case "message_stop":
                self.whole = self.ended = True
            case "error":
                self.error = event
        return ""

    def _feed_delta(self, index: int, delta: Json) -> None:
        if field := _PIECEWISE.get(delta["type"]):
            self._pieces.setdefault((index, field), []).append(delta[field])
        elif delta["type"] == "citations_delta":
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:
            self._blocks[index] |= without(delta, "type")

    def body(self) -> Json:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            if field == "partial_json":
                with suppress(ValueError):  # half a call keeps the empty input that it began with
                    blocks[index]["input"] = json.loads("".join(pieces))
            else:
                blocks[index][field] = (blocks[index].get(field) or "") + "".join(pieces)
        return self._message | {"content": list(blocks.values()), "usage": self._usage}
