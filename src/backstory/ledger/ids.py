"""The ids of entries, facts, notes and threads. An entry's id is its log's key and its seq.

What follows a dot names a part of what is before it, and goes with that.
"""

import os
import re
from typing import NamedTuple

from backstory.formats.reading import fingerprint

LOG_KEY_LENGTH, TAG_LENGTH = 24, 6

_ENTRY_ID = re.compile(rf"([0-9a-f]{{{LOG_KEY_LENGTH}}})-([1-9][0-9]{{0,9}})")
_THREAD_ID = re.compile(r"thread-[0-9a-f]{24}")
_NOTE_ID = re.compile(r"note-[0-9a-f]{16}-[0-9a-f]{8}")
_TAGGED_ID = re.compile(rf"(?P<entry>{_ENTRY_ID.pattern})-(?P<tag>[0-9a-f]{{1,{TAG_LENGTH}}})(?P<part>(?:\.\w+)?)")
_LEARNED_ID = re.compile(rf"{_ENTRY_ID.pattern}\.l[0-9a-f]{{8}}")
_DETAIL_ID = re.compile(rf"([0-9a-f]{{{LOG_KEY_LENGTH}}})-(title|metadata|summary|recap)(?:\.([0-9a-f]{{1,10}}))?")
_QUOTED_ID = re.compile(rf'"({_ENTRY_ID.pattern}|{_NOTE_ID.pattern}|{_DETAIL_ID.pattern})(?:-[0-9a-f]+)?(?:\.\w+)?"')


class Detail(NamedTuple):
    """Text that a conversation has besides its entries."""

    log_key: str
    kind: str  # "title", "metadata", "summary" or "recap"
    which: str = ""  # a hash of the metadata's key, or the last seq that it covers

    @property
    def id(self) -> str:
        return f"{self.log_key}-{self.kind}" + f".{self.which}" * bool(self.which)


def parse_detail_id(detail_id: str) -> Detail | None:
    parsed = _DETAIL_ID.fullmatch(detail_id)
    return Detail(parsed[1], parsed[2], parsed[3] or "") if parsed else None


def of_metadata(log_key: str, key: str) -> Detail:
    return Detail(log_key, "metadata", fingerprint(key, length=10))


def entry_id(log_key: str, seq: int) -> str:
    return f"{log_key}-{seq}"


def parse_entry_id(source_id: str) -> tuple[str, int] | None:
    parsed = _ENTRY_ID.fullmatch(source_id)
    return (parsed[1], int(parsed[2])) if parsed else None


def tagged(own_id: str, tag: str) -> str:
    """Return an entry's or fact's id as callers get it. After a restore a seq is used again, and its tag is not."""
    source_id, dot, rest = own_id.partition(".")
    return f"{source_id}-{tag}{dot}{rest}" if tag else own_id


def untagged(given: str) -> tuple[str, str]:
    """Return the id that a caller's stands for, and its tag."""
    parsed = _TAGGED_ID.fullmatch(given)
    return (parsed["entry"] + parsed["part"], parsed["tag"]) if parsed else (given, "")


def log_key_of(source_id: str) -> str:
    """Return the key of an entry's log. For a note it is the key of none."""
    return source_id[:LOG_KEY_LENGTH]


def fact_id(source_id: str, start: int) -> str:
    """A note or a learned fact is one fact, and has its own id. An entry may state several."""
    return source_id if is_one_fact(source_id) else f"{source_id}.{start}"


def is_one_fact(source_id: str) -> bool:
    return is_note_id(source_id) or is_learned_id(source_id)


def new_learned_id(entry_id: str) -> str:
    return f"{entry_id}.l{os.urandom(4).hex()}"


def is_learned_id(source_id: str) -> bool:
    return bool(_LEARNED_ID.fullmatch(source_id))


def source_of(fact_or_source_id: str) -> str:
    return fact_or_source_id.partition(".")[0]


def new_note_id(key: str | None, family: str = "") -> str:
    """Notes with one key, or that correct each other, are a family: their ids start alike, so they lie side by side."""
    if key is not None:
        family = f"note-{fingerprint('note', key, length=16)}"
    return f"{family or f'note-{os.urandom(8).hex()}'}-{os.urandom(4).hex()}"


def family_of(note_id: str) -> str:
    return note_id.rpartition("-")[0]


def is_note_id(source_id: str) -> bool:
    return bool(_NOTE_ID.fullmatch(source_id))


def new_thread_id() -> str:
    return f"thread-{os.urandom(12).hex()}"


def is_thread_id(conversation: str) -> bool:
    return bool(_THREAD_ID.fullmatch(conversation))


def quoted_in(text: str) -> set[str]:
    """Return the ids of entries, notes and details that stand in the text as JSON strings."""
    return {source_of(quoted[1]) for quoted in _QUOTED_ID.finditer(text)}
