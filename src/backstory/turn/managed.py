"""A turn in a named conversation, whose history Backstory keeps, fits to the window and has summarised."""

import dataclasses

from msgspec.structs import replace

from backstory.errors import InvalidInput
from backstory.events import Trimmed
from backstory.formats import refusals
from backstory.formats.base import Format, Reply
from backstory.ledger import log
from backstory.ledger.log import Append, Line
from backstory.ledger.rows import Record, Usage
from backstory.recall.service import NOTHING, Shown
from backstory.records import Entry, Json
from backstory.tracing import traced
from backstory.turn import tail as tails
from backstory.turn.base import Turn, newest_question, with_quotes
from backstory.turn.budget import Budget, learn_from_overflow, observe, paced, recall_share, scale_of
from backstory.turn.compacting import compact_if_due
from backstory.turn.prompt import Prompt, fit, summary_text
from backstory.turn.reconcile import reconcile
from backstory.turn.scope import Origin, Scope
from backstory.turn.step import Step, Style

_KEPT_BY_TRIM = 0.3  # of the room: a big step, so that the next turns extend this prompt


class ManagedTurn(Turn):
    def __init__(self, scope: Scope, wire: Format, body: Json, origin: Origin) -> None:
        super().__init__(scope, wire, body, origin)
        self._chat = chat = scope.namespace.chat(scope.user, scope.conversation or "")
        limit = self.window.limit(scope.context_tokens)
        with traced("load"):
            self._loaded = tails.load(scope, chat, limit)
            self._tail = self._loaded.tail
            self._asked, self._after, self._exchange_mark = reconcile(chat, self._tail, self.incoming, scope, origin)
            if self._after is not None:
                self._tail = tails.branch(scope, chat, self._tail, self._after, limit)
        instructions = sum(wire.read(message).estimate() for message in self.incoming.instructions)
        scale = scale_of(self._tail.view.head.usage, self.model)
        fixed, lent = wire.fixed_tokens(body) + instructions, self.window.lent(scope.context_tokens)
        self._budget = Budget(limit, wire.reply_cap(body), fixed, scale, lent)
        self._cures: set[str] = set()
        self._build(self._budget.room * _KEPT_BY_TRIM)

    def recover(self, error: str) -> bool:
        sent, refusal = self.request, self.wire.refusal(error)
        if isinstance(refusal, refusals.Crowded) and "crowding" not in self._cures:
            self._cures.add("crowding")
            self.window.shared = True
            return True  # the other requests failed too, so this one now has the window to itself
        if isinstance(refusal, refusals.StaleSignature) and "thinking" not in self._cures:
            self._cures.add("thinking")
            self._assemble()
        elif isinstance(overflow := refusal, refusals.Overflow) and "overflow" not in self._cures:
            self._cures.add("overflow")
            scale = learn_from_overflow(self.window, overflow, self._prompt.size() + self._budget.fixed, self._budget)
            limit = self.window.limit(self.scope.context_tokens)
            self._budget = dataclasses.replace(self._budget, limit=limit, scale=scale)
            keep = self._budget.room * _KEPT_BY_TRIM
            # With no limit named, the one retry keeps only what is known to fit, or else very little.
            self._build(keep if overflow.limit else min(keep, max(self.window.largest / 2, self._prompt.size() / 16)))
        return self.request != sent

    def settle(self) -> None:
        """In place of `finish`, for a caller that appends by itself: store the prompt's cut, and ask for a summary."""
        view, start = self._tail.view, self._prompt.start
        if start > view.head.cut:
            log.append(self._chat, Append(lines=[], trim=start, amended=self._amended), view)
            self.scope.engine.events.emit(Trimmed(self.scope.user, self.scope.conversation, start))
        compact_if_due(self, self._chat, view.head, self._prompt, self._budget, [])

    def _build(self, keep_tokens: float) -> None:
        tail, budget, scope = self._tail, self._budget, self.scope
        last = tail.view.head.last
        numbered = [Line(replace(r, seq=last + i), reading) for i, (r, reading) in enumerate(self._asked, 1)]
        steps = tail.steps_with(self._chat, numbered, {})
        style = Style(self.wire.name, budget.result_tokens, self.wire.is_stateless(self.body), self.origin.framework)
        whole = Prompt(style, summary_text(tail.digest, budget), tail.start, tail.opening, steps, tail.sums)
        asks = newest_question(numbered) is not None and scope.engine.recaller is not None
        share = recall_share(budget.limit, scope.engine.settings.recall_tokens) if asks else 0
        fresh = sum(step.last_seq > last for step in steps[-len(numbered) :]) if numbered else 0
        reserved = paced(share, budget.limit, whole.sum.questions, whole.sum.recalled).tokens
        self._prompt = fit(whole, budget.room_now - reserved, keep_tokens, fresh)
        size = self._prompt.size()
        needed = int((size + budget.fixed) * min(budget.scale, 1))
        if needed > scope.context_tokens:
            raise InvalidInput(
                f"The instructions, tools and newest message take about {needed:,} tokens, and context_tokens is "
                f"{scope.context_tokens:,}. Shorten them, or raise context_tokens."
            )
        self._attach_recall(min(share, budget.room_now - size))
        self._assemble()

    def _attach_recall(self, share: int) -> None:
        prompt, scope, pinned = self._prompt, self.scope, self._loaded.pinned
        self.found, self._amended = NOTHING, list[Record]()
        # All that an anonymous caller has is this conversation, so there is nothing to find until it is cut.
        if scope.engine.recaller is None or not (scope.user or scope.also or prompt.start):
            return
        shown = prompt.shown
        place = next((i for i in reversed(range(len(shown))) if shown[i].is_question), None)
        if place is None:
            return
        step = shown[place]
        record, reading = step.lines[0]
        is_new = record.seq > self._tail.view.head.last
        if not is_new:
            # A cut in a tool loop may have taken pinned notes away. They return on the question being worked on.
            pinned = [note for note in pinned if note.at <= record.at]
            if not (prompt.start and pinned):
                return
        text = reading.content.text if is_new else ""
        allowance = paced(share, self._budget.limit, prompt.sum.questions, prompt.sum.recalled)
        held = Shown.of([*prompt.sum.ids, *self._tail.leaving], prompt.sum.quoted)
        self.found = self._recall(self._loaded.places, text, self._tail.last_turn(), held, allowance, pinned)
        if not self.found.matches:
            return
        if not is_new:
            self._amended = [replace(record, quotes=record.quotes + self.found.quotes)]
        quoting = Step(self._chat.key, step.lines, [*step.quoted, *self.found.matches])
        steps = [quoting if other is step else other for other in prompt.steps]
        self._prompt = dataclasses.replace(
            prompt, steps=steps, opening=quoting if step is prompt.opening else prompt.opening
        )

    def _assemble(self) -> None:
        prompt, shown = self._prompt, self._prompt.shown
        self._has_thinking = prompt.sum.thinking
        self._thinking_after = 0
        if self._has_thinking and "thinking" in self._cures:
            self._thinking_after = shown[-1].last_seq
        elif self._has_thinking:
            disturbed = bool(prompt.start or self._tail.view.head.revision)
            self._thinking_after = prompt.valid_thinking_after(self.body, disturbed)
        messages = self._messages = prompt.messages(shown, self._thinking_after)
        self.request = self.wire.prepared(self.body, self.incoming.instructions + messages)

    def _save(self, reply: Reply) -> list[Entry]:
        chat, scope, tail, prompt = self._chat, self.scope, self._tail, self._prompt
        place = newest_question(self._asked)
        asked = self._asked if place is None else with_quotes(self._asked, place, self.found)
        signed = self._has_thinking or any(map(self.wire.is_signed, reply.messages))
        prefix = self.wire.signed_prefix(self.body, self._messages) if signed else ""
        stored_cut = tail.view.head.cut if self._after is None else tail.start
        trim = prompt.start if prompt.start > stored_cut else 0
        request = Append(
            lines=self._exchange(asked, reply, prefix, self._thinking_after),
            after=self._after,
            exchange=self._exchange_mark.ended(reply),
            trim=trim,
            usage=self._usage(reply),
            quoted=[match.source.id for match in prompt.sum.quoted],
            amended=self._amended,
        )
        appended, entries = self._append(chat, request, tail.view)
        if not appended.lines:
            return entries
        if trim:
            scope.engine.events.emit(Trimmed(scope.user, scope.conversation, trim))
        if scope.user is None and prompt.start:
            scope.engine.index(chat.shelf)
        old, new = tail.view.head, appended.view and appended.view.head
        if appended.view and new and (new.trim, new.digest) == (old.trim, old.digest) and not self._amended:
            live = [line for line in appended.lines if line.record.live]
            quotes = dict(zip(self.found.quotes, self.found.matches, strict=True))
            tails.keep(scope, chat, tail.with_lines(chat, appended.view, live, quotes))
        elif self._amended:
            tails.drop(scope, chat)
        compact_if_due(self, chat, old, prompt, self._budget, appended.lines[len(asked) :])
        return entries

    def _usage(self, reply: Reply) -> Usage | None:
        if not reply.prompt_tokens:
            return None
        limit, fixed, reply_cap = self._budget.limit, self._budget.fixed, self._budget.reply_cap
        usage = Usage(self.model, self._prompt.size() + fixed, reply.prompt_tokens, limit, fixed, reply_cap)
        sent = self._prompt.sum
        return observe(self.window, self._tail.view.head.usage, usage, sent.at_least, sent.opaque)
