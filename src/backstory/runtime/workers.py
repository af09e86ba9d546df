"""A bounded pool of daemon threads. The standard pool would make exit wait for a hung model call."""

import contextvars
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 10


class Workers:
    def __init__(self, name: str, size: int) -> None:
        self._name, self._size = f"backstory-{name}", size
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._spare = 0  # idle threads less queued jobs
        self._lock = threading.Lock()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Run the job in the caller's context. It cannot be cancelled: a commit that was asked for is made."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._spare <= 0 and len(self._threads) < self._size:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)
            else:
                self._spare -= 1
            self._queue.put((future, partial(contextvars.copy_context().run, job)))
        return future

    async def run(self, job: Callable[[], T]) -> T:
        import asyncio

        return await asyncio.wrap_future(self.submit(job))

    def close(self, timeout: float) -> None:
        """End the threads, waiting up to `timeout` for those that are busy."""
        with self._lock:
            threads, self._threads = self._threads, set()
            self._spare -= len(threads)
            for _ in threads:
                self._queue.put(None)
        deadline = time.monotonic() + timeout
        for thread in threads - {threading.current_thread()}:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while self._take_one():
            pass

    def _take_one(self) -> bool:
        try:
            item = self._queue.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if self._spare <= 0 or threading.current_thread() not in self._threads:
                    return True
                self._spare -= 1
                self._threads.remove(threading.current_thread())
                return False
        if item is None:
            return False
        future, job = item
        try:
            settle = partial(future.set_result, job())
        except BaseException as error:
            settle = partial(future.set_exception, error)
        with self._lock:
            self._spare += 1
        settle()
        return True
