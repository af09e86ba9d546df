"""Attaches to Google's SDK under its `models`, which chats and automatic function calling go through too.

The SDK's API client deals in JSON and exceptions, over any of three HTTP libraries. Here its answers are dressed as
responses of httpx2, so that a turn is driven as for the other SDKs.
"""

import copy
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import partial
from itertools import chain
from typing import Any

import httpx2
from google.genai import errors, types

from backstory.clients.headers import for_call, ours_in
from backstory.clients.http import begin, drive
from backstory.clients.io import Blocking, Io, OnLoop, finish
from backstory.clients.relay import Answer
from backstory.clients.sdks import check_names, unsupported
from backstory.engine import Binding
from backstory.errors import InvalidInput
from backstory.formats import FORMATS, context, sse
from backstory.records import Json

_SDK, _WIRE = "google.genai", FORMATS["gemini"]
_CALLS = ("request", "request_streamed", "async_request", "async_request_streamed")


def attach(plain: Any, binding: Binding) -> Any:
    api = _Remembering(plain, binding)
    client = _over(plain, api)
    if hasattr(plain, "aio"):
        vars(client)["_aio"] = _over(plain.aio, api)
        client.close = lambda: None  # a client closes itself when it is collected, and the connections are not its own
    return client


def api_of(plain: Any) -> Any:
    if not {"_api_client", "_models"} <= vars(plain).keys() or hasattr(plain, "aio") != ("_aio" in vars(plain)):
        raise unsupported(_SDK, "has no `_api_client`, `_models` or `_aio`")
    check_names(_SDK, api := vars(plain)["_api_client"], *_CALLS, "get_read_only_http_options")
    return api


def endpoint_of(api: Any) -> str:
    return str(api.get_read_only_http_options()["base_url"])


def post(api: Any, request: Json) -> Json:
    """Make a plain call to the model that the request names."""
    path, body = _WIRE.addressed(("publishers/google/" if api.vertexai else "") + _WIRE.path.lstrip("/"), request)
    answer: Json = json.loads(api.request("post", path, body).body)
    return answer


def _over(plain: Any, api: "_Remembering") -> Any:
    client = copy.copy(plain)
    vars(client)["_models"] = type(plain.models)(api)
    return client


class _Remembering:
    """Stands in for the SDK's API client."""

    def __init__(self, plain: Any, binding: Binding) -> None:
        self._plain, self._api, self._binding = plain, api_of(plain), binding  # `plain` would close if it were let go
        options = self._api.get_read_only_http_options()
        self._endpoint = str(options["base_url"])
        if ours := ours_in(options["headers"] or {}):
            raise InvalidInput(f"Google's SDK would send {min(ours)} on. Give it to wrap, or in a call's http_options.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def request(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        if not _WIRE.serves(path):
            return self._api.request(http_method, path, request_dict, _split(http_options)[1])
        return finish(self._turn(path, request_dict, http_options, Blocking())).result

    async def async_request(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        if not _WIRE.serves(path):
            return await self._api.async_request(http_method, path, request_dict, _split(http_options)[1])
        return (await self._turn(path, request_dict, http_options, OnLoop(self._binding.workers))).result

    def request_streamed(self, _: str, path: str, request_dict: Json, http_options: Any = None) -> Iterator[Any]:
        answer = finish(self._turn(path, request_dict, http_options, Blocking()))
        with closing(answer.response.iter_bytes()) as frames:
            yield from map(partial(_chunk, answer), frames)

    async def async_request_streamed(self, _: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        answer = await self._turn(path, request_dict, http_options, OnLoop(self._binding.workers))

        async def chunks() -> AsyncIterator[Any]:
            async with aclosing(answer.response.aiter_bytes()) as frames:
                async for frame in frames:
                    yield _chunk(answer, frame)

        return chunks()

    async def _turn(self, path: str, given: Json, http_options: Any, io: Io) -> Answer:
        api, (headers, options) = self._api, _split(http_options)
        request = _WIRE.received(path, {key: value for key, value in given.items() if not key.startswith("_")})
        whole, streamed = (getattr(api, name) for name in (_CALLS[2:] if io.loop_thread else _CALLS[:2]))

        async def send(fitted: Json) -> Answer:
            call = ("post", *_WIRE.addressed(path, fitted), options)
            try:
                if _WIRE.is_streamed(fitted):
                    return await _opened(await io.call(streamed, *call))
                result = await io.call(whole, *call)
            except errors.APIError as error:
                return Answer(httpx2.Response(error.code or 500, json=error.details), error)
            return Answer(httpx2.Response(200, text=result.body), result)

        def post_summary(summary: Json, _: Json) -> Any:
            answer = send(summary)
            return _json_of(answer) if io.loop_thread else finish(_json_of(answer))

        if (binding := for_call(self._binding, ours_in(headers))).scope.passes_through:
            return _raising(await send(context.as_text_throughout(_WIRE, request)))
        trip = await begin(
            binding, _WIRE, request, headers, self._endpoint, (api.api_key, api.project), post_summary, io
        )
        return _raising(await drive(binding.engine, trip, send, io))


def _split(given: Any) -> tuple[Json, Any]:
    """Return a call's headers, and its options without those that are Backstory's."""
    options = types.HttpOptions.model_validate(given or {})
    if not (ours := ours_in(headers := options.headers or {})):
        return headers, given
    return headers, options.model_copy(update={"headers": {k: v for k, v in headers.items() if k not in ours}})


def _raising(answer: Answer) -> Answer:
    if isinstance(answer.result, errors.APIError):
        raise answer.result
    return answer


async def _json_of(sending: Any) -> Any:
    return _raising(await sending).response.json()


async def _opened(chunks: Any) -> Answer:
    """The SDK raises for a refused stream only when it is read, so this reads its first chunk."""
    first = await anext(chunks, None) if isinstance(chunks, AsyncIterator) else next(chunks, None)
    return Answer(httpx2.Response(200, stream=_Events([first] if first else [], chunks)), first)


class _Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, read: list[Any], rest: Any) -> None:
        self._read, self._rest = read, rest

    def __iter__(self) -> Iterator[bytes]:
        return map(_frame, chain(self._read, self._rest))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._read:
            yield _frame(chunk)
        async for chunk in self._rest:
            yield _frame(chunk)

    def close(self) -> None:
        self._rest.close()

    async def aclose(self) -> None:
        await self._rest.aclose()


def _frame(chunk: Any) -> bytes:
    return f"data: {chunk.body}\n\n".encode()


def _chunk(answer: Answer, frame: bytes) -> Any:
    return types.HttpResponse(headers=answer.result.headers, body=sse.data_of(frame))
