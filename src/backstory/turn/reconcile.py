"""The second step: what is new in a request, and which entry it continues. docs/behaviour.md has the rules."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from backstory.formats.reading import MARK_LENGTH, fingerprint
from backstory.ledger.conversations import traces
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Exchange, Head, Line, Spoken
from backstory.turn.incoming import Incoming
from backstory.turn.request import Origin, Request
from backstory.turn.tail import Tail

_LOOKUPS = 64  # assistant messages looked up in one read
_TELLING_CHARACTERS = 32  # a reply this long is not in a request by chance


class Reconciled(NamedTuple):
    lines: list[Line]
    after: int | None  # set if the turn continues from somewhere other than the end of the live branch
    exchange: Exchange


class _Anchor(NamedTuple):
    position: int  # in the request
    end: int  # in the log
    branches: bool  # it is surely a model's reply, so what came after it may be set aside


def reconcile(request: Request, tail: Tail) -> Reconciled:
    incoming, scope, origin = request.incoming, request.scope, request.origin
    log, head, after = tail.log, tail.view.head, scope.after
    if after is not None and _answers(tail, incoming, incoming.last_prompting()):
        after = None  # a later step of the tool loop that `after` began
    anchor = _anchor(log, head, incoming, after)
    start = incoming.after_reply(anchor.position) if anchor else 0
    lines = incoming.drafts(start, scope.speaker)
    exchange = Exchange(0, fingerprint(*(line.record.mark for line in lines), length=16), origin.idempotency_key)
    at_tip = anchor is not None and anchor.end == head.tip

    last = head.exchange
    elsewhere = at_tip or (anchor and last and anchor.branches and anchor.end != last.parent)
    if after is not None:
        lines = _unstored(log, lines, after)
    elif last and not elsewhere and _is_retry(last, exchange, origin, tail, incoming):
        after = last.parent
    elif anchor and anchor.branches and not at_tip:
        lines, after = _branch(tail, lines, anchor)
    elif anchor and not at_tip:
        lines = _unstored(log, lines, head.tip, anchor.end)

    resent = after is not None or origin.retried or (not at_tip and next(incoming.assistants(), None) is not None)
    if resent and tail.view.epoch:
        before = incoming.mark_before(len(incoming.messages) - len(lines))
        lines = withhold_erased(lines, before or _asked_after(log, head, after), partial(traces.left, log))
        if anchor and anchor.branches:
            lines = following(before, lines)
    return Reconciled(lines, None if after == head.tip else after, exchange)


def following(mark: str, lines: list[Line]) -> list[Line]:
    """Note which message the lines follow, where an erasure or a fork keeps the log from telling."""
    return [Line(replace(line.record, follows=mark), line.reading) for line in lines[:1]] + lines[1:]


def withhold_erased(lines: list[Line], before: str, left: Callable[[list[str]], list[bool]]) -> list[Line]:
    """Keep resent messages that were erased out of the log. The model still gets one that it is asked to answer.

    `before` is the mark that the lines follow, and `left` tells which traces an erasure left.
    """
    wanted = []
    for record, _ in lines:
        wanted.append(before + record.mark)
        before = record.mark or before
    answered = max((i for i, line in enumerate(lines) if line.reading.role == "assistant"), default=-1)
    return [
        Line(replace(line.record, erased=True), line.reading) if erased else line
        for i, (line, erased) in enumerate(zip(lines, left(wanted), strict=True))
        if not erased or i > answered
    ]


def _asked_after(log: Log, head: Head, after: int | None) -> str:
    """Return the mark before a resent message that opens its request: that of `after`, or before the last exchange."""
    if after is None:
        return head.trail[-3 * MARK_LENGTH : -2 * MARK_LENGTH]
    record = log.record(after)
    return record.mark if record else ""


def _anchor(log: Log, head: Head, incoming: Incoming, after: int | None) -> _Anchor | None:
    positions = incoming.assistants()
    batch = list(islice(positions, 1))
    if not batch or not head.last:
        return None
    if after is None and head.trail.endswith(incoming.trail(batch[0])):
        return _Anchor(batch[0], head.tip, branches=False)
    prefill_from = incoming.last_prompting() + 1
    while batch:
        for position, candidates in zip(batch, log.spoken(list(map(incoming.mark, batch)), after), strict=True):
            if position >= prefill_from:
                candidates = [spoken for spoken in candidates if spoken.reply and spoken.end == head.tip]
            if candidates:
                return _best(incoming, position, candidates)
        batch = list(islice(positions, _LOOKUPS))
    return None


def _best(incoming: Incoming, position: int, candidates: list[Spoken]) -> _Anchor:
    trail = incoming.trail(position)
    best = max(candidates, key=lambda spoken: ([*_agreement(trail, spoken.trail), False].index(False), spoken.end))
    agreement, reading = _agreement(trail, best.trail), incoming.reading(position)
    # A short reply in other surroundings may be an example that the caller wrote.
    telling = reading.calls or len(reading.content.text) >= _TELLING_CHARACTERS
    return _Anchor(position, best.end, best.reply and bool(telling or len(agreement) == 1 or any(agreement[1:])))


def _agreement(one: str, other: str) -> list[bool]:
    """Compare two trails mark by mark, from their ends."""
    one, other = one[::-1], other[::-1]
    starts = range(0, min(len(one), len(other)), MARK_LENGTH)
    return [one[i : i + MARK_LENGTH] == other[i : i + MARK_LENGTH] for i in starts]


def _branch(tail: Tail, lines: list[Line], anchor: _Anchor) -> tuple[list[Line], int | None]:
    log, head = tail.log, tail.view.head
    next_record = next((r for r in log.records(anchor.end, first=4) if r.live and r.parent == anchor.end), None)
    if next_record is None:
        return lines, anchor.end
    if lines and lines[0].reading.role == "tool" and next_record.read().role != "tool":
        return lines, None  # the late result of a call that the chat went on without
    unstored = _unstored(log, lines, head.tip, anchor.end)
    # Messages that were appended after the latest reply, and that the request repeats, make no edit.
    return (unstored, None) if unstored is not lines else (lines, anchor.end)


def _unstored(log: Log, lines: list[Line], tip: int, since: int | None = None) -> list[Line]:
    """Drop the first lines if they repeat the unanswered messages that the branch already ends with."""
    waiting: list[str] = []
    for record in (r for r in log.records(through=tip, reverse=True, first=4) if r.live or r.seq == tip):
        if record.erased or record.read().role == "assistant":
            if since is not None and record.seq != since:
                return lines
            break
        waiting.insert(0, record.mark)
    repeated = waiting and [line.record.mark for line in lines[: len(waiting)]] == waiting
    return lines[len(waiting) :] if repeated else lines


def _is_retry(last: Exchange, exchange: Exchange, origin: Origin, tail: Tail, incoming: Incoming) -> bool:
    if last.request != exchange.request:
        return False
    if last.interrupted:
        return True
    if last.key or exchange.key:
        return last.key == exchange.key
    final = len(incoming.messages) - 1
    # A model may use one call id again and again, so results that answer the newest calls are new.
    same_results = final >= 0 and incoming.reading(final).role == "tool" and not _answers(tail, incoming, final)
    return origin.retried or same_results


def _answers(tail: Tail, incoming: Incoming, position: int) -> bool:
    """Tell whether the message is the result of a call that the conversation ends with."""
    if position < 0 or not tail.steps:
        return False
    calls = {call.id for line in tail.steps[-1].lines for call in line.reading.calls}
    return any(result.id in calls for result in incoming.reading(position).results)
