"""Turns stored entries and notes into the sources that recall searches and quotes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from backstory.formats.reading import Reading
from backstory.ledger import keys
from backstory.ledger.rows import Head, NoteRow, Quote, Record, decode
from backstory.ledger.shelf import Shelf
from backstory.recall.source import Match, Source
from backstory.stores.protocol import Row


def of_record(chat: str, conversation: str, record: Record, reading: Reading) -> Source | None:
    text = reading.described()
    if reading.role == "system" or not text.strip():
        return None
    entry_id = keys.entry_id(chat, record.seq)
    return Source(entry_id, text, reading.role, record.at, record.speaker, conversation, record.seq)


def of_note(note: NoteRow) -> Source:
    return Source(note.id, note.text, "note", note.at, tags=note.tags, pinned=note.pinned, expires=note.expires)


def of_row(row: Row, conversations: dict[str, str]) -> tuple[str, Source | None]:
    """Return the id in a log or note row, and its source unless there is nothing in it to recall."""
    if row[0].startswith("note/"):
        note = decode(row, NoteRow)
        return note.id, None if note.superseded else of_note(note)
    chat, record = row[0].split("/")[1], decode(row, Record)
    known = record.live and conversations.get(chat)
    return keys.entry_id(chat, record.seq), of_record(chat, known, record, record.read()) if known else None


def conversation_ids(rows: Iterable[Row]) -> dict[str, str]:
    return {row[0].removeprefix("head/"): decode(row, Head).id for row in rows if row[0].startswith("head/")}


def keys_for(quotes: Iterable[Quote]) -> list[str]:
    """Return the keys of the quotes' sources, and of the heads that name their conversations."""
    sources = {keys.source(quote.id) for quote in quotes}
    return [*sources, *{keys.head(key.split("/")[1]) for key in sources if key.startswith("log/")}]


def resolve(own: Shelf, also: Sequence[Shelf], quotes: Iterable[Quote]) -> dict[Quote, Match]:
    """Look up the quotes whose sources are still there, and on a shelf that the caller may still read."""
    by_shelf: dict[str, list[Quote]] = defaultdict(list)
    for quote in quotes:
        by_shelf[quote.shelf or own.name].append(quote)
    found, now = {}, time.time()
    for shelf in (own, *also):
        if not (wanted := by_shelf.get(shelf.name)):
            continue
        rows = shelf.read(keys_for(wanted)).rows
        names = conversation_ids(rows.values())
        by_id = dict(of_row(rows[key], names) for key in rows if not key.startswith("head/"))
        for quote in wanted:
            source = by_id.get(quote.id)
            if source and (source.expires is None or source.expires > now):
                found[quote] = Match(source, quote.start, quote.end, quote.score, "")
    return found
