"""Drives one turn over HTTP: send it, cure a refusal if that is possible, and record the answer."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from backstory.clients.io import Io, Response
from backstory.clients.relay import Answer, Relay, Send, failure_of
from backstory.engine import Binding, Engine
from backstory.errors import BackstoryError
from backstory.formats.base import Format
from backstory.formats.reading import fingerprint
from backstory.records import Json
from backstory.turn import Origin, RoundTrip

_CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "openai-organization", "openai-project")


class Refused(Exception):
    """A plain call failed. It has a status, as the SDKs' errors do."""

    def __init__(self, text: str, status_code: int) -> None:
        super().__init__(text)
        self.status_code = status_code


def answer_of(response: Response) -> Any:
    """Return the JSON of a response that has been read, for a `post` that has no SDK to raise for it."""
    if not response.is_success:
        raise Refused(response.text, response.status_code)
    return response.json()


async def begin(
    binding: Binding,
    wire: Format,
    body: Json,
    headers: Mapping[str, Any],
    endpoint: str,
    credentials: Iterable[object],
    post: Callable[..., Any],
    io: Io,
) -> RoundTrip:
    """Start a turn. `post(body, headers)` makes a plain call the same way and returns its JSON, for summaries.

    It need not retry: a later turn asks for the summary again.
    """

    def post_summary(request: Json) -> Json:
        kept = {name: value for name, value in headers.items() if not _is_of_one_call(name.lower())}
        answer: Json = io.call_from_thread(partial(post, request, kept))
        return answer

    given = (value for name, value in headers.items() if name.lower() in _CREDENTIALS)
    account = fingerprint(*map(str, (*credentials, *given)), length=16)
    origin = Origin(endpoint, post_summary, io.loop_thread, account=account).with_headers(headers)
    return await io.work(partial(binding.begin, wire, body, origin))


async def drive(engine: Engine, trip: RoundTrip, send: Send, io: Io, answer_type: Any = None) -> Answer:
    """Return the provider's answer, or its first error. A stream's turn is recorded as its response is read.

    `answer_type` is the SDK's class for a whole answer, which a stream that could not be saved is handed back as.
    """
    first = answer = await send(trip.outgoing)
    trip.answered_by(answer.response.headers.get("server"))
    while not answer.response.is_success:
        failure = await failure_of(answer.response, io)
        if not await io.work(partial(trip.recover, failure)):
            return answer if failure.may_pass else first  # so that an SDK tries again where that can help
        answer = await send(trip.outgoing)
    if trip.request.wire.is_streamed(trip.request.body):
        Relay(engine, trip, answer.response, send, io, answer_type).take_over()
        return answer
    try:
        body = json.loads(await io.read(answer.response))
    except ValueError:
        return answer  # the caller's SDK will say so
    if isinstance(body, dict) and (reply := trip.request.wire.reply(body)):
        try:
            await io.work(partial(trip.finish, reply))
        except BackstoryError as error:
            error.reply = await io.call(answer.parse) if answer.parse else answer.result or body
            raise
    return answer


def _is_of_one_call(header: str) -> bool:
    return header.startswith(("x-stainless", "____")) or header in ("idempotency-key", "content-length")
