"""An HTTP response laid out as bytes and pauses, for the transport and the loopback server to play."""

import json
from dataclasses import dataclass
from typing import Any

from .request import Request
from .script import Json, Pause, Reply
from .wire import Event, Wire


@dataclass
class Playback:
    request: Request
    reply: Reply
    status: int
    steps: list[bytes | Pause]  # the last is always bytes
    streamed: bool = False

    @property
    def headers(self) -> dict[str, str]:
        return {"content-type": "text/event-stream" if self.streamed else "application/json", **self.reply.headers}

    @property
    def drops_at_once(self) -> bool:
        return self.reply.drop and not (self.streamed and self.reply.cut_after is not None)


def whole(request: Request, reply: Reply, status: int, body: Any) -> Playback:
    return Playback(request, reply, status, [_encode(body)])


def stream(request: Request, reply: Reply, wire: Wire, answer: Json, error: Json) -> Playback:
    events = list(wire.events(request.body, answer))
    if reply.deltas and wire.format == "chat":
        ending = next(i for i in reversed(range(len(events))) if isinstance(d := events[i].data, dict) and d["choices"])
        head = {key: answer[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        chunks = (head | {"choices": [{"index": 0, "delta": delta}]} for delta in reply.deltas)
        events[:ending] = [Event(chunk, content=True) for chunk in chunks]
    if reply.cut_after is not None:
        events = events[: _position(events, reply.cut_after)]
    held_at = _position(events, reply.hold_after)
    if reply.error_after is not None:
        events = events[: _position(events, reply.error_after)]
        held_at = min(held_at, len(events))
        events += wire.error_events(error, events)
    steps: list[bytes | Pause] = []
    for index, event in enumerate(events, start=1):
        if event.content and reply.delay:
            steps.append(reply.delay)
        steps.append(_frame(event.data))
        if reply.hold and index == held_at:
            steps.append(reply.hold)
    if not isinstance(steps[-1], bytes):
        steps.append(b"\n")
    return Playback(request, reply, 200, steps, streamed=True)


def _position(events: list[Event], chunks: int) -> int:
    """Count the events up to that content chunk: the opening one for 0, all but the last if there are too few."""
    ends = [1, *(index for index, event in enumerate(events, start=1) if event.content)]
    return ends[chunks] if chunks < len(ends) else len(events) - 1


def _frame(data: Json | str) -> bytes:
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return name.encode() + b"data: " + _encode(data) + b"\n\n"


def _encode(value: Any) -> bytes:
    # Half a surrogate pair has no UTF-8, and its Python escape is also its JSON escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
