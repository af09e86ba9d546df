"""What the stores on a server share: a name without secrets, pooled calls, and bounded retries."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from backstory.errors import InvalidInput, StoreError
from backstory.runtime.retry import tries
from backstory.stores.paging import all_shelves
from backstory.stores.pool import Pool

C = TypeVar("C")
T = TypeVar("T")

CONNECT_SECONDS = 3
ANSWER_SECONDS = 20.0
RETRY_SECONDS = 5.0

# Strict, because a driver would take the tail of a badly escaped password for a host or database, and print it.
_HOST = r"(?:\[[^\]@/?#]+\]|[^:@/?#,\[\]\s]*)(?::\d{1,5})?"
_URL = re.compile(rf"(\w+://)(?:[^@/?#]*@)?({_HOST}(?:,{_HOST})*(?:/[^@?#]*)?)(?:\?[^@#]*)?")


class RemoteStore(ABC, Generic[C]):
    _driver_errors: tuple[type[Exception], ...]

    def __init__(self, url: str, connect: Callable[[], C], disconnect: Callable[[C], None]) -> None:
        parts = _URL.fullmatch(url)
        if not parts or not url.isprintable():
            raise InvalidInput(
                "The store URL is malformed. Write scheme://user:password@host:port/database?option=value, "
                "with a number for the port, and percent-encode any @ / ? # or % in a password or an option."
            )
        self._name = parts[1] + parts[2]
        self._pool = Pool(connect, disconnect, size=10)

    def __str__(self) -> str:
        return self._name

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        return all_shelves(prefix, lambda start, stop: self._call(partial(self._labels, start, stop)))

    def scrub(self) -> None:
        """A server's files are out of a client's reach."""

    def close(self) -> None:
        self._pool.close()

    def _call(self, work: Callable[[C], T]) -> T:
        """Repeat `work` through a dropped connection or a restart. That stands in for health checks."""
        for _ in tries(RETRY_SECONDS, lambda failures: min(0.01 * (2 ** (failures - 1) - 1), 0.25)):
            try:
                return self._pool.run(work)
            except self._driver_errors as error:
                cause = error
            if not self._is_transient(cause):
                break
            self._pool.close()  # the idle connections are likely to be dead too
        raise StoreError(f"Could not use {self}: {cause}") from cause

    @abstractmethod
    def _is_transient(self, error: Exception) -> bool: ...

    @abstractmethod
    def _labels(self, start: str, stop: str, connection: C) -> list[tuple[str, bytes]]:
        """Return the first page of the shelves with `start <= name < stop`, in order."""
