"""A turn as its caller sees it, whichever mode drives it."""

from abc import ABC, abstractmethod

from backstory.formats.base import Reply
from backstory.records import Json
from backstory.tracing import traced
from backstory.turn.recall import Attached
from backstory.turn.record import NOTHING_RECORDED, Recorded
from backstory.turn.request import Request
from backstory.turn.services import Services


class RoundTrip(ABC):
    """Send `outgoing`. If the provider refuses it, try `recover`; if it answers, `finish`."""

    outgoing: Json
    attached: Attached

    def __init__(self, services: Services, request: Request) -> None:
        self._services, self.request = services, request

    def answered_by(self, server: str | None) -> None:
        """Learn from the Server header of any answer."""
        if server == "llama.cpp":
            self._services.windows.of(self.request.origin.endpoint, self.request.model).share()

    def recover(self, error: str) -> bool:
        """Given the text of a provider's error, change `outgoing` and return True if sending it again can help."""
        return False

    def finish(self, reply: Reply) -> Recorded:
        """Store the new messages and the reply in one commit."""
        if not self.request.scope.save:
            return NOTHING_RECORDED
        with traced("save"):
            return self._record(reply)

    @abstractmethod
    def _record(self, reply: Reply) -> Recorded: ...
