"""Makes one try at the prompt of a conversation whose history Backstory keeps."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec

from backstory.briefing.service import Earlier
from backstory.formats.plainer import alternating, plainer
from backstory.ledger.rows import Held, Line
from backstory.recall.values import Shown
from backstory.records import Digest, Json
from backstory.turn.fit import Fitted, Shares, budget_for, fit
from backstory.turn.lessons import Terms
from backstory.turn.load import Loaded
from backstory.turn.passing import Passing, passing_of
from backstory.turn.prompt import signing
from backstory.turn.prompt.assembly import Prompt
from backstory.turn.prompt.budget import Budget
from backstory.turn.recall import Attached, Surroundings, attach, newest_of_user
from backstory.turn.reconcile import Reconciled
from backstory.turn.request import Request
from backstory.turn.services import Services

_SURELY_UNCUT = 1000  # tokens that every server's window holds


@dataclass(frozen=True, slots=True)
class Basis:
    """What every try starts from."""

    loaded: Loaded  # with the branch and the history that the request has
    new: Reconciled
    passing: Passing
    is_widened: bool  # a learned limit has lifted, so it goes back past the cuts that were made under that

    @classmethod
    def of(
        cls, services: Services, request: Request, loaded: Loaded, new: Reconciled, limit: int, widens: bool
    ) -> Self:
        if new.fork or new.aligned.amendments.records or widens:
            move, also = new.fork.move if new.fork else None, request.scope.also
            loaded = replace(loaded, tail=loaded.tail.revised(move, new.aligned.amendments, limit, also, widens=widens))
        held = services.contexts.of(request, loaded.tail, new)
        return cls(loaded, new, passing_of(request, loaded.tail, new, held, limit), widens)


@dataclass(frozen=True, slots=True)
class Draft:
    terms: Terms
    budget: Budget
    fitted: Fitted
    prompt: Prompt  # with the rider
    attached: Attached
    ridden_seq: int  # of an earlier message that the rider is on
    unsigned_through: int

    @property
    def size(self) -> int:
        return self.prompt.size() + self.budget.fixed

    def held(self, model: str, digest: Digest | None) -> Held:
        prompt, budget, total = self.prompt, self.budget, self.prompt.sum
        summary, ridden = prompt.size() - total.tokens, total.briefed + total.recalled
        through = digest.covers_through if digest and summary and not prompt.provider_summarised else 0
        sizes = budget.fixed, summary, ridden, total.tokens - ridden
        window = budget.limit, budget.reply_cap, round(budget.scale, 2)
        return Held(model, prompt.start, through, len(total.quotes), *window, *sizes)

    def body(self, request: Request, passing: Passing) -> Json:
        wire, prompt, terms, body = request.wire, self.prompt, self.terms, request.body
        messages = passing.woven(prompt.messages(prompt.shown, self.unsigned_through), prompt.shown, prompt.style)
        if terms.plainness:
            messages = plainer(wire, messages, terms.plainness)
        elif request.host.wants_alternation:
            messages = alternating(wire, messages)
        if not terms.unmarked:
            messages = wire.with_cache_marks(body, messages)
            # Only the usage shows a silent cut.
            if request.origin.post and request.host.may_cut_silently and self.size > _SURELY_UNCUT:
                body = wire.asking_for_usage(body)
        return wire.with_messages(body, request.incoming.instructions + messages)


def draft(services: Services, request: Request, basis: Basis, terms: Terms) -> Draft:
    tail, passing = basis.loaded.tail, basis.passing
    budget = budget_for(request, tail, services.window(request, request.model), terms, passing)
    recall_tokens = services.recall_tokens if services.recaller else 0
    shares = Shares(recall_tokens, services.briefing_tokens, _has_more_than_this(basis.loaded))
    lines = [
        passing.line(Line(msgspec.structs.replace(record, seq=seq), reading))
        for seq, (record, reading) in enumerate(basis.new.lines, tail.view.head.last + 1)
    ]
    fitted = fit(request, passing.tail(tail), lines, budget, shares, terms.fills)
    prompt, attached, ridden_seq = _with_recall(services, request, basis, fitted)
    disturbed = bool(prompt.start or tail.view.head.revision)
    stale_through = signing.stale_through(prompt, request.body, passing.messages, disturbed)
    unsigned_through = signing.all_through(prompt) if terms.unsigned else stale_through
    return Draft(terms, budget, fitted, prompt, attached, ridden_seq, unsigned_through)


def _with_recall(services: Services, request: Request, basis: Basis, fitted: Fitted) -> tuple[Prompt, Attached, int]:
    prompt, scope, tail, new = fitted.prompt, request.scope, basis.loaded.tail, basis.new
    unchanged = prompt, Attached(new.lines), 0
    if fitted.is_bare:
        return unchanged
    # All that an anonymous caller has is this conversation, so there is nothing to find until it is cut.
    if services.recaller is None or not (scope.user or scope.also or prompt.start):
        return unchanged
    if (step := next((step for step in reversed(prompt.shown) if step.is_user), None)) is None:
        return unchanged
    record, position = step.lines[0].record, newest_of_user(new.lines)
    around = surroundings(basis, fitted)
    if position is None:
        # A cut in a tool loop may have taken the briefing and pinned notes. They return on the message being worked on.
        if not prompt.start:
            return unchanged
        pinned = [each for each in around.pinned if each.at <= record.at]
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


def surroundings(basis: Basis, fitted: Fitted) -> Surroundings:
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
