"""What turns share within a process. The engine makes these."""

from dataclasses import dataclass

from backstory.briefing.service import Briefer
from backstory.compaction.compactor import Compactor
from backstory.compaction.summarizers import SummarizeSetting
from backstory.compaction.windows import Window, Windows
from backstory.events import Events
from backstory.ledger import standing
from backstory.ledger.conversations.threads import Threads
from backstory.ledger.shelf import Shelf
from backstory.recall.service import Recaller
from backstory.runtime.lru import Lru
from backstory.turn.last_request import LastRequests
from backstory.turn.load import Loaded, Tails
from backstory.turn.passing import Contexts
from backstory.turn.request import Request, Scope


@dataclass(frozen=True, slots=True)
class Services:
    events: Events
    tails: Tails
    last_requests: LastRequests
    contexts: Contexts
    unridden: Lru[str, float]  # until when a thread's requests go without riders, since one was refused with them
    threads: Threads
    windows: Windows
    recaller: Recaller | None  # None if recall is off
    recall_tokens: int
    briefer: Briefer | None  # None if the briefing is off
    briefing_tokens: int
    compactor: Compactor
    summarize: SummarizeSetting

    def load(self, scope: Scope, limit: int) -> Loaded:
        log = scope.log
        return self.tails.load(log, scope.also, limit, self.wanted(scope.user, log.key))

    def window(self, request: Request, model: str) -> Window:
        """Where the endpoint and the account are not known, a window is one conversation's own."""
        origin = request.origin
        return self.windows.of(origin.endpoint, origin.account or request.key, model)

    def derive_later(self, shelf: Shelf) -> None:
        """Have what was written to a user's shelf indexed, and read for facts."""
        if self.recaller:
            self.recaller.index(shelf)
        if self.briefer:
            self.briefer.read_later(shelf)

    def wanted(self, user: str | None, log_key: str = "") -> standing.Wanted:
        """Return what a turn of this user must read of their standing."""
        if user is None or self.recaller is None:
            return standing.NOTHING
        if self.briefer is None:
            return standing.FOR_RECALL
        return standing.for_briefing(log_key) if log_key else standing.FOR_BRIEFING
