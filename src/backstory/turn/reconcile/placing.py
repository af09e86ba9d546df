"""Decides where a request's new lines go: at the end, in the place of the last exchange, or on another branch."""

from dataclasses import dataclass
from itertools import groupby, takewhile

from msgspec.structs import replace

from backstory.ledger.conversations.branches import back_from, plan_move
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Exchange, Line, Record
from backstory.turn.incoming import Incoming
from backstory.turn.reconcile import branching
from backstory.turn.reconcile.anchor import Anchor
from backstory.turn.reconcile.branching import Fork
from backstory.turn.request import Request
from backstory.turn.tail import Tail

Placed = tuple[list[Line], Fork | None]  # the lines that are not stored yet, and where they go if not at the end


@dataclass(frozen=True, slots=True)
class Placing:
    request: Request
    tail: Tail
    anchor: Anchor | None
    is_carried: bool  # what ends at the anchor is history, and not a fixed greeting or examples
    setup: str

    def place(self, lines: list[Line], after: int | None, exchange: Exchange) -> Placed:
        request, tail, anchor = self.request, self.tail, self.anchor
        log, head, carried = tail.log, tail.view.head, anchor if self.is_carried else None
        if after is not None:
            return _unstored(log, lines, after), self._certainly_after(after)
        if anchor and anchor.end == head.tip:
            return lines, None
        if (
            (last := head.exchange)
            and last.request == exchange.request
            and not (carried and carried.end != last.parent)
        ):
            if self._is_retry(last, exchange):
                return lines, self._certainly_after(last.parent)
            if request.scope.save and not carried:
                # The same words again show that their answer arrived. If this call fails, its retry is not of that one.
                log.commit(tail.view, replace(head, exchange=None), durable=False)
        if carried:
            return self._branch(lines, carried)
        if head.last != head.tip and answers(_side_lines(log), request.incoming):
            return lines, Fork(head.last, plan_move(log, head, head.last, head.last), "goes beside")
        if fork := branching.at_start(request, tail, lines, self.setup):
            return lines, fork
        return _unstored(log, lines, head.tip, anchor.end) if anchor else lines, None

    def _certainly_after(self, seq: int) -> Fork:
        head = self.tail.view.head
        return Fork(seq, plan_move(self.tail.log, head, seq, head.last), "sets aside")

    def _is_retry(self, last: Exchange, exchange: Exchange) -> bool:
        if last.interrupted:
            return True
        if last.key or exchange.key:
            return last.key == exchange.key
        incoming = self.request.incoming
        # A model may use one call id again and again, so results that answer the newest calls are new.
        has_results = bool(incoming.history) and incoming.reading(-1).role == "tool"
        return self.request.origin.retried or (has_results and not answers(last_lines(self.tail), incoming))

    def _branch(self, lines: list[Line], anchor: Anchor) -> Placed:
        log, end = self.tail.log, anchor.end
        later = (record for record in log.records(end, first=4) if record.live and record.on_branch)
        if (record := next(later, None)) and record.parent == end:
            if lines and lines[0].reading.role == "tool" and record.read().role != "tool":
                return lines, None  # the late result of a call that the chat went on without
            # Messages that were appended after the latest reply, and that the request repeats, make no edit.
            if (unstored := _unstored(log, lines, self.tail.view.head.tip, end)) is not lines:
                return unstored, None
        return lines, branching.at_reply(self.tail, lines, anchor, self.setup)


def last_lines(tail: Tail) -> list[Line]:
    return tail.steps[-1].lines if tail.steps else []


def answers(lines: list[Line], incoming: Incoming) -> bool:
    """Tell whether the request ends with the result of a call among the lines."""
    calls, position = {call.id for line in lines for call in line.reading.calls}, incoming.last_prompting()
    return position >= 0 and any(result.id in calls for result in incoming.reading(position).results)


def _side_lines(log: Log) -> list[Line]:
    """Return the last append, if it went on a side branch."""
    records = takewhile(lambda record: record.side and not record.erased, log.records(reverse=True, first=8))
    batches = (list(batch) for _, batch in groupby(records, lambda record: record.batch))
    return [Line(record, record.read()) for record in next(batches, [])]


def _unstored(log: Log, lines: list[Line], tip: int, since: int | None = None) -> list[Line]:
    """Drop the first lines if they repeat the unanswered messages that the branch already ends with."""
    waiting: list[Record] = []
    for record in (record for record in back_from(log, tip) if not record.erased or record.seq == tip):
        if record.erased or record.read().role == "assistant":
            if since is not None and record.seq != since:
                return lines
            break
        waiting.insert(0, record)
    if not 0 < len(waiting) <= len(lines):
        return lines
    # A request names one speaker, who is certain only for its last message.
    named = [
        Line(replace(line.record, speaker=r.speaker), line.reading)
        for line, r in zip(lines[:-1], waiting, strict=False)
    ]
    return lines[len(waiting) :] if all(map(branching.is_repeat, [*named, lines[-1]], waiting)) else lines
