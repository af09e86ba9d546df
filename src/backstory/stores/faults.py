"""What the stores share in meeting a fault: the format check, and bounded retries against a server."""

import time
from collections.abc import Callable
from typing import TypeVar

from backstory.errors import StoreError
from backstory.stores.protocol import FORMAT_VERSION

T = TypeVar("T")

CONNECT_SECONDS = 3
RETRY_SECONDS = 5.0


def check_format(store: object, version: int) -> None:
    if version != FORMAT_VERSION:
        raise StoreError(
            f"{store} is in format version {version}, and this Backstory reads version {FORMAT_VERSION}. "
            "It was left as it is; if a newer Backstory wrote it, upgrade."
        )


def retrying(attempt: Callable[[], T], is_transient: Callable[[Exception], bool]) -> T:
    """Repeat a call through a dropped connection or a restart, and raise its last error when the time is up."""
    deadline, pause = time.monotonic() + RETRY_SECONDS, 0.0
    while True:
        try:
            return attempt()
        except Exception as error:
            if not is_transient(error) or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause + 0.01, 0.25)
