"""Reads the memories that Claude has saved as notes. A later version of one supersedes the earlier."""

import time
from collections.abc import Iterator

from msgspec import Struct

from backstory import limits
from backstory.formats.reading import fingerprint
from backstory.ledger import ids
from backstory.ledger.rows import NoteRow
from backstory.records import Json
from backstory.surrogates import whole
from backstory.transfer.items import ReadNote, When, seconds, shaped


class _File(Struct):
    path: str
    content: str | None = None
    updated_at: When = None


class _Memories(Struct):
    conversations_memory: str | None = None
    project_memories: dict[str, str | None] | None = None
    memory_files: list[_File] | None = None


def holds(record: Json) -> bool:
    return not record.keys().isdisjoint(_Memories.__struct_fields__)


def read(record: Json) -> Iterator[ReadNote]:
    memories, now = shaped(record, _Memories), time.time()
    projects = (_File(f"project {id}", text) for id, text in (memories.project_memories or {}).items())
    for each in (_File("memory", memories.conversations_memory), *projects, *(memories.memory_files or ())):
        text, at = whole(each.content or "").strip(), seconds(each.updated_at, now)
        for number, start in enumerate(range(0, len(text), limits.NOTE_CHARACTERS), 1):
            key = f"claude {whole(each.path)[-100:]}" + f" {number}" * (number > 1)
            part = text[start : start + limits.NOTE_CHARACTERS]
            # The same text has the same id in every import, so it is stored once, and stays out once it is erased.
            note_id = f"{ids.family_of(ids.new_note_id(key))}-{fingerprint(part, length=8)}"
            if part.strip():
                yield ReadNote(NoteRow(note_id, part, at, ("claude",), key), [])
