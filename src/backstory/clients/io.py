"""The two ways to wait. Code that calls a model is written once, as coroutines, over one of these.

`Blocking` never suspends, so `finish` runs such a coroutine to its end in the caller's thread, with no event loop.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, wait
from typing import Any, Protocol, TypeVar

from backstory.runtime.workers import Workers

T = TypeVar("T")

Response = Any  # of httpx2, or of httpx, which the OpenAI SDK also takes


class Io(Protocol):
    loop_thread: int | None

    async def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a method of the SDK."""

    def call_from_thread(self, function: Callable[[], Any]) -> Any:
        """Call a method of the SDK from a background thread."""

    async def work(self, job: Callable[[], T]) -> T:
        """Do something that may block on the store."""

    async def read(self, response: Response) -> bytes: ...

    def chunks(self, response: Response) -> Callable[[], Awaitable[bytes | None]]: ...

    async def close(self, response: Response) -> None: ...


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("A blocking call tried to suspend.")


class Blocking:
    loop_thread: int | None = None

    async def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def call_from_thread(self, function: Callable[[], Any]) -> Any:
        return function()

    async def work(self, job: Callable[[], T]) -> T:
        return job()

    async def read(self, response: Response) -> bytes:
        body: bytes = response.read()
        return body

    def chunks(self, response: Response) -> Callable[[], Awaitable[bytes | None]]:
        chunks = response.iter_bytes()

        async def take() -> bytes | None:
            return next(chunks, None)

        return take

    async def close(self, response: Response) -> None:
        response.close()


class OnLoop:
    """Made on a running asyncio loop, which it never blocks."""

    def __init__(self, workers: Workers) -> None:
        self.loop_thread: int | None = threading.get_ident()
        self._loop, self._workers = asyncio.get_running_loop(), workers

    async def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    def call_from_thread(self, function: Callable[[], Any]) -> Any:
        call = self.call(function)
        if not self._loop.is_closed():
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
            while not self._loop.is_closed():
                if wait([future], 0.1).done or future.cancelled():
                    return future.result()
        if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
            call.close()
        raise CancelledError

    async def work(self, job: Callable[[], T]) -> T:
        return await self._workers.run(job)

    async def read(self, response: Response) -> bytes:
        body: bytes = await response.aread()
        return body

    def chunks(self, response: Response) -> Callable[[], Awaitable[bytes | None]]:
        chunks = response.aiter_bytes()
        return lambda: anext(chunks, None)

    async def close(self, response: Response) -> None:
        await response.aclose()
