"""A turn in a named conversation, whose history Backstory keeps, fits to the window and has summarised."""

import math
from dataclasses import replace
from typing import Self

import msgspec

from backstory.events import Trimmed
from backstory.formats import refusals
from backstory.formats.base import Reply
from backstory.ledger.conversations.amendments import Amendments
from backstory.ledger.conversations.append import Addition, append
from backstory.ledger.rows import Lessons, Line, Usage
from backstory.tracing import traced
from backstory.turn.compacting import compact_if_due
from backstory.turn.last_request import LastRequest
from backstory.turn.lessons import Terms, lessons_for, observe, terms_of
from backstory.turn.load import Loaded
from backstory.turn.modes.drafting import Basis, Draft, draft, surroundings
from backstory.turn.prompt import signing
from backstory.turn.recall import attach
from backstory.turn.reconcile import Reconciled, reconcile
from backstory.turn.reconcile.alignment import state_of
from backstory.turn.record import Recorded, record_exchange, with_reply
from backstory.turn.request import Request
from backstory.turn.rescue import MOST_REFUSALS, Rescue
from backstory.turn.rider import NO_RIDER, Rider
from backstory.turn.round_trip import RoundTrip
from backstory.turn.services import Services


class BackstoryOwned(RoundTrip):
    def __init__(self, services: Services, request: Request, stored: Loaded, new: Reconciled) -> None:
        super().__init__(services, request)
        self._stored, self._new, self._window = stored, new, services.window(request, request.model)
        head = stored.tail.view.head
        self._rescue = Rescue(lessons_for(request, head.lessons))
        terms = terms_of(self._rescue.lessons, self._window, request.scope.context_tokens)
        widens = head.wide_cut is not None and not self._is_narrow(terms)
        self._basis = Basis.of(services, request, stored, new, terms.limit, widens)
        self._first = draft(services, request, self._basis, terms)
        self._use(self._first)

    @classmethod
    def begin(cls, services: Services, request: Request) -> Self:
        with traced("load"):
            loaded = services.load(request.scope, request.scope.context_tokens)
            new = reconcile(request, loaded.tail)
        return cls(services, request, loaded, new)

    def settle(self) -> None:
        """In place of `finish`, for a caller that appends by itself: store the prompt's cut, and ask for a summary."""
        tail, made, scope = self._basis.loaded.tail, self._draft, self.request.scope
        if (start := made.prompt.start) > tail.view.head.cut:
            append(tail.log, Addition(lines=[], trim=start, amendments=self._with_rider(Amendments())), tail.view)
            self._services.events.emit(Trimmed(scope.user, scope.conversation, start))
        self._services.offer_model(self.request)
        compact_if_due(self._services, self.request, tail, made.prompt, made.budget, [], made.fitted.for_briefing)

    def brief_ahead(self) -> Rider:
        """Return the briefing for a message that the caller will add to the prompt itself."""
        scope, fitted = self.request.scope, self._draft.fitted
        last = fitted.prompt.steps[-1].lines[-1].reading if fitted.prompt.steps else None
        if last and last.calls:  # nothing may come between a call and its result
            return NO_RIDER
        attached = attach(self._services, scope, [], None, replace(surroundings(self._basis, fitted), pinned=()))
        return attached.rider._replace(stamp=msgspec.structs.replace(attached.rider.stamp, apart=True))

    def _use(self, made: Draft) -> None:
        self._draft, self.attached, self.outgoing = made, made.attached, made.body(self.request, self._basis.passing)
        self.asks_for_usage = self.outgoing.keys() > self.request.body.keys()

    def _is_narrow(self, terms: Terms) -> bool:
        return terms.limit < self.request.scope.context_tokens or terms.most < math.inf

    def _recover(self, refusal: refusals.Refusal) -> bool:
        services, request, refused, sent = self._services, self.request, self._draft, self.outgoing
        if isinstance(refusal, refusals.Crowded):
            self._window.share()
            return len(self._refused) == 1  # the other requests failed too, so this one now has the window to itself
        if self._basis.is_widened:  # the limit has not lifted after all
            self._basis = Basis.of(services, request, self._stored, self._new, refused.terms.limit, widens=False)
        is_last = len(self._refused) == MOST_REFUSALS - 1
        for terms in self._rescue.tries(refusal, refused.terms, refused.budget, refused.size, is_last):
            self._use(draft(services, request, self._basis, terms))
            if self.outgoing != sent:
                return True
        self._use(refused)
        return False

    def _rescued(self) -> list[str]:
        if self._rescue.named_limit:
            self._window.learn(self._rescue.named_limit)
        first, last = self._first, self._draft
        went_without = {
            "older messages": last.prompt.start > first.prompt.start or last.prompt.summary != first.prompt.summary,
            "briefing and recall": first.attached.rider and not last.attached.rider,
            "parts of tool results": last.prompt.style.result_tokens < first.budget.result_tokens
            and _has_results(last),
            "thinking": last.unsigned_through > first.unsigned_through,
            "providers' own fields and items, and old media": last.terms.plainness > first.terms.plainness,
            "cache marks and the request for usage": last.terms.unmarked > first.terms.unmarked,
        }
        return [what for what, is_gone in went_without.items() if is_gone]

    def _learned(self, reply: Reply) -> tuple[Lessons, Usage | None]:
        made, budget = self._draft, self._draft.budget
        lessons = self._rescue.learned(made.terms, made.size) if self._refused else self._rescue.lessons
        lessons = msgspec.structs.replace(lessons, accepted=max(lessons.accepted, made.size))
        # A provider does not count what comes before its own compaction block.
        if not reply.prompt_tokens or any(line.reading.summary is not None for line in self._new.lines):
            return lessons, None
        usage = Usage(self.request.model, made.size, reply.prompt_tokens, budget.limit, budget.fixed, budget.reply_cap)
        return observe(lessons, self._stored.tail.view.head.usage, usage, made.prompt.sum)

    def _record(self, reply: Reply) -> Recorded:
        services, request, tail, made, new = (
            self._services,
            self.request,
            self._basis.loaded.tail,
            self._draft,
            self._new,
        )
        scope, prompt, asked = request.scope, made.prompt, made.attached.lines
        lessons, usage = self._learned(reply)
        is_narrow = self._is_narrow(terms_of(lessons, self._window, scope.context_tokens))
        widens = self._basis.is_widened and not is_narrow
        stored_cut = tail.start if new.fork or widens else tail.view.head.cut
        signed = signing.signing_of(reply, prompt, request.body, self._basis.passing.messages, made.unsigned_through)
        lines = with_reply(request, asked, reply, signed)
        if len(lines) > len(asked):
            held = made.held(request.model, tail.digest)
            lines[-1] = Line(msgspec.structs.replace(lines[-1].record, held=held), lines[-1].reading)
        addition = new.addition(lines, reply)
        addition = replace(
            addition,
            trim=prompt.start if prompt.start > stored_cut and not new.goes_beside else 0,
            usage=usage,
            lessons=lessons,
            width="narrowed" if is_narrow else "widened" if widens else "usual",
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
        compact_if_due(services, request, tail, prompt, made.budget, answer, made.fitted.for_briefing)
        return recorded

    def _with_rider(self, amendments: Amendments) -> Amendments:
        """Add the earlier message that the rider is on. It is read again, since the prompt may show another version."""
        seq, log = self._draft.ridden_seq, self._basis.loaded.tail.log
        if not (seq and (record := amendments.records.get(seq) or log.record(seq))):
            return amendments
        return amendments._replace(records={**amendments.records, seq: self.attached.rider.stored_in(record)})

    def _remember(self, recorded: Recorded) -> None:
        """Keep the tail with the exchange in it, and the request, which spares the next turn reading either."""
        services, request, new, tail, view = (
            self._services,
            self.request,
            self._new,
            self._basis.loaded.tail,
            recorded.view,
        )
        is_as_shown = view is not None and (new.stores_amendments or not new.aligned.amendments.records)
        if view and is_as_shown and not (self._draft.ridden_seq or self._basis.is_widened):
            position = self.attached.position
            if (view.head.trim, view.head.digest) == (tail.view.head.trim, tail.view.head.digest):
                riders = {} if position is None else {recorded.lines[position].record.seq: self.attached.rider}
                live = [line for line in recorded.lines if line.record.live]
                services.tails.keep(tail.with_lines(view, live, riders), self._basis.loaded.epochs)
        if new.aligned.seqs:
            state = state_of(tail.log, view.head) if view and is_as_shown and not new.aligned.preamble else ()
            services.last_requests.keep(request.key, LastRequest(request.incoming, state, new.aligned.seqs))


def _has_results(made: Draft) -> bool:
    return any(line.reading.results for step in made.prompt.shown for line in step.lines)
