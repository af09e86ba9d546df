"""Decides what is new in a request, which entry it continues, and how its history differs from the log's."""

from dataclasses import dataclass, replace

from backstory.formats.base import Reply, json_text
from backstory.formats.reading import fingerprint
from backstory.ledger.conversations.amendments import Amendments
from backstory.ledger.conversations.append import Addition
from backstory.ledger.rows import Exchange, Habits, Head, Line
from backstory.turn.incoming import Incoming
from backstory.turn.reconcile import anchor as anchors
from backstory.turn.reconcile import branching, placing
from backstory.turn.reconcile.alignment import Aligned, align
from backstory.turn.reconcile.anchor import Anchor
from backstory.turn.reconcile.branching import Fork
from backstory.turn.reconcile.erased import unerased
from backstory.turn.reconcile.placing import Placing
from backstory.turn.request import Request
from backstory.turn.tail import Tail


@dataclass(frozen=True, slots=True)
class Reconciled:
    lines: list[Line]
    fork: Fork | None  # set if the turn continues from somewhere other than the end of the live branch
    exchange: Exchange
    anchor: Anchor | None
    aligned: Aligned
    habits: Habits | None = None
    stores_amendments: bool = False  # otherwise they hold for this prompt only, as those of a side call must

    @property
    def goes_beside(self) -> bool:
        return self.fork is not None and self.fork.branching == "goes beside"

    def addition(self, lines: list[Line], reply: Reply) -> Addition:
        return Addition(
            lines=lines,
            after=self.fork.after if self.fork else None,
            branching=self.fork.branching if self.fork else "sets aside",
            trail=(self.anchor.end, self.anchor.trail) if self.anchor else (0, ""),
            habits=self.habits,
            exchange=self.exchange.ended(reply),
            amendments=self.aligned.amendments if self.stores_amendments else Amendments(),
        )


def reconcile(request: Request, tail: Tail) -> Reconciled:
    incoming, head, after = request.incoming, tail.view.head, request.scope.after
    if after is not None and placing.answers(placing.last_lines(tail), incoming):
        after = None  # a later step of the tool loop that `after` began
    anchor = anchors.find(tail.log, head, incoming, after)
    lines = incoming.drafts(incoming.after_reply(anchor.position) if anchor else 0, request.scope.speaker)
    identities = (json_text([line.record.message, line.record.speaker]) for line in lines)
    exchange = Exchange(0, fingerprint(*identities, length=16), request.origin.idempotency_key)
    setup, is_carried = branching.setup_of(request), _is_carried(anchor, incoming, lines, head)
    lines, fork = Placing(request, tail, anchor, is_carried, setup).place(lines, after, exchange)
    if tail.view.epoch:
        lines = unerased(request, tail, lines, anchor, fork.after if fork else after)
    fork = None if fork and fork.after == head.tip else fork

    aligned = Aligned()
    if anchor and not request.wire.provider_has_history(request.body):
        examples = range(0 if anchor.is_sure else anchor.position + 1)
        aligned = align(request, tail, anchor) if is_carried else Aligned(preamble=examples)
    decided = Reconciled(lines, fork, exchange, anchor, aligned)
    if decided.goes_beside:
        return decided
    if any(line.reading.role == "user" for line in lines):
        resends = bool(anchor and is_carried and incoming.last_of_user(anchor.position) >= 0)
        habits = branching.habits_after(head.habits, request, setup, resends, bool(fork and fork.is_at_start))
        decided = replace(decided, habits=habits)
    is_usual = branching.is_usual(head.habits, setup) or not aligned.amendments.rewritten_from
    return replace(decided, stores_amendments=bool(head.habits and head.habits.resends and is_usual))


def _is_carried(anchor: Anchor | None, incoming: Incoming, lines: list[Line], head: Head) -> bool:
    """Tell whether what ends at the anchor is the conversation's history, and not a fixed greeting or examples."""
    if anchor is None or anchor.end == head.tip:
        return anchor is not None
    is_greeting = incoming.last_of_user(anchor.position) < 0 and bool(lines) and lines[0].reading.role == "user"
    return anchor.is_sure and not is_greeting and (anchor.is_reply or bool(head.habits and head.habits.resends))
