"""Stands between a streamed response and its reader: forwards each event, and commits before the last one."""

import gc
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from backstory.clients.io import Io, Response, finish
from backstory.engine import Engine
from backstory.errors import BackstoryError
from backstory.formats import sse
from backstory.formats.base import json_text
from backstory.formats.refusals import Failure
from backstory.records import Json
from backstory.turn import RoundTrip


class Answer(NamedTuple):
    response: Response
    result: Any = None  # what the SDK made of it
    parse: Callable[[], Any] | None = None  # gives the answer that the caller expects, if `result` is not it


Send = Callable[[Json], Awaitable[Answer]]

_collecting = threading.local()
gc.callbacks.append(lambda phase, _: setattr(_collecting, "now", phase == "start"))


async def failure_of(response: Response, io: Io) -> Failure:
    return Failure((await io.read(response)).decode(errors="replace"), response.status_code)


class Relay:
    def __init__(
        self, engine: Engine, trip: RoundTrip, response: Response, send: Send, io: Io, answer_type: Any
    ) -> None:
        self._engine, self._trip, self._wire = engine, trip, trip.request.wire
        self._response, self._send, self._io = response, send, io
        self._typed = getattr(answer_type, "model_construct", dict)
        self._unsettled = threading.Lock()
        self._process = os.getpid()
        self._forwarded, self._first_error = False, b""
        # The relay reads from a twin, since `take_over` replaces the methods that a response calls on itself.
        twin = object.__new__(type(response))
        vars(twin).update(vars(response))
        self._follow(twin)
        engine.abandon_on_close(self)

    def take_over(self) -> None:
        """Put this relay under the response's own methods, where every way to read an SDK's stream ends up."""
        if self._io.loop_thread is None:
            self._response.iter_bytes, self._response.close = self._iter_bytes, lambda: finish(self._close())
        else:
            self._response.aiter_bytes, self._response.aclose = self._aiter_bytes, self._close

    def abandon(self) -> None:
        """Record what has come so far, unless the turn is settled."""
        if self._unsettled.acquire(blocking=False):
            self._record(complete=self._fold.whole)

    def __del__(self) -> None:
        self._abandon_elsewhere()

    def _iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
        del self._response.iter_bytes
        try:
            while (frame := finish(self._next())) is not None:
                yield frame
        finally:
            finish(self._close())

    async def _aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        del self._response.aiter_bytes
        try:
            while (frame := await self._next()) is not None:
                yield frame
        finally:
            await self._close()

    def _follow(self, upstream: Response) -> None:
        self._upstream, self._take = upstream, self._io.chunks(upstream)
        self._fold, self._frames, self._ready = self._wire.fold(), sse.Frames(), deque[bytes]()
        self._repeating = self._forwarded  # the reader has had the opening events of an earlier try

    async def _next(self) -> bytes | None:
        while self._ready or await self._fill():
            frame, fold = self._ready.popleft(), self._fold
            self._feed(frame)
            if fold.error and not fold.started:
                self._first_error = frame = self._first_error or frame
                if await self._retried():
                    continue
            if fold.error or fold.ended:
                await self._settle(complete=not fold.error)
            elif (self._repeating and not fold.started) or (fold.is_at_usage and self._trip.asks_for_usage):
                continue
            self._forwarded = True
            return frame
        await self._settle(complete=False)
        return None

    async def _fill(self) -> bool:
        while not self._ready:
            try:
                chunk = await self._take()
            except Exception:
                await self._settle(complete=False)
                raise
            if chunk is None:
                self._ready += filter(None, [bytes(self._frames.rest)])
                self._frames.rest.clear()
                return bool(self._ready)
            self._ready += self._frames.feed(chunk)
        return True

    def _feed(self, frame: bytes) -> None:
        self._fold.is_at_usage = False
        if self._unsettled.locked() or not (data := sse.data_of(frame)):
            return
        try:
            self._fold.feed(data)
        except (ValueError, LookupError, TypeError, AttributeError):
            self._fold.error = "an event that could not be read"

    async def _retried(self) -> bool:
        error = ascii(self._fold.error) if isinstance(self._fold.error, str) else json_text(self._fold.error)
        failure = Failure(error)
        while not self._unsettled.locked() and await self._io.work(partial(self._trip.recover, failure)):
            response = (await self._send(self._trip.outgoing)).response
            if response.is_success:
                await self._io.close(self._upstream)
                self._follow(response)
                return True
            failure = await failure_of(response, self._io)
        return False

    async def _settle(self, complete: bool) -> None:
        if self._unsettled.acquire(blocking=False):
            await self._io.work(partial(self._record, complete))

    async def _close(self) -> None:
        try:
            if getattr(_collecting, "now", False):
                self._abandon_elsewhere()
            else:
                await self._settle(complete=self._fold.whole)
        finally:
            self._response.is_closed = True
            await self._io.close(self._upstream)

    def _abandon_elsewhere(self) -> None:
        """The garbage collector may run while this thread holds the store's locks, so another one commits."""
        if not self._unsettled.locked() and self._process == os.getpid() and self._engine.is_open():
            threading.Thread(target=self._abandon_and_report, name="backstory-abandon").start()

    def _abandon_and_report(self) -> None:
        try:
            self.abandon()
        except BackstoryError as error:
            scope = self._trip.request.scope
            self._engine.events.degraded("saving", error, scope.user, scope.conversation)

    def _record(self, complete: bool) -> None:
        body = self._fold.body()
        reply = self._wire.reply(body)
        if reply is None or (self._fold.error and not self._fold.started):
            return
        try:
            self._trip.finish(replace(reply, interrupted=not complete))
        except BackstoryError as error:
            error.reply = self._typed(**body)
            raise
