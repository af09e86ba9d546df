"""A turn in a named conversation, whose history Backstory keeps, fits to the window and has summarised."""

import math
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from backstory.briefing.service import Earlier
from backstory.events import Trimmed
from backstory.formats import refusals
from backstory.formats.base import Reply
from backstory.ledger.conversations.amendments import Amendments
from backstory.ledger.conversations.append import Addition, append
from backstory.ledger.rows import Line, Usage
from backstory.recall.values import Shown
from backstory.tracing import traced
from backstory.turn.compacting import compact_if_due
from backstory.turn.fit import Fitted, Shares, budget_for, fit
from backstory.turn.last_request import LastRequest
from backstory.turn.load import Loaded
from backstory.turn.passing import Passing, passing_of
from backstory.turn.prompt import signing
from backstory.turn.prompt.assembly import Prompt
from backstory.turn.prompt.budget import Budget, learn_from_overflow, observe
from backstory.turn.recall import Attached, Surroundings, attach, newest_of_user
from backstory.turn.reconcile import Reconciled, reconcile
from backstory.turn.reconcile.alignment import state_of
from backstory.turn.record import Recorded, record_exchange, with_reply
from backstory.turn.request import Request
from backstory.turn.rider import NO_RIDER, Rider
from backstory.turn.round_trip import RoundTrip
from backstory.turn.services import Services


@dataclass(frozen=True, slots=True)
class _Draft:
    """One try at the prompt. A refusal may call for another."""

    budget: Budget
    fitted: Fitted
    prompt: Prompt  # with the rider
    attached: Attached
    ridden_seq: int = 0  # of an earlier message that the rider is on
    unsigned_through: int = 0


@dataclass(frozen=True, slots=True)
class _Basis:
    """What every try starts from."""

    loaded: Loaded  # with the branch and the history that the request has
    new: Reconciled
    passing: Passing


class BackstoryOwned(RoundTrip):
    def __init__(self, services: Services, request: Request, basis: _Basis, draft: _Draft) -> None:
        super().__init__(services, request)
        self._basis, self._loaded, self._new = basis, basis.loaded, basis.new
        self._cured: set[type[refusals.Refusal]] = set()
        self._use(draft)

    @classmethod
    def begin(cls, services: Services, request: Request) -> Self:
        scope, window = request.scope, services.windows.of(request.origin.endpoint, request.model)
        limit = window.limit(scope.context_tokens)
        with traced("load"):
            loaded = services.load(scope, limit)
            new = reconcile(request, loaded.tail)
            if new.fork or new.aligned.amendments.records:
                move = new.fork.move if new.fork else None
                loaded = replace(loaded, tail=loaded.tail.revised(move, new.aligned.amendments, limit, scope.also))
        passing = passing_of(request, loaded.tail, new, services.contexts.of(request, loaded.tail, new), limit)
        basis, budget = _Basis(loaded, new, passing), budget_for(request, loaded.tail, window, limit, passing)
        return cls(services, request, basis, _draft(services, request, basis, budget, math.inf))

    def recover(self, error: str) -> bool:
        request, sent, refusal = self.request, self.outgoing, self.request.wire.refusal(error)
        if refusal is None or type(refusal) in self._cured:
            return False
        self._cured.add(type(refusal))
        window, draft = self._services.windows.of(request.origin.endpoint, request.model), self._draft
        if isinstance(refusal, refusals.Crowded):
            window.share()
            return True  # the other requests failed too, so this one now has the window to itself
        if isinstance(refusal, refusals.Overflow):
            size = draft.prompt.size()
            scale = learn_from_overflow(window, refusal, size + draft.budget.fixed, draft.budget)
            budget = replace(draft.budget, limit=window.limit(request.scope.context_tokens), scale=scale)
            # With no limit named, the one retry keeps only what is known to fit, or else very little.
            keep = math.inf if refusal.limit else max(window.largest / 2, size / 16)
            draft = _draft(self._services, request, self._basis, budget, keep)
        if refusals.StaleSignature in self._cured:
            draft = replace(draft, unsigned_through=signing.all_through(draft.prompt))
        self._use(draft)
        return self.outgoing != sent

    def settle(self) -> None:
        """In place of `finish`, for a caller that appends by itself: store the prompt's cut, and ask for a summary."""
        tail, draft, scope = self._loaded.tail, self._draft, self.request.scope
        if (start := draft.prompt.start) > tail.view.head.cut:
            append(tail.log, Addition(lines=[], trim=start, amendments=self._with_rider(Amendments())), tail.view)
            self._services.events.emit(Trimmed(scope.user, scope.conversation, start))
        compact_if_due(self._services, self.request, tail, draft.prompt, draft.budget, [], draft.fitted.for_briefing)

    def brief_ahead(self) -> Rider:
        """Return the briefing for a message that the caller will add to the prompt itself."""
        scope, fitted = self.request.scope, self._draft.fitted
        last = fitted.prompt.steps[-1].lines[-1].reading if fitted.prompt.steps else None
        if last and last.calls:  # nothing may come between a call and its result
            return NO_RIDER
        attached = attach(self._services, scope, [], None, replace(_surroundings(self._basis, fitted), pinned=()))
        return attached.rider._replace(stamp=msgspec.structs.replace(attached.rider.stamp, apart=True))

    def _use(self, draft: _Draft) -> None:
        request, prompt = self.request, draft.prompt
        self._draft, self.attached = draft, draft.attached
        messages = prompt.messages(prompt.shown, draft.unsigned_through)
        messages = self._basis.passing.woven(messages, prompt.shown, prompt.style)
        self.outgoing = request.wire.prepared(request.body, request.incoming.instructions + messages)

    def _record(self, reply: Reply) -> Recorded:
        services, request, tail, draft = self._services, self.request, self._loaded.tail, self._draft
        scope, prompt, asked = request.scope, draft.prompt, draft.attached.lines
        new, stored_cut = self._new, tail.start if self._new.fork else tail.view.head.cut
        signed = signing.signing_of(reply, prompt, request.body, self._basis.passing.messages, draft.unsigned_through)
        addition = new.addition(with_reply(request.wire, asked, reply, signed), reply)
        addition = replace(
            addition,
            trim=prompt.start if prompt.start > stored_cut and not new.goes_beside else 0,
            usage=self._usage(reply),
            quoted=prompt.sum.quotes,
            amendments=self._with_rider(addition.amendments),
        )
        recorded = record_exchange(services, scope, tail.log, addition, tail.view)
        if not recorded.lines:
            return recorded
        services.contexts.hold(request, self._basis.passing, tail.view.head.last, recorded.lines)
        if new.goes_beside:
            return recorded
        if addition.trim:
            services.events.emit(Trimmed(scope.user, scope.conversation, addition.trim))
        if scope.user is None and prompt.start and services.recaller:
            services.recaller.index(tail.log.shelf)
        self._remember(recorded)
        answer = recorded.lines[len(asked) :]
        compact_if_due(services, request, tail, prompt, draft.budget, answer, draft.fitted.for_briefing)
        return recorded

    def _with_rider(self, amendments: Amendments) -> Amendments:
        """Add the earlier message that the rider is on. It is read again, since the prompt may show another version."""
        seq, log = self._draft.ridden_seq, self._loaded.tail.log
        if not (seq and (record := amendments.records.get(seq) or log.record(seq))):
            return amendments
        return amendments._replace(records={**amendments.records, seq: self.attached.rider.stored_in(record)})

    def _remember(self, recorded: Recorded) -> None:
        """Keep the tail with the exchange in it, and the request, which spares the next turn reading either."""
        services, request, new, tail, view = self._services, self.request, self._new, self._loaded.tail, recorded.view
        is_as_shown = view is not None and (new.stores_amendments or not new.aligned.amendments.records)
        if view and is_as_shown and not self._draft.ridden_seq:
            position = self.attached.position
            if (view.head.trim, view.head.digest) == (tail.view.head.trim, tail.view.head.digest):
                riders = {} if position is None else {recorded.lines[position].record.seq: self.attached.rider}
                live = [line for line in recorded.lines if line.record.live]
                services.tails.keep(tail.with_lines(view, live, riders), self._loaded.others)
        if new.aligned.seqs:
            state = state_of(view.head) if view and is_as_shown and not new.aligned.preamble else ()
            services.last_requests.keep(request.key, LastRequest(request.incoming, state, new.aligned.seqs))

    def _usage(self, reply: Reply) -> Usage | None:
        if not reply.prompt_tokens:
            return None
        request, budget, prompt = self.request, self._draft.budget, self._draft.prompt
        estimated = prompt.size() + budget.fixed
        usage = Usage(request.model, estimated, reply.prompt_tokens, budget.limit, budget.fixed, budget.reply_cap)
        window, earlier = self._services.windows.of(request.origin.endpoint, request.model), self._loaded.tail.view.head
        return observe(window, earlier.usage, usage, prompt.sum.at_least, prompt.sum.opaque)


def _draft(services: Services, request: Request, basis: _Basis, budget: Budget, keep: float) -> _Draft:
    tail, passing = basis.loaded.tail, basis.passing
    recall_tokens = services.recall_tokens if services.recaller else 0
    shares = Shares(recall_tokens, services.briefing_tokens, _has_more_than_this(basis.loaded))
    lines = [
        passing.line(Line(msgspec.structs.replace(record, seq=seq), reading))
        for seq, (record, reading) in enumerate(basis.new.lines, tail.view.head.last + 1)
    ]
    fitted = fit(request, passing.tail(tail), lines, budget, shares, keep)
    prompt, attached, ridden_seq = _with_recall(services, request, basis, fitted)
    disturbed = bool(prompt.start or tail.view.head.revision)
    stale_through = signing.stale_through(prompt, request.body, passing.messages, disturbed)
    return _Draft(budget, fitted, prompt, attached, ridden_seq, stale_through)


def _with_recall(services: Services, request: Request, basis: _Basis, fitted: Fitted) -> tuple[Prompt, Attached, int]:
    prompt, scope, tail, new = fitted.prompt, request.scope, basis.loaded.tail, basis.new
    unchanged = prompt, Attached(new.lines), 0
    # All that an anonymous caller has is this conversation, so there is nothing to find until it is cut.
    if services.recaller is None or not (scope.user or scope.also or prompt.start):
        return unchanged
    if (step := next((step for step in reversed(prompt.shown) if step.is_user), None)) is None:
        return unchanged
    record, position = step.lines[0].record, newest_of_user(new.lines)
    around = _surroundings(basis, fitted)
    if position is None:
        # A cut in a tool loop may have taken the briefing and pinned notes. They return on the message being worked on.
        if not prompt.start:
            return unchanged
        pinned = [note for note in around.pinned if note.at <= record.at]
        around = replace(
            around,
            pinned=pinned,
            spare=0 if around.earlier.opened else around.spare,
            earlier=around.earlier._replace(last_said=0),
        )
    attached = attach(services, scope, new.lines, position, around)
    if not attached.rider:
        return prompt, attached, 0
    return prompt.with_rider(tail.log.key, step, attached.rider), attached, record.seq if position is None else 0


def _surroundings(basis: _Basis, fitted: Fitted) -> Surroundings:
    loaded, fork, total = basis.loaded, basis.new.fork, fitted.prompt.sum
    tail = loaded.tail
    may_have_restarted = fork and fork.is_at_start and basis.new.goes_beside
    leaving = () if may_have_restarted else tail.leaving
    today, last_said = (
        total.stamps[-1].today if total.stamps else "",
        tail.steps[-1].lines[-1].record.at if tail.steps else 0,
    )
    return Surroundings(
        loaded.shelves,
        loaded.standing,
        loaded.standing.pinned,
        tail.log.key,
        Shown.of([*total.ids, *leaving, *tail.left_out], total.quoted),
        tail.last_turn(),
        Earlier(total.is_briefed, today, total.briefed, fitted.prompt.start, last_said),
        fitted.allowance,
        fitted.briefing_share,
        fitted.spare,
    )


def _has_more_than_this(loaded: Loaded) -> bool:
    """Tell whether there may be anything to brief from outside the conversation, so that room must be kept for it."""
    standing, own = loaded.standing, loaded.tail.log.key
    return any(name != own for name in (*standing.recent, *standing.unread)) or bool(standing.facts_version)
