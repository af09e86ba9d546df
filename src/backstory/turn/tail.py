"""The end of a conversation, as far back as a prompt can reach. It is cached, and checked with one read a turn."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from backstory.ledger import keys, notes
from backstory.ledger.branches import plan_move
from backstory.ledger.log import Line
from backstory.ledger.rows import Head, NoteRow, Quote, Record, decode
from backstory.ledger.shelf import FIRST_PAGE, Chat, Shelf, View
from backstory.ledger.steps import continues, steps_of
from backstory.recall import feed
from backstory.recall.service import Place
from backstory.recall.source import Match
from backstory.records import Digest
from backstory.turn.scope import Scope
from backstory.turn.step import Step, extended
from backstory.turn.sums import Sums

_MOST_CHARACTERS_PER_TOKEN = 8
_LINE_BYTES = 1500

Epochs = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class Tail:
    view: View
    digest: Digest | None
    start: int  # the steps hold the live entries after this seq
    opening: Step | None  # the question before `start` that the first step is still working on
    lead: Step | None  # the step at `start`, which is kept if what comes next belongs to it
    steps: list[Step]
    reach: float  # the largest window that it holds enough for
    others: Epochs  # the other shelves that its quotes could be read from
    expires: float = math.inf
    nbytes: int = _LINE_BYTES
    sums: Sums = field(default_factory=Sums)
    leaving: tuple[str, ...] = ()  # the ids that this turn's commit will set aside

    def steps_with(self, chat: Chat, lines: Sequence[Line], quotes: Mapping[Quote, Match]) -> list[Step]:
        if self.lead and lines and not self.steps and continues(self.lead.lines[-1], lines[0]):
            return extended(chat.key, [self.lead], lines, quotes)
        return extended(chat.key, self.steps, lines, quotes)

    def last_turn(self) -> str:
        """Return the last question and its answer, which a follow-up is searched with."""
        texts: list[str] = []
        for step in reversed(self.steps[-8:]):
            texts[:0] = [line.reading.content.text for line in step.lines]
            if step.is_question:
                break
        return "\n".join(filter(None, texts))

    def with_lines(self, chat: Chat, view: View, lines: Sequence[Line], quotes: Mapping[Quote, Match]) -> "Tail":
        expiries = (match.source.expires for match in quotes.values() if match.source.expires is not None)
        return replace(
            self,
            view=view,
            steps=self.steps_with(chat, lines, quotes),
            expires=min([self.expires, *expiries]),
            nbytes=self.nbytes + sum(map(_nbytes, lines)) + sum(len(m.source.text) for m in quotes.values()),
        )


@dataclass(frozen=True, slots=True)
class Loaded:
    tail: Tail
    pinned: list[NoteRow]
    places: list[Place]


def load(scope: Scope, chat: Chat, limit: int) -> Loaded:
    cached = scope.engine.tails.get(_cache_key(chat))
    spans = [keys.between("log", chat.key, cached.view.head.last, limit=FIRST_PAGE)] if cached else []
    spans += [notes.PINNED] if scope.engine.recaller and scope.user else []
    view, snapshot = chat.read(spans=spans)
    others = [(shelf, shelf.read()) for shelf in scope.also]
    epochs = tuple((shelf.name, seen.epoch) for shelf, seen in others)
    if cached and cached.view[1:] == view[1:] and _still_holds(cached, view, epochs, limit):
        tail = cached
    else:
        if cached and _still_holds(cached, view, epochs, limit):
            lines = _lines(decode(row, Record) for row in snapshot.spans[0])
            tail = cached.with_lines(chat, view, lines, _quotes(chat, scope.also, lines))
        else:
            newest_first = chat.records(view.head.cut, view.head.last, reverse=True)
            tail = _read(chat, view, view.head, newest_first, limit, scope.also, epochs)
        keep(scope, chat, tail)
    pinned = notes.live(snapshot.spans[-1]) if notes.PINNED in spans else []
    return Loaded(tail, pinned, [Place(chat.shelf, view.version), *(Place(s, seen.version) for s, seen in others)])


def keep(scope: Scope, chat: Chat, tail: Tail) -> None:
    scope.engine.tails.put(_cache_key(chat), tail, tail.nbytes)


def drop(scope: Scope, chat: Chat) -> None:
    scope.engine.tails.drop(_cache_key(chat))


def branch(scope: Scope, chat: Chat, tail: Tail, tip: int, limit: int) -> Tail:
    """Return the tail as it will be once the live branch ends at `tip`."""
    head = tail.view.head
    move = plan_move(chat, head, tip, head.last)
    newest_first = chain(reversed(move.revived), chat.records(move.head.cut, move.fork, reverse=True))
    moved = _read(chat, tail.view, move.head, newest_first, limit, scope.also, tail.others)
    return replace(moved, leaving=tuple(keys.entry_id(chat.key, record.seq) for record in move.hidden))


def _read(
    chat: Chat,
    view: View,
    head: Head,
    newest_first: Iterable[Record],
    limit: int,
    also: Sequence[Shelf],
    epochs: Epochs,
) -> Tail:
    start, reach = head.cut, math.inf
    lines: list[Line] = []
    characters = 0
    for line in (Line(record, record.read()) for record in newest_first if record.live):
        lines.append(line)
        characters += len(line.reading.content.text) + 4 * _MOST_CHARACTERS_PER_TOKEN
        if characters > limit * _MOST_CHARACTERS_PER_TOKEN and len(lines) > FIRST_PAGE:
            reach = limit
            break
    lines.reverse()
    if reach == limit:  # no prompt reaches this far, and the oldest step that was read may be only half of one
        oldest = next(steps_of(lines))
        start, lines = oldest[-1].record.seq, lines[len(oldest) :]
    mid_turn = start and (not lines or lines[0].reading.role != "user")
    asked = chat.record(lines[0].record.question if lines else head.question) if mid_turn else None
    opening = _lines([asked] if asked else [])
    quotes = _quotes(chat, also, opening + lines)
    key = keys.numbered("digest", chat.key, head.digest)
    row = chat.shelf.read([key]).rows.get(key) if head.digest else None
    first = next(iter(extended(chat.key, [], opening, quotes)), None)
    lead = _step_ending_at(chat, start) if mid_turn else None
    empty = Tail(view, decode(row, Digest) if row else None, start, first, lead, [], reach, epochs)
    return empty.with_lines(chat, view, lines, quotes)


def _step_ending_at(chat: Chat, seq: int) -> Step | None:
    """Return the assistant's step that ends here. A caller's own `compact` can end in the middle of one."""
    lines: list[Line] = []
    for line in (Line(r, r.read()) for r in chat.records(through=seq, reverse=True, first=8) if r.live):
        if lines and not continues(line, lines[0]):
            break
        lines.insert(0, line)
    return Step(chat.key, lines) if lines and lines[0].reading.role == "assistant" else None


def _still_holds(cached: Tail, view: View, epochs: Epochs, limit: int) -> bool:
    """Tell whether the conversation has only grown since it was cached, and by no more than one read returns."""
    old, new = cached.view.head, view.head
    return (
        (cached.view.epoch, old.digest, old.trim, cached.others) == (view.epoch, new.digest, new.trim, epochs)
        and cached.view.version <= view.version
        and 0 <= new.last - old.last <= FIRST_PAGE
        and limit <= cached.reach
        and time.time() < cached.expires
    )


def _lines(records: Iterable[Record]) -> list[Line]:
    return [Line(record, record.read()) for record in records if record.live]


def _quotes(chat: Chat, also: Sequence[Shelf], lines: Sequence[Line]) -> dict[Quote, Match]:
    return feed.resolve(chat.shelf, also, (quote for line in lines for quote in line.record.quotes))


def _nbytes(line: Line) -> int:
    reading = line.reading
    contents = reading.contents
    media = sum(2 * sum(map(len, content.images)) + content.files * 2**20 for content in contents)
    return _LINE_BYTES + media + 2 * sum(len(content.text) for content in contents) + 8 * reading.hidden_tokens


def _cache_key(chat: Chat) -> str:
    return chat.shelf.name + chat.key
