"""Appends to a log: one atomic commit, made exactly once, whoever else is writing."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from backstory import limits
from backstory.errors import Conflict
from backstory.formats import context
from backstory.formats.base import Format
from backstory.formats.likeness import is_same
from backstory.formats.reading import MARK_LENGTH, Reading, fingerprint
from backstory.ledger import ids, sources
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.amendments import Amendments
from backstory.ledger.conversations.blurring import UNBOUND, blurred
from backstory.ledger.conversations.branches import plan_move
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.threads import Links
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import (
    Erasure,
    Exchange,
    Habits,
    Head,
    Lessons,
    Line,
    Quote,
    Record,
    Spoken,
    ThreadEnd,
    Usage,
    trail_of,
)
from backstory.ledger.shelf import Shelf, until_won
from backstory.records import Json

_OVERTAKEN = "Something that this turn had read was erased meanwhile, so it was not saved. Send it again."

# The new lines go on a side branch, or the entries after theirs become one, or those are set aside.
Branching = Literal["goes beside", "displaces", "sets aside"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Addition:
    lines: Sequence[Line]
    after: int | None = None
    branching: Branching = "sets aside"  # what continuing from `after` does to the live branch
    trail: tuple[int, str] = (0, "")  # an entry's seq, and the marks that end with it as the client sends them
    habits: Habits | None = None
    expect: int | None = None
    exchange: Exchange | None = None  # its parent is filled in here
    trim: int = 0
    usage: Usage | None = None
    lessons: Lessons | None = None
    width: Literal["usual", "narrowed", "widened"] = "usual"  # under a learned limit, or since it lifted
    quoted: Sequence[Quote] = ()  # all that rode on the prompt
    amendments: Amendments = Amendments()  # noqa: RUF009
    links: Links | None = None
    batch: str = field(default_factory=lambda: os.urandom(8).hex())


class Appended(NamedTuple):
    lines: list[Line]  # empty if the conversation was erased meanwhile
    view: View | None  # set if nothing else touched the conversation since the caller read it


def draft(wire: Format, message: Any, at: float, speaker: str | None) -> Line:
    """Check a caller's message and return a copy that is ready to append. `speaker` names a user's message."""
    message = limits.checked_json(message, "message")
    message = context.removed(wire.tidied([message])[0]) if isinstance(message, dict) else message
    return line_of(wire, message, wire.read(message), at, speaker)


def drafts(wire: Format, messages: Iterable[Any], at: float, speaker: str | None) -> list[Line]:
    """The same for several. One that is nothing but context is left out."""
    kept = (message for message in messages if not (isinstance(message, dict) and context.is_all_of(message)))
    return [draft(wire, message, at, speaker) for message in kept]


def line_of(wire: Format, message: Json, reading: Reading, at: float, speaker: str | None) -> Line:
    if reading.role != "user" or speaker is None:
        name = message.get("name") if reading.role in ("user", "assistant") and "role" in message else None
        speaker = name if isinstance(name, str) and name else None
    return Line(Record(message, wire.name, at, mark=reading.mark(), speaker=speaker), reading)


def append(log: Log, addition: Addition, began: View) -> Appended:
    """Commit the lines. `began` is the view that the caller based them on."""
    view = began

    def attempt() -> Appended | None:
        nonlocal view
        if addition.expect not in (None, view.head.last):
            raise Conflict(f"Expected the last seq to be {addition.expect}, but it is {view.head.last}.")
        if done := _commit(log, addition, began, view):
            return done
        earlier, (view, newer, *_) = view, log.news(view.head.last)
        # A store that lost its connection sends a commit again, and then fails its own condition.
        if landed := [record for record in newer if record.batch == addition.batch]:
            return Appended([Line(r, line.reading) for r, line in zip(landed, addition.lines, strict=False)], None)
        if view.epoch != earlier.epoch and _erased_meanwhile(log, addition, earlier):
            return Appended([], None)
        return None

    return until_won(attempt)


def _commit(log: Log, addition: Addition, began: View, view: View) -> Appended | None:
    head, writes = view.head, Writes(log.key)
    if addition.branching == "goes beside":
        head, lines = _beside(log, head, addition, writes)
        return Appended(lines, None) if log.commit(view, head, writes) else None
    unedited = head.revision == began.head.revision
    moves, moved = addition.after is not None and addition.after != head.tip, []
    if moves:
        move = plan_move(log, head, addition.after or 0, began.head.last)
        head, moved = move.head, move.written(hides=addition.branching == "sets aside")
        writes.withdraw_after(move.fork)
        writes.moved(moved)
    if unedited:
        head = addition.amendments.write(log, head, writes, moved)
        if addition.width == "widened":
            head = replace(digests.widened(log, head), revision=head.revision + 1)
            writes.drop_digests_after(head.digest)
    if addition.width == "narrowed" and head.wide_cut is None:
        head = replace(head, wide_cut=(head.digest, head.trim))
    if addition.trail[1] and addition.trail[0] == head.tip:
        head = replace(head, trail=addition.trail[1])
    exchange = addition.exchange and replace(addition.exchange, parent=head.tip)
    if exchange and any(line.record.erased for line in addition.lines):
        exchange = replace(exchange, request="")
    head, lines = extend(log, head, addition.lines, addition.batch, writes)
    head = replace(
        head,
        exchange=exchange,
        trim=max(head.trim, addition.trim) if unedited else head.trim,
        usage=addition.usage or head.usage,
        lessons=addition.lessons or head.lessons,
        habits=addition.habits or head.habits,
    )
    head = digests.honour_provider(log, head, lines, writes)
    if addition.links:
        writes.puts |= addition.links.rows(ThreadEnd(log.key, head.last))
    committed = log.commit(view, head, writes)
    if committed is None:
        return None
    undisturbed = (view.written, view.epoch) == (began.written, began.epoch) and not moves
    return Appended(lines, committed if undisturbed else None)


def _beside(log: Log, head: Head, addition: Addition, writes: Writes) -> tuple[Head, list[Line]]:
    """Add a side branch. If it asks again what the last append asked from the same entry, it takes that one's place."""
    parent, newest = log.record(addition.after or 0), log.records(reverse=True, first=8)
    batch = next((list(run)[::-1] for _, run in groupby(newest, lambda record: record.batch)), [])
    repeats = batch and batch[0].side and is_same(batch[0].message, addition.lines[0].record.message)
    if repeats and (batch[0].parent, batch[0].speaker) == (addition.after, addition.lines[0].record.speaker):
        writes.moved([replace(record, aside=True, side=False) for record in batch])
        writes.withdraws, head = True, replace(head, revision=head.revision + 1)
    start = replace(head, tip=addition.after or 0, user_seq=parent.user_seq if parent else 0, trail=addition.trail[1])
    beside = [Line(replace(record, side=True), reading) for record, reading in addition.lines]
    end, lines = extend(log, start, beside, addition.batch, writes)
    return replace(head, id=log.id, last=end.last, updated=end.updated), lines


def extend(log: Log, head: Head, new: Sequence[Line], batch: str, writes: Writes) -> tuple[Head, list[Line]]:
    """Number the new lines after the head, add their rows to `writes`, and return the new head with them."""
    seq, parent, user_seq, trail = head.last, head.tip, head.user_seq, head.trail
    head, end, erased_user_seq = replace(head, id=log.id), seq + len(new), head.erased_user_seq
    trail, tag, lines = blurred(trail, head), batch[-ids.TAG_LENGTH :], []
    for record, reading in new:
        seq += 1
        user_seq = seq if reading.role == "user" else user_seq
        follows = blurred(record.follows, head) or trail[-MARK_LENGTH:]
        trail = trail_of(trail + blurred(record.mark, head))
        record = replace(record, seq=seq, parent=parent, user_seq=user_seq, batch=batch, tag=tag, follows=follows)
        if record.erased and user_seq == seq:
            erased_user_seq = seq
        elif 0 < user_seq == erased_user_seq:
            record = replace(record, muted=True, prefix=record.prefix and UNBOUND)
        writes.record(record.tombstone() if record.erased else record)
        if reading.role == "assistant" and record.mark:
            writes.spoken(record.mark, seq, Spoken(trail, end if record.reply else seq, record.reply))
        writes.quoting(seq, reading)
        lines.append(Line(record, reading))
        parent = seq
    if log.shelf.user and user_seq != head.user_seq:
        writes.unread()
    updated = max([head.updated, *(line.record.at for line in lines)])
    head = replace(head, last=seq, tip=parent, user_seq=user_seq, erased_user_seq=erased_user_seq)
    return replace(head, trail=trail, updated=updated), lines


def check_quoted(log: Log, addition: Addition, began: View, also: Sequence[Shelf]) -> None:
    """Raise `Conflict` if something quoted from other shelves is gone, since a commit can guard only its own."""
    missing = {quote.id for quote in addition.quoted}
    for shelf in (*also, log.shelf):
        missing -= sources.unerased(shelf, missing)
    if missing and not _erased_meanwhile(log, addition, began):
        raise Conflict(_OVERTAKEN)


def speaker_hash(speaker: str) -> str:
    return fingerprint("speaker", speaker, length=16)


def _erased_meanwhile(log: Log, addition: Addition, began: View) -> bool:
    """Tell whether the whole conversation went. Raise `Conflict` if only something that the turn had read did."""
    erasures = log.shelf.erasures(began.epoch)
    if any(erasure.empties(log.key) for erasure in erasures):
        return True
    if any(_touches(erasure, log, addition) for erasure in erasures):
        raise Conflict(_OVERTAKEN)
    return False


def _touches(erasure: Erasure, log: Log, addition: Addition) -> bool:
    if erasure.speaker in {speaker_hash(line.record.speaker) for line in addition.lines if line.record.speaker}:
        return True
    # A turn has read all of its own history, and a summary tells of all of its conversation.
    whole = {ids.log_key_of(quote.id) for quote in addition.quoted if quote.section in ("summary", "recap")}
    whole |= {log.key} if addition.exchange else set()
    return not whole.isdisjoint(map(ids.log_key_of, erasure.ids)) or any(erasure.reaches(q.id) for q in addition.quoted)
