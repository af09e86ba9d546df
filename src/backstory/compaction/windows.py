"""What this process has learned of each model's context window."""

import time

from msgspec import Struct, field

from backstory.runtime.lru import Lru

TRUSTED_SECONDS = 3600  # a local server may be restarted with a larger window


class Window(Struct):
    """One model at one endpoint, for one account. It learns a limit only from an error that names it."""

    learned: int = 0
    until: float = 0.0
    # By default llama.cpp holds all running requests in one window, and fails them all when it is full.
    shared: bool = False
    forms: dict[int, int] = {}  # of so many ways to ask a scribe, the one that last worked
    summarising: set[str] = field(default_factory=set)  # the conversations, and the shelves that are being learned from

    def lent(self, ceiling: int) -> int:
        """Return how much of the window a summary is using now."""
        return self.summary_limit(ceiling) if self.shared and self.summarising else 0

    def summary_limit(self, ceiling: int) -> int:
        return self.limit(ceiling) // (2 if self.shared else 1)

    def limit(self, ceiling: int) -> int:
        return min(ceiling, self.learned) if time.monotonic() < self.until else ceiling

    def share(self) -> None:
        self.shared = True

    def learn(self, limit: int) -> None:
        self.learned, self.until = limit, time.monotonic() + TRUSTED_SECONDS


class Windows:
    def __init__(self) -> None:
        self._windows: Lru[tuple[str, ...], Window] = Lru(1000)

    def of(self, endpoint: str, account: str, model: str) -> Window:
        return self._windows.get_or_make((endpoint, account, model), Window)
