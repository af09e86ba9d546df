"""What a prompt shows of its request that is never stored: context, instructions among the messages, a preamble."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from backstory.formats import FORMATS
from backstory.formats.reading import Content
from backstory.ledger.conversations.append import line_of
from backstory.ledger.rows import Line
from backstory.records import FormatName, Json
from backstory.runtime.lru import Lru
from backstory.turn.prompt.step import Step, Style, extended
from backstory.turn.reconcile import Reconciled
from backstory.turn.request import Request
from backstory.turn.tail import Tail

_CACHE_BYTES = 128 * 2**20
_PREAMBLE_SHARE = 4  # it takes at most one part in so many of the window


@dataclass(frozen=True, slots=True)
class Passing:
    """Entries are named by their seqs. The new ones are numbered from the log's last."""

    format: FormatName
    with_context: Mapping[int, Json] = field(default_factory=dict)
    inserted: Sequence[tuple[float, Json]] = ()  # each goes before that entry
    preamble: Sequence[Json] = ()

    @property
    def messages(self) -> list[Json]:
        """Those that stand for no entry."""
        return [*self.preamble, *(message for _, message in self.inserted)]

    def line(self, line: Line) -> Line:
        if (message := self.with_context.get(line.record.seq)) is None:
            return line
        shown = msgspec.structs.replace(line.record, message=message, format=self.format)
        return Line(shown, shown.read())

    def tail(self, tail: Tail) -> Tail:
        """Return the tail with context in the stored messages of the turn that is going on."""
        if (first := min(self.with_context, default=math.inf)) > tail.view.head.last:
            return tail

        def shown(step: Step) -> Step:
            if step.last_seq < first:
                return step
            return Step(tail.log.key, list(map(self.line, step.lines)), step.rider, step.abandoned)

        return replace(tail, steps=list(map(shown, tail.steps)), opening=tail.opening and shown(tail.opening))

    def woven(self, messages: list[Json], steps: Sequence[Step], style: Style) -> list[Json]:
        """Put its messages among those of the steps. None comes between a call and its results."""
        if not (self.inserted or self.preamble):
            return messages
        woven, remaining, position = list(messages), list(steps), len(messages)
        for seq, message in reversed(self.inserted):
            while remaining and remaining[-1].first_seq >= seq:
                position -= len(remaining.pop().render(style).messages)
            woven.insert(max(position, 0), message)
        return [*self.preamble, *woven]


class Contexts:
    """Holds a turn's context for its tool loop, whose later requests need not repeat it. No other process has it."""

    def __init__(self) -> None:
        self._cache: Lru[str, tuple[int, Passing]] = Lru(_CACHE_BYTES)

    def of(self, request: Request, tail: Tail, new: Reconciled) -> Passing | None:
        """Return the context of the turn that the request goes on with."""
        if (held := self._cache.get(request.key)) is None or not tail.steps:
            return None
        asked, passing = held
        record, reading = tail.steps[-1].lines[-1]
        goes_on = (
            reading.role != "assistant" or reading.paused or any(line.reading.calls for line in tail.steps[-1].lines)
        )
        is_new_turn = any(line.reading.role == "user" for line in new.lines)
        return (
            passing
            if goes_on and not is_new_turn and (record.user_seq, passing.format) == (asked, request.wire.name)
            else None
        )

    def hold(self, request: Request, passing: Passing, last: int, stored: Sequence[Line]) -> None:
        """`stored` are the lines that were numbered after `last`. A concurrent turn may have moved them on."""
        shift, wire = stored[0].record.seq - last - 1, FORMATS[passing.format]
        with_context = {seq + shift * (seq > last): message for seq, message in passing.with_context.items()}
        alone = [
            (min(seq + shift * (seq > last), next((r.seq for r, _ in stored if r.reply), seq)), message)
            for seq, message in passing.inserted
            if wire.read(message).role == "user"
        ]
        if with_context or alone:
            size = sum(wire.read(message).nbytes() for message in (*with_context.values(), *(m for _, m in alone)))
            self._cache.put(
                request.key, (stored[-1].record.user_seq, Passing(passing.format, with_context, alone)), size
            )
        else:
            self._cache.drop(request.key)


def passing_of(request: Request, tail: Tail, new: Reconciled, held: Passing | None, limit: int) -> Passing:
    incoming, aligned = request.incoming, new.aligned
    current = range(incoming.turn_start, len(incoming.history))
    with_context, inserted = dict(held.with_context if held else {}), list(held.inserted if held else ())
    if incoming.passing or any(incoming.history[position].with_context for position in current):
        seqs = _Seqs(request, tail, new)
        with_context |= {seqs.of(i): shown for i in current if (shown := incoming.history[i].with_context)}
        own = [(seqs.before(position), sent.with_context or sent.message) for position, sent in incoming.passing]
        repeated = [message for _, message in own]
        inserted = sorted([*(each for each in inserted if each[1] not in repeated), *own], key=lambda each: each[0])
    return Passing(request.wire.name, with_context, inserted, _preamble(request, aligned.preamble, limit))


class _Seqs:
    """Tells which entry a position of the request is."""

    def __init__(self, request: Request, tail: Tail, new: Reconciled) -> None:
        self._history, self._stored = request.incoming.history, new.aligned.seqs
        self._new = {id(line.record.message): seq for seq, line in enumerate(new.lines, tail.view.head.last + 1)}
        self._newest = {line.record.mark: line.record.seq for step in tail.steps[-4:] for line in step.lines}

    def of(self, position: int) -> int:
        if position < len(self._stored):
            return self._stored[position]
        sent = self._history[position]  # one that is not new either was appended before the request
        return self._new.get(id(sent.message)) or self._newest.get(sent.mark, 0)

    def before(self, position: int) -> float:
        return self.of(position) if position < len(self._history) else math.inf


def _preamble(request: Request, positions: range, limit: int) -> list[Json]:
    wire, sent = request.wire, [request.incoming.history[position] for position in positions]
    said = (each for each in sent if each.reading.role != "user" or each.reading.content != Content())
    steps = extended("", [], [line_of(wire, each.message, each.reading, 0, None) for each in said], {})
    room = limit // _PREAMBLE_SHARE
    style, messages = Style(wire, room, wire.is_stateless(request.body), request.origin.framework), list[Json]()
    for rendered in (step.render(style) for step in reversed(steps)):
        if (room := room - rendered.tokens) < 0:
            break
        messages[:0] = rendered.messages
    return messages
