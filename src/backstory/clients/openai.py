"""Attaches to the OpenAI SDK, which has no middleware, by replacing three methods of one client object.

Each call is seen once, before the SDK's retries, signing and Azure routing, and after its per-message checks, so
the history does not pay for those.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import openai

from backstory.clients.encoding import Body, encode_quickly
from backstory.clients.headers import for_call, ours_in
from backstory.clients.http import begin, drive
from backstory.clients.io import Blocking, Io, OnLoop, finish
from backstory.clients.relay import Answer
from backstory.clients.sdks import check_names, unsupported
from backstory.engine import Binding
from backstory.formats import FORMATS, context
from backstory.formats.base import Format
from backstory.records import Json

_ROUTES = {FORMATS[name].path: FORMATS[name] for name in ("chat", "responses")}


def attach(plain: Any, binding: Binding) -> Any:
    check_names("openai", client := plain.copy(), "_process_response", "_build_request")
    request, process_response = client.request, client._process_response
    is_async, usual = isinstance(client, openai.AsyncOpenAI), ours_in(plain.default_headers)

    def request_as_turn(cast_to: Any, options: Any, **streaming: Any) -> Any:
        wire, ours = _ROUTES.get(options.url.partition("?")[0]), usual | ours_in(options.headers or {})
        if ours:
            options = options.model_copy(
                update={"headers": {**(options.headers or {}), **dict.fromkeys(ours, openai.Omit())}}
            )
        if wire is None or options.method != "post" or not isinstance(options.json_data, dict):
            return request(cast_to, options, **streaming)
        if (asked := for_call(binding, ours)).scope.passes_through:
            spelled = context.as_text_throughout(wire, options.json_data)
            return request(cast_to, options.model_copy(update={"json_data": spelled}), **streaming)
        turn = _take_turn(plain, asked, wire, options, cast_to, partial(request, cast_to, **streaming), is_async)
        return turn if is_async else finish(turn)

    def keep_response(*, options: Any, response: Any, **others: Any) -> Any:
        if isinstance(options.json_data, Body):
            options.json_data.response = response
        return process_response(options=options, response=response, **others)

    client.request, client._process_response = request_as_turn, keep_response
    if not isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI):  # Azure routes by the body's model
        encode_quickly(client)
    return client


async def _take_turn(
    plain: Any,
    binding: Binding,
    wire: Format,
    options: Any,
    cast_to: Any,
    request: Callable[[Any], Any],
    is_async: bool,
) -> Any:
    io: Io = OnLoop(binding.workers) if is_async else Blocking()
    merged = options.json_data | dict(options.extra_json or {})
    body = {name: value for name, value in merged.items() if not isinstance(value, openai.Omit | openai.NotGiven)}

    def post(summary_request: Json, headers: Json) -> Any:
        how = {name: getattr(options, name) for name in ("params", "security") if hasattr(options, name)}
        how |= {"headers": headers, "max_retries": 0}
        return plain.post(options.url, cast_to=object, body=summary_request, options=how)

    async def send(fitted: Json) -> Answer:
        sent = Body(fitted)
        try:
            result = await io.call(request, options.model_copy(update={"json_data": sent, "extra_json": None}))
        except openai.APIStatusError as error:
            return Answer(error.response, error)
        if sent.response is None:
            raise unsupported("openai", "no longer hands its responses to `_process_response`")
        return Answer(sent.response, result)

    credentials = plain.api_key, plain.organization, plain.project
    trip = await begin(binding, wire, body, options.headers or {}, str(plain.base_url), credentials, post, io)
    result = (await drive(binding.engine, trip, send, io, cast_to)).result
    if isinstance(result, openai.APIStatusError):
        raise result
    return result
