"""Folds Gemini's chunks, each of which is shaped like a whole answer."""

import json

from backstory.formats.base import Fold
from backstory.formats.gemini.spelling import joined, parts_of
from backstory.records import Json


class GeminiFold(Fold):
    def __init__(self) -> None:
        self._answer: Json = {}
        self._candidate: Json = {}
        self._parts: list[Json] = []

    def feed(self, data: str) -> str:
        chunk = json.loads(data)
        self.error = chunk.get("error")
        self._answer |= chunk
        self._candidate |= (candidate := first_candidate(chunk))
        self._parts += (parts := parts_of(candidate.get("content") or {}))
        self.started = bool(self._parts)
        self.whole = self.ended = "finishReason" in self._candidate  # there is no terminal event of its own
        return "".join(part.get("text", "") for part in parts if not part.get("thought"))

    def body(self) -> Json:
        candidate = self._candidate | {"content": {"role": "model", "parts": joined(self._parts)}}
        return self._answer | {"candidates": [candidate] if self._candidate else []}


def first_candidate(answer: Json) -> Json:
    return next((each for each in answer.get("candidates") or () if not each.get("index")), {})
