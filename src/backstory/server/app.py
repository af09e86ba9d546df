"""The ASGI application. Each request is checked here, then goes to the proxy or to the REST API and the page."""

import asyncio
import time
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from backstory import limits
from backstory.formats import FORMATS
from backstory.memory import Memory
from backstory.server.access import Doorkeeper, refuse_other_sites
from backstory.server.errors import http_error
from backstory.server.metrics import Metrics
from backstory.server.proxy import Proxy, dialect_of, wire_at
from backstory.server.reading import body_of, headers_of, json_object
from backstory.server.site import is_public, site
from backstory.server.upstream import VERSION, Upstream

_FLUSH_SECONDS = 5
_CLIENT_LEFT = 499  # as nginx counts it
_OWN_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
]


class Server:
    """`user` and `namespace` serve the requests that name none. `keyless` ignores the store's keys."""

    def __init__(
        self,
        memory: Memory,
        upstream: Upstream | None = None,
        *,
        anthropic_upstream: Upstream | None = None,
        gemini_upstream: Upstream | None = None,
        user: str | None = None,
        namespace: str | None = None,
        keyless: bool = False,
        metrics: Metrics | None = None,
    ) -> None:
        namespace, user = limits.optional_text(namespace, "namespace"), limits.optional_text(user, "user id")
        self.memory, self.metrics = memory, metrics or Metrics()
        self.doorkeeper = Doorkeeper(memory, keyless, namespace, user)
        self._proxy = Proxy({"chat": upstream, "anthropic": anthropic_upstream, "gemini": gemini_upstream})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            with self.metrics.open.track_inprogress():
                await self._serve(Request(scope, receive), send)
        elif scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self.close()
            await send({"type": "lifespan.shutdown.complete"})

    async def close(self) -> None:
        """Let summaries finish while the loop that they use still runs. The Memory stays open."""
        await asyncio.to_thread(self.memory.flush, _FLUSH_SECONDS)
        await self._proxy.close()

    async def _serve(self, request: Request, send: Send) -> None:
        scope, began, status = request.scope, time.perf_counter(), None
        proxied = bool(VERSION.match(scope["path"]))

        async def respond(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *([] if proxied else _OWN_HEADERS)]
            await send(message)

        try:
            with suppress(ClientDisconnect):
                await self._route(request, proxied, respond)
        except Exception as error:
            failure = http_error(error)
            if status is None:  # or else the response is left unfinished, which breaks the connection
                wire = FORMATS[dialect_of(request) if proxied else "chat"]
                await failure.response(wire)(scope, request.receive, respond)
        finally:
            self.metrics.served(_route_name(request, proxied), status or _CLIENT_LEFT, time.perf_counter() - began)

    async def _route(self, request: Request, proxied: bool, send: Send) -> None:
        state = request.state
        state.server = self
        if is_public(request):
            await self.doorkeeper.admit_to_public(request)
            return await site(request.scope, request.receive, send)
        refuse_other_sites(request)
        state.asked = headers_of(request)
        state.caller = await self.doorkeeper.admit(request, state.asked)
        body = await body_of(request)
        if proxied:
            return await self._proxy.handle(request, state.caller, state.asked, body, send)
        if body:
            json_object(body)  # FastAPI's own parser has no limit on depth
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        return await site(request.scope, receive, send)


def _route_name(request: Request, proxied: bool) -> str:
    if proxied:
        return f"/v1{wire.path}" if (wire := wire_at(request)) else "/v1/*"
    return getattr(request.scope.get("route"), "path", "other")
