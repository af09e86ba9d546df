"""Finds every place on a shelf that holds a text, by reading all of it. No index knows what was set aside."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from backstory.ledger import details, ids, notes
from backstory.ledger.conversations.log import all_rows
from backstory.ledger.rows import LearnedRow, Record, moment
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.records import Hit
from backstory.stores.protocol import Row

# A message's own fields that hold nobody's words. Inside arguments and results, every field counts.
_WORDLESS = {
    *("type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "status", "phase", "framework", "cache_control"),
    *("signature", "thought_signature", "encrypted_content", "encrypted_index", "media_type", "detail"),
    *("thoughtSignature", "mimeType"),
}
_FREE = ("arguments", "input", "metadata", "args", "response")
_BASE64 = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]{200,}", re.ASCII)
_COMBINING = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d]")
_AROUND = 80  # characters


def find(shelf: Shelf, text: str) -> list[Hit]:
    """Return the places oldest first. Case, accents and spacing do not count."""
    wanted, heads = _folded(text), {key: head for key, (head, _) in shelf.heads().items()}
    hits = []
    if not wanted:
        return []

    def add(
        id: str, texts: Iterable[str], at: float, why: str, role: Any, speaker: str | None = None, tag: str = ""
    ) -> None:
        if (shown := _excerpt(texts, wanted)) is not None:
            head, entry = heads.get(ids.log_key_of(id)), ids.parse_entry_id(ids.source_of(id))
            conversation, seq = head.id if head else None, entry[1] if entry else None
            hits.append(Hit(ids.tagged(id, tag), shown, 1.0, moment(at), speaker, conversation, seq, why, role))

    for row in filter(_may_hold(wanted), all_rows(shelf, heads)):
        if not (record := decode(row, Record)).erased:
            messages = [record.message, *(record.resent.messages if record.resent else ())]
            why = "a message that was set aside" if record.aside else "a message"
            entry_id, texts = ids.entry_id(keys.parts(row[0])[0], record.seq), _strings([messages, record.speaker])
            add(entry_id, texts, record.at, why, _role(record), record.speaker, record.tag)
    for note in notes.stored(shelf):
        why = "a superseded note" if note.superseded else "a note"
        add(note.id, [note.text, note.key or "", *note.tags], note.at, why, "note")
    for fact in (decode(row, LearnedRow) for row in shelf.scan(keys.under("learned"))):
        add(fact.id, [fact.text], fact.at, "a learned fact", "user", fact.speaker, fact.tag)
    in_heads = (each for log_key, head in heads.items() for each in details.in_head(log_key, head))
    in_rows = (details.in_row(row) for kind in details.KINDS_OF_ROW for row in shelf.scan(keys.under(kind)))
    for detail, value in (*in_heads, *in_rows):
        if head := heads.get(detail.log_key):
            texts = _strings(value, is_free=True)
            add(detail.id, texts, head.updated, f"a conversation's {detail.kind}", "assistant")
    return sorted(hits, key=lambda hit: hit.at)


def _role(record: Record) -> Literal["user", "assistant", "tool"]:
    role = record.read().role
    return "assistant" if role == "system" else role


def _may_hold(wanted: str) -> Callable[[Row], bool]:
    """Return a quick test that passes over most rows of plain ASCII without decoding them."""
    word = max(re.findall("[a-z0-9]+", wanted), key=len, default="").encode()
    return lambda row: word in row[2].lower() or not row[2].isascii() or b"\0" in row[2] or b"\\u" in row[2]


def _strings(value: Any, *, is_free: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [key] * is_free
            if is_free or key not in _WORDLESS:
                yield from _strings(item, is_free=is_free or key in _FREE)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item, is_free=is_free)
    elif isinstance(value, str) and not _BASE64.fullmatch(value):
        yield value
        if value.startswith(("{", "[")):  # JSON may spell its text with escapes
            with suppress(msgspec.DecodeError, RecursionError):
                yield from _strings(msgspec.json.decode(value), is_free=True)
    elif is_free and isinstance(value, int | float):
        yield str(value)


def _excerpt(texts: Iterable[str], wanted: str) -> str | None:
    for text in texts:
        if (found := (folded := _folded(text)).find(wanted)) >= 0:
            text = " ".join(text.split())
            start = found * len(text) // len(folded)  # folding may change the length
            start, end = max(start - _AROUND, 0), start + len(wanted) + _AROUND
            return "…" * bool(start) + text[start:end] + "…" * (end < len(text))
    return None


def _folded(text: str) -> str:
    if not text.isascii():
        # By character, since normalising a long run of combining marks takes quadratic time.
        decomposed = text.translate({ord(each): unicodedata.normalize("NFKD", each) for each in set(text)})
        text = _COMBINING.sub("", decomposed).replace("’", "'")
    return " ".join(text.casefold().split())
