"""FakeProvider: a scripted model behind the OpenAI, Anthropic and Gemini APIs, as strict about requests as they are.

It is an independent judge of Backstory's prompts, so it shares no code with what builds them.
"""

import atexit
import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import httpx2

from ..errors import InvalidInput
from . import loopback
from .anthropic import Anthropic
from .chat import Chat
from .gemini import Gemini
from .habits import Habits
from .overflow import Overflow, too_long
from .playback import Playback, stream, whole
from .request import Request, count_tokens
from .responses import Responses
from .script import Json, Reply
from .transport import Transport
from .wire import Refusal, Usage, Wire

if TYPE_CHECKING:
    import anthropic as anthropic_sdk
    import openai as openai_sdk
    from google import genai

_URL = "http://fake-provider.invalid"
_OWN_OVERFLOWS: dict[str, Overflow] = {"anthropic": "anthropic", "gemini": "gemini"}
_MODEL = {"id": "fake", "object": "model", "type": "model", "created": 0, "owned_by": "fake", "display_name": "Fake"}


class FakeProvider:
    """Answers each request with the script's next reply, then with `respond(request)`, else "reply 1", "reply 2"...

    A refused request uses up no reply. Prompts over `context_tokens` fail in the `overflow` style, by default the
    format's own; "silent" accepts them and reports `context_tokens` as their size. `usage=False` reports no sizes.
    """

    def __init__(
        self,
        *script: str | Reply,
        context_tokens: int | None = None,
        overflow: Overflow | None = None,
        usage: bool = True,
        respond: Callable[[Request], str | Reply] | None = None,
        habits: Habits | None = None,
    ) -> None:
        if overflow is not None and overflow not in get_args(Overflow):
            raise InvalidInput(f"overflow must be one of {get_args(Overflow)}, not {overflow!r}")
        self.context_tokens = context_tokens
        self.overflow = overflow
        self.usage = usage
        self.respond = respond
        self.habits = habits or Habits()
        self.requests: list[Request] = []
        self.transport = Transport(self._handle)
        self._script: deque[str | Reply] = deque()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._chat, self._anthropic = Chat(), Anthropic()
        self._wires = (self._chat, Responses(), self._anthropic, Gemini())
        self.script(*script)

    @property
    def refusals(self) -> list[str]:
        """The reason for each refused request, in order."""
        return [request.refused for request in self.requests if request.refused]

    def script(self, *replies: str | Reply) -> None:
        """Queue more replies."""
        for reply in replies:
            if not isinstance(reply, str | Reply):
                raise InvalidInput(f"a scripted reply must be a str or a Reply, not {type(reply).__name__}")
        with self._lock:
            self._script.extend(replies)

    def serve(self, port: int = 0) -> AbstractContextManager[str]:
        """Listen on 127.0.0.1 within a `with` block, which gets the URL. OpenAI clients need "/v1" added to it."""
        return loopback.serve(self._handle, port)

    def openai(self, **options: Any) -> "openai_sdk.OpenAI":
        from openai import DefaultHttpxClient, OpenAI

        return OpenAI(**self._client_options(DefaultHttpxClient, httpx2.Client, "/v1") | options)

    def async_openai(self, **options: Any) -> "openai_sdk.AsyncOpenAI":
        from openai import AsyncOpenAI, DefaultAsyncHttpxClient

        return AsyncOpenAI(**self._client_options(DefaultAsyncHttpxClient, httpx2.AsyncClient, "/v1") | options)

    def anthropic(self, **options: Any) -> "anthropic_sdk.Anthropic":
        from anthropic import Anthropic, DefaultHttpxClient

        return Anthropic(**self._client_options(DefaultHttpxClient, httpx2.Client) | options)

    def async_anthropic(self, **options: Any) -> "anthropic_sdk.AsyncAnthropic":
        from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient

        return AsyncAnthropic(**self._client_options(DefaultAsyncHttpxClient, httpx2.AsyncClient) | options)

    def gemini(self, **options: Any) -> "genai.Client":
        """Its `aio` is the async client. Pass `vertexai=True` for Vertex's paths."""
        from google import genai

        usual: Json = {"api_key": "fake-key", "http_options": {"base_url": self._served}}
        return genai.Client(**usual | options)

    def _client_options(self, sdks_http: type, http_client: type, path: str = "") -> Json:
        options: Json = {"api_key": "fake-key", "max_retries": 0}
        if issubclass(sdks_http, http_client):
            return options | {"base_url": _URL + path, "http_client": http_client(transport=self.transport)}
        return options | {"base_url": self._served + path}  # an older SDK is built on httpx, and needs a server

    @cached_property
    def _served(self) -> str:
        serving = self.serve()
        atexit.register(serving.__exit__, None, None, None)
        return serving.__enter__()

    def _handle(self, method: str, path: str, headers: Mapping[str, str], content: bytes) -> Playback:
        wire = next((wire for wire in self._wires if method == "POST" and wire.path.search(path)), None)
        if wire is None:
            return self._other(method, Request(None, path, headers))
        request = Request(wire.format, path, headers)
        try:
            _read(wire, request, content)
            self.habits.check(request, len(content))
        except Refusal as refusal:
            request.refused, status = str(refusal), refusal.status
            said = str(refusal) if status == 429 else self.habits.wording or str(refusal)  # or it would be a rate limit
            return whole(request, Reply(), status, wire.error(status, said, refusal.code))
        finally:
            self.requests.append(request)
        return self._overflow(wire, request) or self._play(wire, request, self._next_reply(request))

    def _other(self, method: str, request: Request) -> Playback:
        self.requests.append(request)
        if method == "GET" and request.path.endswith("/models"):
            return whole(request, Reply(), 200, {"object": "list", "data": [_MODEL], "has_more": False})
        wire = self._anthropic if "anthropic-version" in request.headers else self._chat
        return whole(request, Reply(), 404, wire.error(404, f"Invalid URL ({method} {request.path})"))

    def _overflow(self, wire: Wire, request: Request) -> Playback | None:
        style = self.overflow or _OWN_OVERFLOWS.get(wire.format, "openai")
        if self.context_tokens is None or request.tokens <= self.context_tokens or style == "silent":
            return None
        request.refused, error = too_long(style, wire.format, request.tokens, self.context_tokens)
        error = wire.error(400, self.habits.wording, "bad_request") if self.habits.wording else error
        if style == "openai" and wire.format == "responses" and request.body.get("stream"):
            return self._play(wire, request, Reply(error=error, error_after=0))
        return whole(request, Reply(), 400, error)

    def _next_reply(self, request: Request) -> Reply:
        with self._lock:
            reply = self._script.popleft() if self._script else None
        if reply is None:
            reply = self.respond(request) if self.respond else f"reply {next(self._numbers)}"
        return Reply(reply) if isinstance(reply, str) else reply

    def _play(self, wire: Wire, request: Request, reply: Reply) -> Playback:
        status, streamed = reply.status or 500, wire.is_streamed(request)
        error = reply.error if isinstance(reply.error, dict) else wire.error(status, reply.error or "Scripted failure")
        fails = reply.status or reply.error or reply.error_after is not None
        if fails and not (streamed and reply.error_after is not None):
            return whole(request, reply, status, error)
        said = [reply.text, reply.thinking, *(call.arguments_json for call in reply.calls)]
        usage = Usage(
            min(request.tokens, self.context_tokens or request.tokens) + reply.tool_tokens, count_tokens(said)
        )
        answer = wire.answer(request.body, reply, usage if self.usage else None)
        return stream(request, reply, wire, answer, error) if streamed else whole(request, reply, 200, answer)


def _read(wire: Wire, request: Request, content: bytes) -> None:
    try:
        request.body = {**json.loads(content)}
        request.messages = wire.messages(request.body)
        request.prompt = wire.prompt(request.body)
        request.tokens = count_tokens(request.prompt)
        wire.check(request.body)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Refusal(f"Malformed request: {error!r}") from error
