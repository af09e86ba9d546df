"""What a FakeProvider is told to answer, in terms that fit every wire format."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

Json = dict[str, Any]
Pause = float | threading.Event


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as a string are sent as spelled. Without an id, each use gets a new one."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None

    @property
    def arguments_json(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(dict(self.arguments))


@dataclass(frozen=True)
class Reply:
    """One answer. Its parts come in the order native, thinking, redacted, text, calls.

    A content chunk is a word of text or thinking, or a third of a call's arguments. What a format or an unstreamed
    answer has no place for is left out, so that one script serves them all.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    thinking: str | None = None  # signed thinking, an encrypted reasoning item or `reasoning_content`
    redacted: bool = False  # Anthropic's redacted thinking
    extra: Mapping[str, Any] = field(default_factory=dict)  # unknown fields, on the message and on each call
    native: Sequence[Json] = ()  # exact Anthropic blocks, Responses items or Gemini parts
    finish: str | None = None  # "length" is spelled each format's way; any other reason is sent as it is
    tool_tokens: int = 0  # added to the prompt's reported size, as for a search that the provider ran
    deltas: Sequence[Json] = ()  # exact Chat Completions deltas, streamed in place of the message's own

    status: int | None = None  # fail with this HTTP status
    error: str | Json | None = None  # the failure's message or its whole body; alone, it means status 500
    headers: Mapping[str, str] = field(default_factory=dict)

    wait: Pause = 0  # before the response's headers
    delay: float = 0  # seconds before each content chunk
    hold: threading.Event | None = None  # stalls the stream after `hold_after` content chunks, until it is set
    hold_after: int = 1
    cut_after: int | None = None  # end the stream after this many content chunks, with no terminal event
    error_after: int | None = None  # end it there with an error event instead
    drop: bool = False  # break the connection: at `cut_after` in a stream, else in place of the answer
