"""Drives one turn over HTTP: send it, cure a refusal if that is possible, and record the answer."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from backstory import turn as turns
from backstory.clients.io import Io
from backstory.clients.relay import Answer, Relay, Send
from backstory.errors import BackstoryError
from backstory.formats.base import Format
from backstory.records import Json
from backstory.turn.base import Turn
from backstory.turn.scope import Origin, Scope, retry_marks


async def begin(
    scope: Scope, wire: Format, body: Json, headers: Mapping[str, Any], endpoint: str, post: Callable[..., Any], io: Io
) -> Turn:
    """Start a turn. `post(body, headers)` makes a plain call the same way and returns its JSON, for summaries.

    It need not retry: a later turn asks for the summary again.
    """

    def post_summary(request: Json) -> Json:
        kept = {name: value for name, value in headers.items() if not _is_of_one_call(name.lower())}
        answer: Json = io.call_from_thread(partial(post, request, kept))
        return answer

    origin = Origin(endpoint, post_summary, io.loop_thread, *retry_marks(headers))
    return await io.work(partial(turns.begin, scope, wire, body, origin))


async def exchange(turn: Turn, send: Send, io: Io, answer_type: Any = None) -> Answer:
    """Return the provider's last answer. A stream's turn is recorded as its response is read.

    `answer_type` is the SDK's class for a whole answer, which a stream that could not be saved is handed back as.
    """
    answer = await send(turn.request)
    if answer.response.headers.get("server") == "llama.cpp":
        turn.window.shared = True
    while not answer.response.is_success:
        error = (await io.read(answer.response)).decode(errors="replace")
        if not await io.work(partial(turn.recover, error)):
            return answer
        answer = await send(turn.request)
    if turn.wire.is_streamed(turn.body):
        Relay(turn, answer.response, send, io, answer_type).take_over()
        return answer
    try:
        body = json.loads(await io.read(answer.response))
    except ValueError:
        return answer  # the caller's SDK will say so
    if isinstance(body, dict) and (reply := turn.wire.reply(body)):
        try:
            await io.work(partial(turn.finish, reply))
        except BackstoryError as error:
            error.reply = await io.call(answer.parse) if answer.parse else answer.result or body
            raise
    return answer


def _is_of_one_call(header: str) -> bool:
    return header.startswith(("x-stainless", "____")) or header in ("idempotency-key", "content-length")
