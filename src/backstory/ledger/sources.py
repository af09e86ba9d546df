"""Entries and notes as plain text, which is what gets searched and quoted."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from backstory.errors import Damaged
from backstory.ledger import damage, details, ids
from backstory.ledger.rows import NOT_SAID, Head, LearnedRow, NoteRow, Passage, Quote, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.stores.protocol import Row

_DISMISSIBLE = ("fact", "learned", "earlier", "request", "recent")
_ROW_OF = {"summary": "digest", "recap": "recap"}
# Their arguments repeat a note or a question, which would then outlive its erasure in search.
_OWN_TOOL = re.compile(r"search|.*(?:remember|backstory|memory).*", re.IGNORECASE)


class Source(Struct, frozen=True, gc=False):
    """A live message, note or learned fact. Times are seconds since 1970."""

    id: str
    text: str
    role: Literal["user", "assistant", "tool", "note"]
    at: float
    speaker: str | None = None
    conversation: str | None = None
    seq: int | None = None
    tags: tuple[str, ...] = ()
    pinned: bool = False
    expires: float | None = None
    corrects: tuple[Passage, ...] = ()
    calls_at: int | None = None  # where an assistant's words end, and its calls to tools are spelled out
    learned: LearnedRow | None = None
    tag: str = ""

    @property
    def said(self) -> str:
        return self.text[: self.calls_at]


def of_record(log_key: str, conversation: str, record: Record) -> Source | None:
    if record.muted:
        return None
    reading = record.read()
    said = reading.described()
    calls = [call.described() for call in reading.calls if not _OWN_TOOL.fullmatch(call.name)]
    text = "\n".join(filter(None, [said, *calls])) if calls else said
    if reading.role == "system" or not text.strip():
        return None
    entry_id, calls_at = ids.entry_id(log_key, record.seq), len(said) if calls else None
    return Source(
        entry_id,
        text,
        reading.role,
        record.at,
        record.speaker,
        conversation,
        record.seq,
        calls_at=calls_at,
        tag=record.tag,
    )


def of_note(note: NoteRow) -> Source:
    return Source(
        note.id,
        note.text,
        "note",
        note.at,
        tags=note.tags,
        pinned=note.pinned,
        expires=note.expires,
        corrects=note.corrects,
    )


def of_learned(row: LearnedRow, conversation: str | None = None) -> Source:
    entry = ids.parse_entry_id(row.basis.id)
    seq = entry[1] if entry else None
    return Source(
        row.id, row.text, "user", row.at, row.speaker, conversation, seq, expires=row.expires, learned=row, tag=row.tag
    )


def learned_in(rows: Iterable[Row], conversations: Mapping[str, str]) -> dict[str, Source]:
    found = (decode(row, LearnedRow) for row in rows if keys.kind_of(row[0]) == "learned")
    return {each.id: of_learned(each, conversations.get(ids.log_key_of(each.id))) for each in found}


def in_rows(rows: Iterable[Row], conversations: Mapping[str, str]) -> dict[str, Source | None]:
    """Return the ids of the entries and notes among the rows. One that is not live, or has no text, has no source."""
    by_id: dict[str, Source | None] = {}
    for row in rows:
        if (kind := keys.kind_of(row[0])) == "note":
            note = decode(row, NoteRow)
            by_id[note.id] = None if note.superseded else of_note(note)
        elif kind == "log":
            log_key = keys.parts(row[0])[0]
            try:
                record = decode(row, Record)
            except Damaged as error:
                raise damage.in_conversation(conversations.get(log_key) or log_key, error) from None
            named = record.live and conversations.get(log_key)
            by_id[ids.entry_id(log_key, record.seq)] = of_record(log_key, named, record) if named else None
    return by_id


def conversations_in(rows: Iterable[Row]) -> dict[str, str]:
    """Return the conversation's id for each head among the rows, by its log's key."""
    return {keys.parts(row[0])[0]: decode(row, Head).id for row in rows if keys.kind_of(row[0]) == "head"}


def keys_for(quotes: Iterable[Quote]) -> list[str]:
    """Return the keys of all that `resolve` reads for the quotes."""
    wanted = set()
    for quote in quotes:
        entry = ids.parse_entry_id(said_in := ids.source_of(quote.id))
        wanted.update([keys.source(quote.id), keys.head(entry[0])] if entry else [keys.source(quote.id)])
        if entry and quote.section in _ROW_OF:
            wanted.add(keys.numbered(_ROW_OF[quote.section], *entry))
        elif quote.section in _DISMISSIBLE or said_in != quote.id:
            wanted.add(keys.of("dismissed", said_in))
    return list(wanted)


def resolve(own: Shelf, also: Sequence[Shelf], quotes: Iterable[Quote]) -> dict[Quote, Source]:
    """Look up the quotes whose sources are still there, and on a shelf that the caller may still read."""
    by_shelf: dict[str, list[Quote]] = defaultdict(list)
    for quote in quotes:
        by_shelf[quote.shelf or own.name].append(quote)
    resolved, now = {}, time.time()
    for shelf in (own, *also):
        if not (wanted := by_shelf.get(shelf.name)):
            continue
        rows = shelf.read(keys_for(wanted)).rows
        conversations = conversations_in(rows.values())
        by_id = in_rows(rows.values(), conversations) | learned_in(rows.values(), conversations)
        for quote in wanted:
            source = _of_conversation(quote, rows) if quote.section in NOT_SAID else by_id.get(quote.id)
            if source and (source.expires is None or source.expires > now) and not _is_dismissed(quote, source, rows):
                resolved[quote] = source
    return resolved


def _of_conversation(quote: Quote, rows: Mapping[str, Row]) -> Source | None:
    """Return a title, a summary or a recap, as if the entry that it is quoted by had said it."""
    entry = ids.parse_entry_id(quote.id)
    if not (entry and (row := rows.get(keys.source(quote.id))) and (record := decode(row, Record)).live):
        return None
    text = (head := decode(rows[keys.head(entry[0])], Head)).title
    if quote.section in _ROW_OF:
        row = rows.get(keys.numbered(_ROW_OF[quote.section], *entry))
        text = details.in_row(row)[1] if row else None
    return Source(quote.id, text, "assistant", record.at, None, head.id, record.seq) if text else None


def _is_dismissed(quote: Quote, source: Source, rows: Mapping[str, Row]) -> bool:
    said = source.learned.basis if source.learned else quote
    row = rows.get(keys.of("dismissed", said.id)) if source.learned or quote.section in _DISMISSIBLE else None
    return row is not None and any(passage.overlap(said.start, said.end) for passage in decode(row, list[Passage]))


def look_up(shelf: Shelf, source_id: str) -> Source | None:
    return next(iter(resolve(shelf, (), [Quote(source_id, 0, 0, 0)]).values()), None)


def as_stored(shelf: Shelf, source_ids: Collection[str]) -> dict[str, Source]:
    """Return the sources that have not been erased, whatever else has become of them."""
    rows = shelf.read(keys_for(Quote(each, 0, 0, 0) for each in source_ids)).rows.values()
    conversations, found = conversations_in(rows), []
    for row in rows:
        if keys.kind_of(row[0]) == "note":
            found.append(of_note(decode(row, NoteRow)))
        elif keys.kind_of(row[0]) == "log" and not (record := decode(row, Record)).erased:
            log_key = keys.parts(row[0])[0]
            found += filter(None, [of_record(log_key, conversations[log_key], replace(record, muted=False))])
    return {source.id: source for source in found} | learned_in(rows, conversations)


def unerased(shelf: Shelf, source_ids: Collection[str]) -> set[str]:
    """Return the ids that are stored on the shelf, whether live or not."""
    wanted = {keys.source(source_id): source_id for source_id in source_ids}
    rows = shelf.read(list(wanted)).rows.values() if wanted else ()
    return {wanted[row[0]] for row in rows if keys.kind_of(row[0]) != "log" or not decode(row, Record).erased}
