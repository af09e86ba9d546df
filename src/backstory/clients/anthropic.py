"""Attaches to the Anthropic SDK as its outermost middleware, which runs once for each attempt, before signing."""

import copy
from contextvars import ContextVar
from typing import Any

import anthropic
import httpx2

from backstory.clients.encoding import Body, encode_quickly
from backstory.clients.headers import for_call, ours_in
from backstory.clients.http import begin, drive
from backstory.clients.io import Blocking, Io, OnLoop, finish
from backstory.clients.relay import Answer
from backstory.clients.sdks import check_names
from backstory.engine import Binding
from backstory.formats import FORMATS, context
from backstory.records import Json
from backstory.turn import RoundTrip

_WIRE = FORMATS["anthropic"]
# The turn whose last attempt failed. The SDK's next attempt takes it up, so that the prompt stays the same.
_unanswered: ContextVar[tuple[Json, RoundTrip] | None] = ContextVar("backstory_unanswered", default=None)


def attach(plain: Any, binding: Binding) -> Any:
    client = plain.copy(middleware=[_Remember(plain, binding), *plain.middleware])
    check_names("anthropic", client, "_build_request")
    encode_quickly(client)
    return client


class _Remember(anthropic.Middleware):
    def __init__(self, plain: Any, binding: Binding) -> None:
        self._plain, self._binding = plain, binding
        self._usual = ours_in(plain.default_headers)  # older SDKs leave these out of the request

    def handle(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        return finish(self._handle(request, call_next, Blocking()))

    async def handle_async(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        return await self._handle(request, call_next, OnLoop(self._binding.workers))

    async def _handle(self, request: anthropic.APIRequest, call_next: Any, io: Io) -> Any:
        body, plain, ours = request.json, self._plain, self._usual | ours_in(request.headers)
        if ours:
            request = _changed(request, headers={**request.headers, **dict.fromkeys(ours, anthropic.Omit())})
        if request.method != "post" or request.url.partition("?")[0] != "/v1/messages" or not isinstance(body, dict):
            return await io.call(call_next, request)
        if (binding := for_call(self._binding, ours)).scope.passes_through:
            return await io.call(call_next, _changed(request, json_data=context.as_text_throughout(_WIRE, body)))
        if declined := _WIRE.declined(body):
            return httpx2.Response(400, json=declined, request=httpx2.Request("POST", plain.base_url))

        def post(summary_request: Json, headers: Json) -> Any:
            how = {"headers": headers, "params": request.query_params, "max_retries": 0}
            return plain.post(request.url, cast_to=object, body=summary_request, options=how)

        async def send(fitted: Json) -> Answer:
            result = await io.call(call_next, _changed(request, json_data=Body(fitted)))
            return Answer(result.http_response, result, result.parse)

        given, trip = _unanswered.get() or (None, None)
        if trip is None or given is not body:
            credentials = [getattr(plain, name, None) for name in ("api_key", "auth_token", "aws_access_key")]
            trip = await begin(binding, _WIRE, body, request.headers, str(plain.base_url), credentials, post, io)
        _unanswered.set((body, trip))
        answer = await drive(self._binding.engine, trip, send, io, request.cast_to)
        if answer.response.is_success:
            _unanswered.set(None)
        return answer.result


def _changed(request: anthropic.APIRequest, **options: Any) -> anthropic.APIRequest:
    changed = copy.copy(request)  # the SDK's own copy is a deep one, which would cost as much as the history
    changed.options = request.options.model_copy(update=options)
    return changed
