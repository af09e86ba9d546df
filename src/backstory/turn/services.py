"""What turns share within a process. The engine makes these."""

from dataclasses import dataclass

from backstory.briefing.learning.learners import ModelLearner
from backstory.briefing.learning.service import Learning
from backstory.briefing.service import Briefer
from backstory.compaction.compactor import Compactor
from backstory.compaction.scribes import ModelScribe, Scribe, terms_of
from backstory.compaction.summarizers import SummarizeSetting
from backstory.compaction.windows import Window, Windows
from backstory.events import Events
from backstory.ledger import standing
from backstory.ledger.conversations.threads import Threads
from backstory.ledger.shelf import Shelf
from backstory.recall.service import Recaller
from backstory.records import Json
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
    unfinished: Lru[str, list[Json]]  # the beginnings of replies, by the tokens that ask for the rest
    threads: Threads
    windows: Windows
    recaller: Recaller | None  # None if recall is off
    recall_tokens: int
    briefer: Briefer | None  # None if the briefing is off
    briefing_tokens: int
    compactor: Compactor
    summarize: SummarizeSetting
    learning: Learning | None  # None if it is off

    def load(self, scope: Scope, limit: int) -> Loaded:
        log = scope.log
        loaded = self.tails.load(log, scope.also, limit, self.wanted(scope.user, log.key))
        if scope.save:
            log.shelf.announce(loaded.tail.view.version)
        return loaded

    def window(self, request: Request, model: str) -> Window:
        """Where the endpoint and the account are not known, a window is one conversation's own."""
        origin = request.origin
        return self.windows.of(origin.endpoint, origin.account or request.key, model)

    def scribe(self, request: Request, model: str | None) -> Scribe | None:
        """Return the named model, or else the request's own, reached the way that the request came."""
        origin, wire = request.origin, request.wire
        if origin.post is None:
            return origin.scribe(model) if origin.scribe else None
        model = model or request.model
        terms = terms_of(wire, request.body)
        return ModelScribe(wire, model, terms, origin.post, request.host, self.window(request, model))

    def offer_model(self, request: Request) -> None:
        """Let the user's messages be learned from with this request's model."""
        learning, shelf = self.learning, request.scope.shelf
        if learning and learning.wants_a_model and shelf and (scribe := self.scribe(request, learning.model)):
            window, scope = self.window(request, scribe.model), request.scope
            learner = ModelLearner(scribe, window, scope.context_tokens, scope.zone, request.origin.loop_thread)
            learning.offer(shelf, learner)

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
