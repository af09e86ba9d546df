"""A turn as its caller sees it, whichever mode drives it."""

import time
from abc import ABC, abstractmethod

from msgspec.structs import replace

from backstory.compaction.windows import TRUSTED_SECONDS
from backstory.events import Rescued
from backstory.formats.base import Reply
from backstory.formats.refusals import Failure, Refusal, StaleSignature
from backstory.records import Json
from backstory.tracing import traced
from backstory.turn.recall import Attached
from backstory.turn.record import NOTHING_RECORDED, Recorded
from backstory.turn.request import Request
from backstory.turn.rescue import MOST_REFUSALS
from backstory.turn.services import Services


class RoundTrip(ABC):
    """Send `outgoing`. If the provider refuses it, try `recover`; if it answers, `finish`."""

    outgoing: Json
    attached: Attached
    asks_for_usage = False  # it added that to the request, so the caller does not expect the figures

    def __init__(self, services: Services, request: Request) -> None:
        self._services, self.request = services, request
        self._refused: list[Failure] = []

    def answered_by(self, server: str | None) -> None:
        """Learn from the Server header of any answer."""
        if server == "llama.cpp":
            self._services.window(self.request, self.request.model).share()

    def recover(self, failure: Failure) -> bool:
        """Given a provider's error, change `outgoing` and return True if sending it again can help."""
        if (refusal := self.request.wire.refusal(failure, self.outgoing)) is None:
            return False
        self._refused.append(failure)
        return len(self._refused) < MOST_REFUSALS and self._recover(refusal)

    def finish(self, reply: Reply) -> Recorded:
        """Store the new messages and the reply in one commit."""
        scope, reply = self.request.scope, self._with_beginning(reply)
        if self._refused:
            rescued = Rescued(
                scope.user, scope.conversation, self._refused[0].text, self._rescued(), len(self._refused)
            )
            self._services.events.emit(rescued)
        if not scope.save:
            return NOTHING_RECORDED
        if self._services.learning:
            self._services.offer_model(self.request)
        with traced("save"):
            return self._record(reply)

    def _with_beginning(self, reply: Reply) -> Reply:
        """A reply that comes over several calls is stored as interrupted, until its last call replaces it whole."""
        request, unfinished = self.request, self._services.unfinished
        if (token := request.wire.resumes(request.body)) and (begun := unfinished.get(request.key + token)):
            unfinished.drop(request.key + token)
            reply = replace(reply, messages=request.wire.resumed(begun, reply.messages))
        if not reply.resumed_by:
            return reply
        unfinished.put(request.key + reply.resumed_by, reply.messages)
        return replace(reply, interrupted=True)

    @abstractmethod
    def _recover(self, refusal: Refusal) -> bool: ...

    @abstractmethod
    def _rescued(self) -> list[str]:
        """Learn from the prompt that was taken at last, and return what it went without."""

    @abstractmethod
    def _record(self, reply: Reply) -> Recorded: ...


class Riding(RoundTrip):
    """A turn that only adds riders to the caller's own messages. Its way back is to send those without them."""

    _is_ridden = True

    def _recover(self, refusal: Refusal) -> bool:
        wire, sent = self.request.wire, self.outgoing
        if isinstance(refusal, StaleSignature):  # as when something that was recalled before the thinking is erased
            self.outgoing = wire.with_messages(sent, wire.unsigned(wire.messages(sent)))
        if self.outgoing == sent and self._is_ridden:
            self._is_ridden, self.attached = False, self.attached.unridden()
            self.outgoing = self.request.carrying(self.request.incoming.shown())
        return self.outgoing != sent

    def _rescued(self) -> list[str]:
        if self._is_ridden:
            return ["thinking"]
        self._services.unridden.put(self.request.key, time.monotonic() + TRUSTED_SECONDS)
        return ["briefing and recall"]


def may_ride(services: Services, request: Request) -> bool:
    return (services.unridden.get(request.key) or 0) <= time.monotonic()
