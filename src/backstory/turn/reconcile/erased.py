"""Keeps messages that were erased, and that a client resends, out of the log."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from backstory.formats.reading import MARK_LENGTH
from backstory.ledger.conversations import traces
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Head, Line, Record
from backstory.turn.reconcile.anchor import Anchor
from backstory.turn.request import Request
from backstory.turn.tail import Tail


def unerased(request: Request, tail: Tail, lines: list[Line], anchor: Anchor | None, after: int | None) -> list[Line]:
    """Return a named conversation's new lines without those that are resent. What a user says anew is kept."""
    incoming, log, head = request.incoming, tail.log, tail.view.head
    is_at_tip, has_replies = anchor and anchor.end == head.tip, next(incoming.assistants(), None) is not None
    if after is None and not request.origin.retried and (is_at_tip or not has_replies):
        return lines
    before = incoming.mark_before(len(incoming.history) - len(lines))
    at_a_gap = anchor is not None and anchor.end < head.last and _is_gone(log.record(anchor.end + 1))
    left = partial(traces.left, log)
    lines = withhold_erased(lines, before or _asked_after(log, head, after), left, at_a_gap=at_a_gap)
    return following(before, lines) if anchor else lines


def following(mark: str, lines: list[Line]) -> list[Line]:
    """Note which message the lines follow, where an erasure or a fork keeps the log from telling."""
    return [Line(replace(line.record, follows=mark), line.reading) for line in lines[:1]] + lines[1:]


def withhold_erased(
    lines: list[Line], before: str, left: Callable[[list[str]], list[bool]], *, at_a_gap: bool = False
) -> list[Line]:
    """Leave erased messages out. One that the model is asked to answer stays, marked to be stored as a tombstone.

    `before` is the mark that the lines follow, and `left` tells which traces an erasure left. No trace knows a reworked
    copy, so a reply goes with its question, and so does the first exchange if the log has a gap in its place.
    """
    wanted, befores = [], []
    for record, _ in lines:
        befores.append(before)
        wanted.append(traces.after(before, record.mark) if record.mark else "")
        before = record.mark or before
    asked = max((i for i, line in enumerate(lines) if line.reading.role != "assistant"), default=0)
    answered = max((i for i in range(asked) if lines[i].reading.role == "assistant"), default=-1)  # not by a prefill
    kept, was_erased = [], False
    for i, (line, has_trace) in enumerate(zip(lines, left(wanted), strict=True)):
        is_reply = line.reading.role == "assistant"
        line = following(befores[i], [line])[0] if was_erased else line
        was_erased = has_trace or (i <= answered and (at_a_gap or (is_reply and was_erased)))
        at_a_gap = at_a_gap and not is_reply
        if not was_erased:
            kept.append(line)
        elif i > answered:
            kept.append(Line(replace(line.record, erased=True), line.reading))
    return kept


def _is_gone(record: Record | None) -> bool:
    return record is None or record.erased


def _asked_after(log: Log, head: Head, after: int | None) -> str:
    """Return the mark before a resent message that opens its request: that of `after`, or before the last exchange."""
    if after is None:
        return head.trail[-3 * MARK_LENGTH : -2 * MARK_LENGTH]
    record = log.record(after)
    return record.mark if record else ""
