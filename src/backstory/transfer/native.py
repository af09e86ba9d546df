"""Reads Backstory's own export. The file is checked like any other: it may have been edited or cut."""

from collections.abc import Iterator
from datetime import date
from typing import Any, cast

from msgspec.structs import replace

from backstory import limits, zones
from backstory.errors import InvalidInput
from backstory.formats import FORMATS
from backstory.formats.reading import Reading
from backstory.ledger import ids
from backstory.ledger.conversations.append import draft, drafts
from backstory.ledger.rows import Habits, Line, NoteRow, Record, Resent, Stamp
from backstory.records import Digest
from backstory.transfer import lines
from backstory.transfer.files import Unreadable
from backstory.transfer.items import Broken, Item, Located, ReadNote, Transcript, seconds, shaped

_HEADER = lines.Header.__struct_config__.tag


def is_header(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") == _HEADER


def read(header: Any, records: Iterator[tuple[str, Any]]) -> Iterator[Located]:
    _check_version(header)
    location, ended = "line 1", False
    opened: tuple[str, Transcript, int] | None = None  # a conversation whose entries are still coming
    orphaned = False  # the entries that are coming belong to a conversation that was reported as broken
    for location, record in records:
        try:
            line = _line(record)
            if isinstance(line, lines.Entry | lines.Erased):
                if opened:
                    _add(opened[1], line)
                elif not orphaned:
                    raise InvalidInput("This entry belongs to no conversation.")
            else:
                if opened:
                    yield _incomplete(*opened)
                opened, orphaned, ended = None, False, isinstance(line, lines.End)
                if isinstance(line, lines.Conversation):
                    opened = location, _transcript(line), line.entries
                elif isinstance(line, lines.Header):  # exports that were joined
                    _check_version(record)
                elif not isinstance(line, lines.End):
                    yield Located(location, _item(line))
            if opened and len(opened[1].lines) == opened[2]:
                yield Located(opened[0], _checked(opened[1]))
                opened = None
        except InvalidInput as error:
            lost = f" The conversation {opened[1].id!r} was left out." if opened else ""
            yield Located(location, Broken(f"{error}{lost}"))
            opened, orphaned = None, True
    if opened:
        yield _incomplete(*opened)
    if not ended:
        yield Located(location, Broken("The export stops here, before its end line: it was cut short."))


def _check_version(header: Any) -> None:
    if (version := header.get("version")) not in range(1, lines.VERSION + 1):
        raise InvalidInput(
            f"This export has format version {repr(version)[:20]}, and this release of Backstory reads versions "
            f"up to {lines.VERSION}. A newer export needs a newer release."
        )


def _line(record: Any) -> lines.AnyLine:
    if isinstance(record, Unreadable):
        raise InvalidInput(record.reason)
    return shaped(record, cast(type[lines.AnyLine], lines.AnyLine))


def _incomplete(location: str, transcript: Transcript, count: int) -> Located:
    found = len(transcript.lines)
    return Located(location, Broken(f"The conversation {transcript.id!r} has only {found} of its {count} entries."))


def _transcript(line: lines.Conversation) -> Transcript:
    return Transcript(
        id=line.id,
        lines=[],
        updated=seconds(line.updated_at, 0),
        title=line.title,
        metadata=line.metadata,
        native=True,
        last=line.last_seq,
        trim=line.trim,
        digests=[_digest(digest) for digest in line.digests],
        erased=line.erased,
        titled_through=line.titled_through,
        habits=_habits(line.habits),
    )


def _habits(habits: Habits | None) -> Habits | None:
    limits.checked_json(habits, "habits", limits.ID_CHARACTERS)
    return habits


def _digest(digest: Digest) -> Digest:
    limits.checked_count(digest.replaced_messages, "replaced_messages")
    limits.checked_json(digest, "digest")
    return digest


def _checked(transcript: Transcript) -> Transcript:
    seqs = {line.record.seq for line in transcript.lines}
    if missing := [digest.covers_through for digest in transcript.digests if digest.covers_through not in seqs]:
        raise InvalidInput(f"A digest ends at seq {missing[0]}, which is no entry.")
    return transcript


def _add(transcript: Transcript, line: lines.Entry | lines.Erased) -> None:
    previous = transcript.lines[-1].record.seq if transcript.lines else 0
    if line.seq <= max(previous, line.parent):
        raise InvalidInput(f"The seq {line.seq} must be above those of its parent and of the entry before it.")
    if isinstance(line, lines.Erased):
        record = Record({}, "chat", 0.0, erased=True)
        reading = Reading("user" if line.by_user else "assistant")
    else:
        record, reading = draft(FORMATS[line.format], line.message, seconds(line.at, 0), None)
        record = replace(
            record,
            mark=replace(reading, calls=()).mark() if line.interrupted else record.mark,
            reply=line.reply,
            muted=line.unrecalled,
            speaker=limits.checked_json(line.speaker, "speaker"),
            interrupted=line.interrupted,
            prefix=limits.checked_json(line.thinking_prefix, "thinking_prefix"),
            thinking_after=line.thinking_after,
            stamp=_stamp(line.stamp),
            resent=line.resent and _resent(line.resent),
        )
        transcript.recalled[line.seq] = _sources(line.recalled)
    linked = replace(record, seq=line.seq, parent=line.parent, batch=line.batch)
    transcript.lines.append(Line(replace(linked, aside=line.aside, side=line.side), reading))


def _resent(resent: lines.Resent) -> Resent:
    records = [line.record for line in drafts(FORMATS[resent.format], resent.messages, 0, None)]
    return Resent(resent.format, tuple(r.message for r in records), tuple(r.mark for r in records), resent.omits)


def _sources(sources: list[lines.Source]) -> list[lines.Source]:
    limits.checked_json(sources, "list of what was recalled")
    return sources


def _stamp(stamp: Stamp | None) -> Stamp | None:
    """A stamp's dates go into prompts, so they must be nothing else."""
    if stamp and (stamp.today or stamp.paused_on):
        shaped(stamp.today, date)
        shaped(stamp.paused_on or stamp.today, date)
    if stamp and stamp.zone:
        zones.check(stamp.zone)
    return stamp


def _item(
    line: lines.Note | lines.Thread | lines.Replay | lines.Dismissed | lines.Pinned | lines.Learned | lines.Bookmark,
) -> Item:
    if isinstance(line, lines.Learned | lines.Bookmark):
        limits.checked_json(line, "learner's line")
    if isinstance(line, lines.Replay):
        _sources(line.recalled)
        _stamp(line.stamp)
    if isinstance(line, lines.Dismissed | lines.Pinned):
        _sources(line.passages)
    if not isinstance(line, lines.Note):
        return line
    key = limits.optional_text(line.key, "key")
    if not ids.is_note_id(line.id) or (key and ids.family_of(line.id) != ids.family_of(ids.new_note_id(key))):
        raise InvalidInput(f"{line.id[:40]!r} is not the id of a note, or not of one with this key.")
    row = NoteRow(
        line.id,
        limits.checked_text(line.text, "note", limits.NOTE_CHARACTERS),
        seconds(line.at, 0),
        limits.checked_tags(line.tags),
        key,
        line.pinned,
        limits.optional_time(line.expires, "expires"),
        line.superseded,
    )
    return ReadNote(row, _sources(line.corrects))
