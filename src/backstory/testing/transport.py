"""The fake as an httpx2 transport, sync and async: no sockets and no threads."""

import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

import anyio
import httpx2

from .playback import Playback
from .script import Pause

Handler = Callable[[str, str, Mapping[str, str], bytes], Playback]
_POLL_SECONDS = 0.005


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, handle: Handler) -> None:
        self._handle = handle

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.read()
        body = self._begin(request)
        body.pause(body.playback.reply.wait)
        return body.response()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        body = self._begin(request)
        await body.async_pause(body.playback.reply.wait)
        return body.response()

    def _begin(self, request: httpx2.Request) -> "_Body":
        playback = self._handle(request.method, request.url.path, request.headers, request.content)
        return _Body(playback, request.extensions.get("timeout", {}).get("read"))


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, playback: Playback, timeout: float | None) -> None:
        self.playback = playback
        self._timeout = timeout
        self._finished = False

    def response(self) -> httpx2.Response:
        if self.playback.drops_at_once:
            raise httpx2.RemoteProtocolError("Server disconnected without sending a response.")
        return httpx2.Response(self.playback.status, headers=self.playback.headers, stream=self)

    def __iter__(self) -> Iterator[bytes]:
        for step in self._steps():
            if isinstance(step, bytes):
                yield step
            else:
                self.pause(step)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for step in self._steps():
            if isinstance(step, bytes):
                yield step
            else:
                await self.async_pause(step)

    def close(self) -> None:
        self.playback.request.disconnected = not self._finished

    async def aclose(self) -> None:
        self.close()

    def pause(self, pause: Pause) -> None:
        if isinstance(pause, threading.Event):
            if pause.wait(self._timeout):
                return
        elif self._timeout is None or pause <= self._timeout:
            time.sleep(pause)
            return
        else:
            time.sleep(self._timeout)
        self.close()
        raise httpx2.ReadTimeout("The fake provider stalled.")

    async def async_pause(self, pause: Pause) -> None:
        with anyio.move_on_after(self._timeout or math.inf):
            try:
                if isinstance(pause, threading.Event):
                    while not pause.is_set():  # polled, since a thread for each wait would upset thread counts
                        await anyio.sleep(_POLL_SECONDS)
                else:
                    await anyio.sleep(pause)
                return
            except anyio.get_cancelled_exc_class():
                self.close()
                raise
        raise httpx2.ReadTimeout("The fake provider stalled.")

    def _steps(self) -> Iterator[bytes | Pause]:
        yield from self.playback.steps[:-1]
        self._finished = True  # clients close at the terminal event, without reading on
        yield self.playback.steps[-1]
        if self.playback.reply.drop:
            raise httpx2.RemoteProtocolError("Peer closed the connection without sending a complete body.")
