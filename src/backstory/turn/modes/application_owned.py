"""A turn with a user but no conversation. The application owns the history, and Backstory only adds recall.

Exchanges are stored in threads. A request that resends one finds by its links where it is, and what rode on it.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from backstory.errors import Conflict, StoreError
from backstory.formats.base import Reply
from backstory.ledger import ids, standing
from backstory.ledger.conversations import links, threads, traces
from backstory.ledger.conversations.append import Addition
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.threads import Followed, Links
from backstory.ledger.rows import Head, RiderRow, ThreadEnd
from backstory.recall.values import ShelfAt
from backstory.tracing import traced
from backstory.turn import rider
from backstory.turn.incoming import Incoming
from backstory.turn.last_request import LastRequest, Ridden
from backstory.turn.recall import Attached, Surroundings, attach, newest_of_user, unfitted
from backstory.turn.reconcile.erased import following, withhold_erased
from backstory.turn.record import NOTHING_RECORDED, Recorded, record_exchange, with_reply
from backstory.turn.request import Request, Scope
from backstory.turn.rider import Rider
from backstory.turn.round_trip import Riding, may_ride
from backstory.turn.services import Services


@dataclass(frozen=True, slots=True)
class _Carried:
    """The part of a request that ends with its last reply, and what the store knows of it."""

    replied: int  # the position of that reply, or -1
    length: int
    followed: Followed | None = None  # None if the store could not be read
    view: View | None = None  # of the thread that it was stored in
    ridden: Mapping[int, Ridden] = field(default_factory=dict)  # by position

    @property
    def riders(self) -> list[Rider]:
        return [each.rider for each in self.ridden.values()]


class ApplicationOwned(Riding):
    def __init__(self, services: Services, request: Request, carried: _Carried, attached: Attached) -> None:
        super().__init__(services, request)
        self._carried, self.attached = carried, attached
        wire, incoming = request.wire, request.incoming
        messages, start = attached.onto(request, incoming.shown()), incoming.turn_start
        for position, (earlier, message) in carried.ridden.items():
            messages[position] = message if position < start else earlier.onto(wire, messages[position])
        self.outgoing = request.carrying(messages)
        if incoming.had_context():  # the thinking of earlier turns is bound to it
            sent, current = wire.messages(self.outgoing), len(messages) - start + len(incoming.passing)
            self.outgoing = wire.with_messages(self.outgoing, wire.unsigned(sent[:-current]) + sent[-current:])
        elif wire.messages(self.outgoing) == wire.messages(request.body):
            self.outgoing = request.body

    @classmethod
    def begin(cls, services: Services, request: Request) -> Self:
        incoming, prompting = request.incoming, request.incoming.last_prompting()
        replied = next((position for position in incoming.assistants() if position < prompting), -1)
        carried = _Carried(replied, incoming.after_reply(replied) if replied >= 0 else 0)
        attached = Attached(incoming.drafts(carried.length, request.scope.speaker))
        try:
            with traced("load"):
                carried = _load(services, request, carried)
            if not may_ride(services, request):
                return cls(services, request, replace(carried, ridden={}), attached)
            position = newest_of_user(attached.lines)
            if carried.followed and services.recaller and position is not None:
                around = _surroundings(services, request, carried, carried.followed)
                attached = attach(services, request.scope, attached.lines, position, around)
        except StoreError as error:
            services.events.degraded("recall", error, request.scope.user)
        return cls(services, request, carried, attached)

    def _record(self, reply: Reply) -> Recorded:
        try:
            return self._store(reply)
        except (StoreError, Conflict) as error:
            self._services.events.degraded("saving", error, self.request.scope.user)
            return NOTHING_RECORDED

    def _store(self, reply: Reply) -> Recorded:
        request, carried, asked = self.request, self._carried, self.attached.lines
        log, view, forked = _destination(request, carried)
        incoming, left = request.incoming, partial(traces.left_in_threads, log)
        before, is_new = _said(incoming, carried.replied, carried.replied + 1), not view.head.id
        if forked or (is_new and carried.length):
            follows = incoming.mark_before(carried.length) or (_mark_at(log, forked) if forked else "")
            asked = following(follows, asked)
            asked = withhold_erased(asked, follows, left) if view.epoch else asked
        # No link may be a hash of what was erased.
        if view.epoch and before and left([traces.after(incoming.mark_before(carried.replied), before[0][1])])[0]:
            before = []
        lines = with_reply(request, asked, reply)
        said = [*before, *((line.reading, "" if line.record.erased else line.record.mark) for line in lines)]
        ends = [*links.of_exchange(said), *map(links.of_reply, reply.continued_by)]
        # Also when nothing rode on it, since an earlier exchange in the same words may have left quotes there.
        replays = {
            link: lines[i - len(before)].record.rider or RiderRow(())
            for i, each in links.of_riders(said).items()
            for link in each
        }
        stored = Links(ends, replays, forked)
        self._services.threads.expect(carried.followed.shelf if carried.followed else log.shelf, log.key, stored)
        quoted = [quote for each in (*carried.riders, self.attached.rider) for quote in each.quotes]
        trail = view.head.tip, request.incoming.trail(carried.replied)
        addition = Addition(lines=lines, trail=trail, quoted=quoted, links=stored)
        return record_exchange(self._services, request.scope, log, addition, view)


def _load(services: Services, request: Request, carried: _Carried) -> _Carried:
    incoming, last = request.incoming, request.last
    # The riders before a reply that the last request had too were looked up then.
    settled = next(incoming.assistants(min(len(incoming.reused), last.replied + 1)), 0) if last and last.state else 0
    followed, replays = _follow(services, request, carried, settled)
    since = followed.shelf.era, followed.standing.epoch
    if last and settled and (last.state[:2] != since or time.time() >= last.state[2]):
        settled, (followed, replays) = 0, _follow(services, request, carried, 0)
    ridden = {position: each for position, each in last.ridden.items() if position < settled} if last else {}
    for position, each in rider.resolve(followed.shelf, request.scope.also, replays).items():
        ridden[position] = Ridden(each, each.onto(request.wire, incoming.history[position].message))
    if carried.length:
        expiries = (m.source.expires for i, each in ridden.items() if i >= settled for m in each.rider.matches)
        expires = min(filter(None, [*expiries, last.state[2] if last and settled else math.inf]))
        state = () if request.scope.also else (*since, expires)
        services.last_requests.keep(request.key, LastRequest(incoming, state, (), ridden, carried.replied))
    if request.scope.save:
        followed.shelf.announce(followed.standing.version)
    view = Log(followed.shelf, followed.end.log_key).view() if followed.end else None
    return _Carried(carried.replied, carried.length, followed, view, ridden)


def _follow(
    services: Services, request: Request, carried: _Carried, start: int
) -> tuple[Followed, dict[int, RiderRow]]:
    """Follow the links of the request's first and last exchanges, and of its riders from a position on."""
    incoming, user, previous = request.incoming, request.scope.user, request.wire.continues(request.body)
    ends = [links.of_reply(previous)] if previous else _links_of_exchange(incoming, carried.replied)
    first = next((i for i in range(1, carried.length) if incoming.reading(i).role == "user"), 0)
    starts = _links_of_exchange(incoming, next(incoming.assistants(first), -1))
    replays = {start + i: each for i, each in links.of_riders(_said(incoming, start, carried.length)).items()}
    shelf, wanted = request.scope.namespace.shelf(user or ""), services.wanted(user)
    followed = services.threads.follow(
        shelf, ends, starts, [link for each in replays.values() for link in each], wanted
    )
    found = {
        i: next((followed.replays[link] for link in each if link in followed.replays), None)
        for i, each in replays.items()
    }
    return followed, {position: row for position, row in found.items() if row}


def _links_of_exchange(incoming: Incoming, replied: int) -> list[str]:
    if replied < 0:
        return []
    before = next(incoming.assistants(max(incoming.last_prompting(replied), 0)), 0)
    return links.of_exchange(_said(incoming, before, replied + 1))


def _said(incoming: Incoming, start: int, stop: int) -> links.Said:
    return [(sent.reading, sent.mark) for sent in incoming.history[max(start, 0) : stop]]


def _surroundings(services: Services, request: Request, carried: _Carried, followed: Followed) -> Surroundings:
    scope, incoming = request.scope, request.incoming
    # A provider that has the history shows the model all of it.
    at_provider = request.wire.provider_has_history(request.body)
    length = 10**9 if at_provider else carried.length
    return unfitted(
        services,
        scope,
        [ShelfAt(scope.namespace.shelf(scope.user or ""), followed.standing.version), *map(ShelfAt, scope.also)],
        followed.standing,
        log_key=followed.end.log_key if followed.end else "",
        entry_ids=_stored_ids(followed, length, carried.view),
        riders=_kept_by_provider(services, scope, followed) if at_provider else carried.riders,
        last_said=carried.view.head.updated if carried.view else 0,
        previous="\n".join(incoming.reading(i).content.text for i in range(max(carried.length - 2, 0), carried.length)),
    )


def _kept_by_provider(services: Services, scope: Scope, followed: Followed) -> list[Rider]:
    """Return the riders of the thread, which the request does not resend."""
    if followed.end is None:
        return []
    log = scope.namespace.log_at(scope.user, followed.end.log_key)
    tail = services.tails.load(log, scope.also, scope.context_tokens, standing.NOTHING).tail
    return [step.rider for step in tail.steps if step.rider and step.last_seq <= followed.end.seq]


def _stored_ids(followed: Followed, count: int, view: View | None) -> set[str]:
    """Return the ids of the entries in the span that a request of `count` messages carries, or branches away from.

    It follows a thread back through its forks, as far as the request's first exchange: some between may be left out.
    """
    entry_ids, end, start = set[str](), followed.end, followed.start
    last = view.head.last if view else 0
    while end and count > 0:
        first = max(end.seq - count, 0)
        if start and start.log_key == end.log_key and start.seq <= end.seq:
            first, start = min(first, max(start.seq - 2, 0)), None
        elif start:
            first = 0 if threads.forked_from(followed.shelf, end.log_key) else first
        entry_ids.update(map(partial(ids.entry_id, end.log_key), range(first + 1, max(last, end.seq) + 1)))
        count = max(count - end.seq, bool(start))
        end = threads.forked_from(followed.shelf, end.log_key) if count else None
        last = Log(followed.shelf, end.log_key).view().head.last if end else 0
    return entry_ids


def _destination(request: Request, carried: _Carried) -> tuple[Log, View, ThreadEnd | None]:
    """Return the thread that ends with the exchange before this one, or else a new one and what it forks from."""
    namespace, user, followed, view = request.scope.namespace, request.scope.user, carried.followed, carried.view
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
