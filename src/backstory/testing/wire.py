"""What the wire formats have in common."""

import hashlib
import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from .request import Request
from .script import Json, Reply


class Refusal(Exception):
    """A request that the real provider would not accept."""

    def __init__(self, message: str, *, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Event(NamedTuple):
    """One server-sent event."""

    data: Json | str
    content: bool = False  # counts towards `cut_after`, `error_after` and `hold_after`


class Usage(NamedTuple):
    input: int
    output: int


class Wire(ABC):
    """One provider API: how it reads a request, what it refuses, and how it spells an answer."""

    format: str
    path: re.Pattern[str]

    def is_streamed(self, request: Request) -> bool:
        return bool(request.body.get("stream"))

    def messages(self, body: Json) -> list[Json]:
        return list(body["messages"])

    @abstractmethod
    def prompt(self, body: Json) -> list[Json]:
        """Return all that the model reads, in order and spelled one way."""

    @abstractmethod
    def check(self, body: Json) -> None:
        """Raise a Refusal if the provider would."""

    @abstractmethod
    def answer(self, body: Json, reply: Reply, usage: Usage | None) -> Json:
        """Return the unstreamed response."""

    @abstractmethod
    def events(self, body: Json, answer: Json) -> Iterator[Event]:
        """Yield the stream that adds up to the answer."""

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = code or {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_events(self, error: Json, sent: list[Event]) -> list[Event]:
        """Return the events that end a stream with this error body."""
        return [Event(error)]


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def new_id(prefix: str) -> str:
    # Random, so that a history which outlives one fake never meets the same id from the next.
    return prefix + secrets.token_hex(8)


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


def thirds(text: str) -> list[str]:
    pieces = (text[len(text) * n // 3 : len(text) * (n + 1) // 3] for n in range(3))
    return [piece for piece in pieces if piece]
