"""A turn with a user but no conversation. The application owns the history, and Backstory only adds recall.

Exchanges are stored in threads. A request that resends one finds by its links where it is, and what rode on it.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

from backstory.errors import Conflict, StoreError
from backstory.formats import refusals
from backstory.formats.base import Reply
from backstory.ledger import ids, standing
from backstory.ledger.conversations import threads, traces
from backstory.ledger.conversations.append import Addition
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.threads import Followed, Links
from backstory.ledger.rows import Head, RiderRow, ThreadEnd
from backstory.recall.values import ShelfAt
from backstory.tracing import traced
from backstory.turn import links, rider
from backstory.turn.incoming import Incoming
from backstory.turn.recall import Attached, Surroundings, attach, newest_of_user, unfitted
from backstory.turn.reconcile import following, withhold_erased
from backstory.turn.record import NOTHING_RECORDED, Recorded, record_exchange, with_reply
from backstory.turn.request import Request, Scope
from backstory.turn.rider import Rider
from backstory.turn.round_trip import RoundTrip
from backstory.turn.services import Services


@dataclass(frozen=True, slots=True)
class _Resent:
    """The part of a request that ends with its last reply, and what the store knows of it."""

    replied: int  # the position of that reply, or -1
    length: int
    followed: Followed | None = None  # None if the store could not be read
    view: View | None = None  # of the thread that it was stored in
    riders: dict[int, Rider] = field(default_factory=dict)  # by position


class ApplicationOwned(RoundTrip):
    def __init__(self, services: Services, request: Request, resent: _Resent, attached: Attached) -> None:
        super().__init__(services, request)
        self._resent, self.attached = resent, attached
        wire, incoming = request.wire, request.incoming
        messages = attached.onto(request, incoming.messages)
        for position, earlier in resent.riders.items():
            messages[position] = earlier.onto(wire, messages[position])
        untouched = messages == wire.messages(request.body)[len(incoming.instructions) :]
        self.outgoing = request.body if untouched else request.carrying(messages)

    @classmethod
    def begin(cls, services: Services, request: Request) -> Self:
        incoming, prompting = request.incoming, request.incoming.last_prompting()
        replied = next((position for position in incoming.assistants() if position < prompting), -1)
        resent = _Resent(replied, incoming.after_reply(replied) if replied >= 0 else 0)
        attached = Attached(incoming.drafts(resent.length, request.scope.speaker))
        try:
            with traced("load"):
                resent = _load(services, request, resent)
            position = newest_of_user(attached.lines)
            if resent.followed and services.recaller and position is not None:
                around = _surroundings(services, request, resent, resent.followed)
                attached = attach(services, request.scope, attached.lines, position, around)
        except StoreError as error:
            services.events.degraded("recall", error, request.scope.user)
        return cls(services, request, resent, attached)

    def recover(self, error: str) -> bool:
        """Signed thinking goes stale when something that was recalled before it is erased."""
        wire, sent = self.request.wire, self.outgoing
        if isinstance(wire.refusal(error), refusals.StaleSignature):
            self.outgoing = wire.with_messages(sent, wire.unsigned(wire.messages(sent)))
        return self.outgoing != sent

    def _record(self, reply: Reply) -> Recorded:
        try:
            return self._store(reply)
        except (StoreError, Conflict) as error:
            self._services.events.degraded("saving", error, self.request.scope.user)
            return NOTHING_RECORDED

    def _store(self, reply: Reply) -> Recorded:
        request, resent, asked = self.request, self._resent, self.attached.lines
        log, view, forked = _destination(request, resent)
        if forked:
            follows = request.incoming.mark_before(resent.length) or _mark_at(log, forked)
            asked = following(follows, asked)
            asked = withhold_erased(asked, follows, partial(traces.left_in_threads, log)) if view.epoch else asked
        lines = with_reply(request.wire, asked, reply)
        before = [("assistant", request.incoming.mark(resent.replied))] if resent.replied >= 0 else []
        said = before + [(line.reading.role, line.record.mark) for line in lines]
        ends = [links.of_exchange(said), *map(links.of_reply, reply.continued_by)]
        # Also when nothing rode on it, since an earlier exchange in the same words may have left quotes there.
        replays = {
            link: lines[i - len(before)].record.rider or RiderRow(()) for i, link in links.of_riders(said).items()
        }
        stored = Links(ends, replays, forked)
        self._services.threads.expect(resent.followed.shelf if resent.followed else log.shelf, log.key, stored)
        quoted = [quote for each in (*resent.riders.values(), self.attached.rider) for quote in each.quotes]
        return record_exchange(
            self._services, request.scope, log, Addition(lines=lines, quoted=quoted, links=stored), view
        )


def _load(services: Services, request: Request, resent: _Resent) -> _Resent:
    scope, said = request.scope, _said(request.incoming, resent.length)
    previous = request.wire.continues(request.body)
    end = links.of_reply(previous) if previous else links.of_exchange(said[: resent.replied + 1])
    replays = links.of_riders(said)
    followed = services.threads.follow(
        scope.namespace.shelf(scope.user or ""), end, list(replays.values()), services.wanted(scope.user)
    )
    stored = {position: followed.replays[link] for position, link in replays.items() if link in followed.replays}
    riders = rider.resolve(followed.shelf, scope.also, stored)
    view = Log(followed.shelf, followed.end.log_key).view() if followed.end else None
    return _Resent(resent.replied, resent.length, followed, view, riders)


def _said(incoming: Incoming, length: int) -> links.Said:
    return [(incoming.reading(position).role, incoming.mark(position)) for position in range(length)]


def _surroundings(services: Services, request: Request, resent: _Resent, followed: Followed) -> Surroundings:
    scope, incoming = request.scope, request.incoming
    # A provider that has the history shows the model all of it.
    at_provider = request.wire.provider_has_history(request.body)
    length = 10**9 if at_provider else resent.length
    return unfitted(
        services,
        scope,
        [ShelfAt(scope.namespace.shelf(scope.user or ""), followed.standing.version), *map(ShelfAt, scope.also)],
        followed.standing,
        log_key=followed.end.log_key if followed.end else "",
        entry_ids=_stored_ids(followed, length),
        riders=_kept_by_provider(services, scope, followed) if at_provider else list(resent.riders.values()),
        last_said=resent.view.head.updated if resent.view else 0,
        previous="\n".join(incoming.reading(i).content.text for i in range(max(resent.length - 2, 0), resent.length)),
    )


def _kept_by_provider(services: Services, scope: Scope, followed: Followed) -> list[Rider]:
    """Return the riders of the thread, which the request does not resend."""
    if followed.end is None:
        return []
    log = scope.namespace.log_at(scope.user, followed.end.log_key)
    tail = services.tails.load(log, scope.also, scope.context_tokens, standing.NOTHING).tail
    return [step.rider for step in tail.steps if step.rider and step.last_seq <= followed.end.seq]


def _stored_ids(followed: Followed, count: int) -> set[str]:
    """Return the ids of the last `count` entries that were stored, following a thread back through its forks."""
    entry_ids, end = set[str](), followed.end
    while end and count > 0:
        entry_ids.update(ids.entry_id(end.log_key, seq) for seq in range(max(end.seq - count, 0) + 1, end.seq + 1))
        count -= end.seq
        end = threads.forked_from(followed.shelf, end.log_key) if count > 0 else None
    return entry_ids


def _destination(request: Request, resent: _Resent) -> tuple[Log, View, ThreadEnd | None]:
    """Return the thread that ends with the exchange before this one, or else a new one and what it forks from."""
    namespace, user, followed, view = request.scope.namespace, request.scope.user, resent.followed, resent.view
    shelf, end = namespace.shelf(user or ""), followed.end if followed else None
    epoch = followed.standing.epoch if followed else shelf.read().epoch
    if end and view:
        if view.head.id and view.head.tip == end.seq:
            return Log(shelf, end.log_key, view.head.id), view._replace(epoch=epoch), None
        if any(erasure.empties(end.log_key) for erasure in shelf.erasures(epoch)):
            raise Conflict("The conversation was erased during the turn.")
    return namespace.log(user, ids.new_thread_id()), View(Head(), 0, 0, epoch), end


def _mark_at(fork: Log, end: ThreadEnd) -> str:
    record = Log(fork.shelf, end.log_key).record(end.seq)
    return record.mark if record else ""
