"""Appends to a conversation: one atomic commit, made exactly once, whoever else is writing."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from backstory import limits
from backstory.errors import Conflict
from backstory.formats.base import Format
from backstory.formats.reading import MARK_LENGTH, Reading, fingerprint
from backstory.ledger import digests, keys
from backstory.ledger.branches import plan_move
from backstory.ledger.rows import Erasure, Exchange, Head, Record, Spoken, Usage, decode, encode, trail_of
from backstory.ledger.shelf import Chat, Retries, Shelf, View

_OVERTAKEN = "Something that this turn had read was erased meanwhile, so it was not saved. Send it again."


class Line(NamedTuple):
    """A record beside what its message says."""

    record: Record
    reading: Reading


@dataclass(slots=True, kw_only=True)
class Append:
    lines: Sequence[Line]
    after: int | None = None
    expect: int | None = None
    exchange: Exchange | None = None  # its parent is filled in here
    trim: int = 0
    usage: Usage | None = None
    quoted: Sequence[str] = ()  # the ids that were recalled into the prompt
    amended: Sequence[Record] = ()  # earlier records to write again
    extra: Callable[[Head], Mapping[str, bytes]] | None = None  # more rows, given the new head
    batch: str = field(default_factory=lambda: os.urandom(8).hex())


class Appended(NamedTuple):
    lines: list[Line]  # empty if the conversation was erased meanwhile
    view: View | None  # set if nothing else touched the conversation since the caller read it


def draft(wire: Format, message: Any, at: float, speaker: str | None) -> Line:
    """Check a caller's message and return a copy that is ready to append. `speaker` names a user's message."""
    message = limits.checked_json(message, "message")
    reading = wire.read(message)
    if reading.role != "user" or speaker is None:
        name = message.get("name") if reading.role in ("user", "assistant") and "role" in message else None
        speaker = name if isinstance(name, str) and name else None
    return Line(Record(message, wire.name, at, mark=reading.mark(), speaker=speaker), reading)


def append(chat: Chat, request: Append, began: View) -> Appended:
    """Commit the lines. `began` is the view that the caller based them on."""
    view, retries = began, Retries()
    while True:
        if request.expect not in (None, view.head.last):
            raise Conflict(f"Expected the last seq to be {request.expect}, but it is {view.head.last}.")
        if done := _try(chat, request, began, view):
            return done
        retries.lost()
        earlier, (view, snapshot) = view, chat.read(spans=[keys.between("log", chat.key, view.head.last)])
        newer = (decode(row, Record) for row in snapshot.spans[0])
        # A store that lost its connection sends a commit again, and then fails its own condition.
        if landed := [record for record in newer if record.batch == request.batch]:
            return Appended([Line(r, line.reading) for r, line in zip(landed, request.lines, strict=False)], None)
        if view.epoch != earlier.epoch and _erased_meanwhile(chat, request, earlier):
            return Appended([], None)


def _try(chat: Chat, request: Append, began: View, view: View) -> Appended | None:
    head, puts, deletes = view.head, {}, []
    unedited = head.revision == began.head.revision
    moves = request.after is not None and request.after != head.tip
    if unedited:
        puts = {keys.numbered("log", chat.key, record.seq): encode(record) for record in request.amended}
    if moves:
        move = plan_move(chat, head, request.after or 0, began.head.last)
        head, puts, deletes = move.head, puts | move.puts(chat), move.deletes(chat)
    exchange = request.exchange and replace(request.exchange, parent=head.tip)
    head, lines = extend(chat, head, request.lines, request.batch, puts)
    head = replace(
        head,
        exchange=exchange,
        trim=max(head.trim, request.trim) if unedited else head.trim,
        usage=request.usage or head.usage,
    )
    head = digests.honour_provider(chat, head, lines, puts)
    if request.extra:
        puts |= request.extra(head)
    committed = chat.commit(view, head, puts, deletes, withdraws=moves)
    if committed is None:
        return None
    undisturbed = (view.written, view.epoch) == (began.written, began.epoch) and not moves
    return Appended(lines, committed if undisturbed else None)


def extend(
    chat: Chat, head: Head, drafts: Sequence[Line], batch: str, puts: dict[str, bytes]
) -> tuple[Head, list[Line]]:
    """Number the drafts after the head, add their rows to `puts`, and return the new head with them."""
    seq, parent, question, trail = head.last, head.tip, head.question, head.trail
    end = seq + len(drafts)
    lines = []
    for record, reading in drafts:
        seq += 1
        question = seq if reading.role == "user" else question
        follows, trail = record.follows or trail[-MARK_LENGTH:], trail_of(trail + record.mark)
        record = replace(record, seq=seq, parent=parent, question=question, batch=batch, follows=follows)
        puts[keys.numbered("log", chat.key, seq)] = encode(record.tombstone() if record.erased else record)
        if reading.role == "assistant" and record.mark:
            spoken = Spoken(trail, end if record.reply else seq, record.reply)
            puts[keys.numbered("said", f"{chat.key}/{record.mark}", seq)] = encode(spoken)
        for source_id in (found for result in reading.results for found in keys.ids_in(result.content.text)):
            puts[f"copy/{source_id}/{keys.entry_id(chat.key, seq)}"] = b""
        lines.append(Line(record, reading))
        parent = seq
    updated = max([head.updated, *(line.record.at for line in lines)])
    return replace(head, id=chat.id, last=seq, tip=parent, question=question, trail=trail, updated=updated), lines


def check_quoted(chat: Chat, request: Append, began: View, also: Sequence[Shelf]) -> None:
    """Raise `Conflict` if something quoted from other shelves is gone, since a commit can guard only its own."""
    missing = set(map(keys.source, request.quoted))
    for shelf in (*also, chat.shelf):
        rows = shelf.read(list(missing)).rows.values() if missing else ()
        missing -= {row[0] for row in rows if row[0].startswith("note/") or not decode(row, Record).erased}
    if missing and not _erased_meanwhile(chat, request, began):
        raise Conflict(_OVERTAKEN)


def speaker_hash(speaker: str) -> str:
    return fingerprint("speaker", speaker, length=16)


def _erased_meanwhile(chat: Chat, request: Append, began: View) -> bool:
    """Tell whether the whole conversation went. Raise `Conflict` if only something that the turn had read did."""
    erasures = chat.shelf.erasures(began.epoch)
    if any(erasure.empties(chat.key) for erasure in erasures):
        return True
    if any(_touches(erasure, chat, request) for erasure in erasures):
        raise Conflict(_OVERTAKEN)
    return False


def _touches(erasure: Erasure, chat: Chat, request: Append) -> bool:
    if erasure.speaker in {speaker_hash(line.record.speaker) for line in request.lines if line.record.speaker}:
        return True
    read_history = request.exchange is not None
    return (read_history and any(erased.startswith(chat.key) for erased in erasure.ids)) or any(
        map(erasure.reaches, request.quoted)
    )
