"""A turn in a named conversation whose history the provider keeps: record and recall, but add no messages."""

from dataclasses import replace
from typing import Self

from backstory.formats.base import Reply
from backstory.tracing import traced
from backstory.turn.recall import Attached, attach, newest_of_user, unfitted
from backstory.turn.reconcile import Reconciled, reconcile
from backstory.turn.record import Recorded, record_exchange, with_reply
from backstory.turn.request import Request
from backstory.turn.round_trip import Riding, may_ride
from backstory.turn.services import Services
from backstory.turn.tail import Tail


class ProviderOwned(Riding):
    def __init__(self, services: Services, request: Request, tail: Tail, new: Reconciled, attached: Attached) -> None:
        super().__init__(services, request)
        self._tail, self._new, self.attached = tail, new, attached
        self.outgoing = request.carrying(attached.onto(request, request.incoming.shown()))

    @classmethod
    def begin(cls, services: Services, request: Request) -> Self:
        scope = request.scope
        with traced("load"):
            loaded = services.load(scope, scope.context_tokens)
            new = reconcile(request, tail := loaded.tail)
        attached = Attached(new.lines)
        if (position := newest_of_user(new.lines)) is not None and may_ride(services, request):
            around = unfitted(
                services,
                scope,
                loaded.shelves,
                loaded.standing,
                log_key=tail.log.key,
                entry_ids=(entry_id for step in tail.steps for entry_id in step.ids),
                riders=[step.rider for step in tail.steps if step.rider],
                previous=tail.last_turn(),
                last_said=tail.view.head.updated,
            )
            attached = attach(services, scope, new.lines, position, around)
        return cls(services, request, tail, new, attached)

    def _record(self, reply: Reply) -> Recorded:
        addition = self._new.addition(with_reply(self.request, self.attached.lines, reply), reply)
        addition = replace(addition, quoted=self.attached.rider.quotes)
        return record_exchange(self._services, self.request.scope, self._tail.log, addition, self._tail.view)
