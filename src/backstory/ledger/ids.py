"""The ids of entries, notes and threads. An entry's id is its log's key and its seq."""

import os
import re

from backstory.formats.reading import fingerprint

LOG_KEY_LENGTH = 24

_ENTRY_ID = re.compile(rf"([0-9a-f]{{{LOG_KEY_LENGTH}}})-([1-9][0-9]{{0,9}})")
_THREAD_ID = re.compile(r"thread-[0-9a-f]{24}")
_NOTE_ID = re.compile(r"note-[0-9a-f]{16}-[0-9a-f]{8}")
_QUOTED_ID = re.compile(rf'"({_ENTRY_ID.pattern}|{_NOTE_ID.pattern})"')


def entry_id(log_key: str, seq: int) -> str:
    return f"{log_key}-{seq}"


def parse_entry_id(source_id: str) -> tuple[str, int] | None:
    parsed = _ENTRY_ID.fullmatch(source_id)
    return (parsed[1], int(parsed[2])) if parsed else None


def log_key_of(source_id: str) -> str:
    """Return the key of an entry's log. For a note it is the key of none."""
    return source_id[:LOG_KEY_LENGTH]


def new_note_id(key: str | None) -> str:
    """Notes with one key are a family: they share the start of their ids, so that they lie side by side."""
    family = os.urandom(8).hex() if key is None else fingerprint("note", key, length=16)
    return f"note-{family}-{os.urandom(4).hex()}"


def family_of(note_id: str) -> str:
    return note_id.rpartition("-")[0]


def is_note_id(source_id: str) -> bool:
    return bool(_NOTE_ID.fullmatch(source_id))


def new_thread_id() -> str:
    return f"thread-{os.urandom(12).hex()}"


def is_thread_id(conversation: str) -> bool:
    return bool(_THREAD_ID.fullmatch(conversation))


def quoted_in(text: str) -> set[str]:
    """Return the ids of entries and notes that stand in the text as JSON strings."""
    return {quoted[1] for quoted in _QUOTED_ID.finditer(text)}
