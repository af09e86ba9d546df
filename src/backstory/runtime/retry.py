"""The one loop behind everything that is tried again: a lost commit, a locked file, a dropped connection."""

import time
from collections.abc import Callable, Iterator
from itertools import count


def tries(seconds: float, pause: Callable[[int], float]) -> Iterator[None]:
    """Yield once for each try, sleeping `pause(failures)` between them, until the time is up."""
    deadline = time.monotonic() + seconds
    for failures in count(1):
        yield
        if time.monotonic() + (wait := pause(failures)) > deadline:
            return
        time.sleep(wait)
