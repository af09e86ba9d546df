"""The providers' paths. A call to a model is a turn, driven by the same code as `wrap`; the rest passes through."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

import httpx2
import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Send

from backstory.clients.headers import Asked
from backstory.clients.http import answer_of, begin, drive
from backstory.clients.io import OnLoop
from backstory.clients.relay import Answer
from backstory.engine import Binding, binding_of
from backstory.formats import FORMATS, context
from backstory.formats.base import Format
from backstory.records import Json
from backstory.server.access import Caller
from backstory.server.errors import HttpError, http_error
from backstory.server.reading import json_object
from backstory.server.upstream import VERSION, Dialect, Headers, Upstream, returned_headers

_TIMEOUT = httpx2.Timeout(600, connect=10)  # as long as the SDKs wait
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=50)


def wire_at(request: Request) -> Format | None:
    """Return the format of the model that a request calls, if it calls one."""
    path = VERSION.sub("/", request.scope["path"])
    return next((wire for wire in FORMATS.values() if wire.serves(path)), None) if request.method == "POST" else None


def dialect_of(request: Request) -> Dialect:
    path, headers = request.scope["path"], request.headers
    if path.startswith("/v1/messages") or "anthropic-version" in headers:
        return "anthropic"
    is_googles = not path.startswith("/v1/") or "x-goog-api-key" in headers or wire_at(request) is FORMATS["gemini"]
    return "gemini" if is_googles else "chat"


class Proxy:
    def __init__(self, upstreams: Mapping[Dialect, Upstream | None]) -> None:
        self._upstreams = upstreams
        self._client = httpx2.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS)

    async def close(self) -> None:
        await self._client.aclose()

    async def handle(self, request: Request, caller: Caller, asked: Asked, body: bytes, send: Send) -> None:
        dialect, wire = dialect_of(request), wire_at(request)
        upstream = self._upstreams[dialect] or self._upstreams["chat"]
        if upstream is None:
            raise HttpError(
                404, "no_upstream", "This server has no provider to call. Start it with --upstream BASE_URL."
            )
        if caller.key:
            upstream.check_shared(request.method, VERSION.sub("/", request.scope["path"]))
        url, headers = upstream.address(request, dialect), upstream.headers(request, dialect)
        binding = _binding(caller, asked)
        if wire is None or binding.scope.passes_through:
            body = _without_markers(wire, str(url), body) if wire else body
            job = self._pass_on(httpx2.Request(request.method, url, headers=headers, content=body), send)
        elif declined := wire.declined(fields := wire.received(str(url), json_object(body))):
            job = JSONResponse(declined, 400)(request.scope, request.receive, send)
        else:
            job = self._take_turn(binding, wire, fields, upstream, url, headers, send)
        await _while_connected(job, request.receive)

    async def _pass_on(self, request: httpx2.Request, send: Send) -> None:
        async with aclosing(await self._client.send(request, stream=True)) as response:
            await _forward(response, send)
        await send({"type": "http.response.body"})

    async def _take_turn(
        self, binding: Binding, wire: Format, body: Json, upstream: Upstream, url: httpx2.URL, raw: Headers, send: Send
    ) -> None:
        headers, io = httpx2.Headers(raw, encoding="latin-1"), OnLoop(binding.workers)
        headers["content-type"] = "application/json"

        async def ask(fitted: Json) -> Answer:
            return Answer(await self._client.send(_post(wire, url, fitted, headers), stream=True))

        post = partial(self._summarize, wire, url)
        trip = await begin(binding, wire, body, headers, upstream.base, url.params.get_list("key"), post, io)
        response = (await drive(binding.engine, trip, ask, io)).response
        if not (response.is_success and wire.is_streamed(body)):
            length = (b"content-length", b"%d" % len(response.content))
            await _start(response, send, length)
            await send({"type": "http.response.body", "body": response.content})
            return
        ending = b""
        try:
            async with aclosing(response):
                await _forward(response, send)
        except Exception as error:
            ending = http_error(error).event(wire)
        await send({"type": "http.response.body", "body": ending})

    async def _summarize(self, wire: Format, url: httpx2.URL, body: Json, headers: Json) -> Any:
        return answer_of(await self._client.send(_post(wire, url, body, httpx2.Headers(headers, encoding="latin-1"))))


def _binding(caller: Caller, asked: Asked) -> Binding:
    memory = caller.memory([] if asked.namespace is None else [asked.namespace])
    return asked.applied_to(binding_of(memory).to(caller.user(asked.user)))


def _without_markers(wire: Format, url: str, body: bytes) -> bytes:
    """Return the body as it came, unless it has context, which a provider takes only as ordinary text."""
    if b'"backstory"' not in body and context.AS_SIGNATURE.encode() not in body:
        return body
    spelled = context.as_text_throughout(wire, fields := wire.received(url, json_object(body)))
    return body if spelled is fields else msgspec.json.encode(wire.addressed(url, spelled)[1])


def _post(wire: Format, url: httpx2.URL, request: Json, headers: httpx2.Headers) -> httpx2.Request:
    address, body = wire.addressed(str(url), request)
    return httpx2.Request("POST", address, headers=headers, content=msgspec.json.encode(body))


async def _start(response: httpx2.Response, send: Send, *more: tuple[bytes, bytes]) -> None:
    headers = [*returned_headers(response), *more]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})


async def _forward(response: httpx2.Response, send: Send) -> None:
    await _start(response, send, (b"x-accel-buffering", b"no"))  # or nginx would hold a stream back
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})


async def _while_connected(job: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Run the job, and cancel it if the client leaves. Once the body is read, that is all `receive` can tell."""
    working, left = asyncio.create_task(job), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        if working.cancel():
            await asyncio.wait([working])  # it records what had come of a stream
    if not working.cancelled():
        working.result()
