"""The ways in which real hosts are stricter than the APIs that they copy, or than those once were."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .request import Request
from .script import Json
from .wire import Refusal, require

_CHAT_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}
_IMAGES = ("image", "image_url", "input_image")


@dataclass(frozen=True, kw_only=True)
class Habits:
    """Each is off by default."""

    known_fields_only: bool = False  # on a Chat Completions message, as on Groq and Mistral
    alternating: bool = False  # as Gemma's and Mistral's templates want
    refused_parameters: Collection[str] = ()
    expired: Collection[str] = ()  # the ids of containers and files, or URLs, that are gone
    most_images: int | None = None
    most_bytes: int | None = None
    tokens_per_minute: int | None = None  # a single request over it is refused for good
    wording: str | None = None  # replaces the message of every refusal, overflows too

    def check(self, request: Request, size: int) -> None:
        if self.most_bytes is not None and size > self.most_bytes:
            raise Refusal("Request exceeds the maximum allowed number of bytes.", status=413)
        if self.tokens_per_minute is not None and request.tokens > self.tokens_per_minute:
            limits = f"Limit {self.tokens_per_minute}, Requested {request.tokens}"
            raise Refusal(f"Request too large for fake on tokens per min (TPM): {limits}.", status=429)
        for name in self.refused_parameters:
            require(name not in request.body, f"Extra inputs are not permitted: {name}")
        values = list(_within(request.messages))
        for gone in self.expired:
            require(gone not in values, f"{gone} has expired.")
        images = sum(isinstance(value, dict) and value.get("type") in _IMAGES for value in values)
        require(self.most_images is None or images <= self.most_images, f"At most {self.most_images} images are taken.")
        for message in request.messages if self.known_fields_only and request.format == "chat" else ():
            require(
                message.keys() <= _CHAT_FIELDS, f"Unsupported property: {json.dumps([*message.keys() - _CHAT_FIELDS])}"
            )
        if self.alternating:
            _check_alternation(request)


def _within(value: Any) -> Iterator[Any]:
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _within(item)


def _check_alternation(request: Request) -> None:
    roles = [role for role in map(_role, request.messages) if role not in ("system", "developer")]
    require(roles[:1] == ["user"], "Conversation roles must alternate, beginning with the user.")
    for earlier, later in pairwise(roles):
        is_one_reply = request.format == "responses" and later == "assistant"
        require(earlier != later or later == "tool" or is_one_reply, "Conversation roles must alternate.")
        require((earlier, later) != ("tool", "user"), "Unexpected role 'user' after role 'tool'.")


def _role(message: Json) -> str:
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    if message.get("type", "").endswith("_output") or any(part.get("type") == "tool_result" for part in parts):
        return "tool"
    if any("functionResponse" in part for part in message.get("parts", ())):
        return "tool"
    return str(message.get("role", "assistant"))
