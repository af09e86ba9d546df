"""Where each kind of row lives on a shelf. This layout, with `rows`, is the stored format.

    head/CHAT               Head: a conversation's state
    log/CHAT/SEQ            Record: an entry
    said/CHAT/MARK/SEQ      Spoken: finds an assistant message that a client resends
    digest/CHAT/SEQ         Digest
    lease/CHAT              when the process that is summarising must have finished
    erased/CHAT/MARKS       empty: this message, after that one, was erased
    erased/threads/MARKS    the same for all unnamed conversations, which fork
    copy/ID/ENTRY           empty: this entry is a tool's result that quotes an entry or note, by its id
    opened                  empty: written when a conversation begins, so that an erasure can tell
    thread/HASH             Thread: where an exchange of an unnamed conversation was stored
    replay/HASH             the quotes that were recalled into that exchange
    note/ID                 NoteRow
    pinned/ID               a copy of each live pinned note, so that a turn reads no others
    derived/ID/SIGNATURE    an entry's or note's vectors
    erasure/EPOCH           Erasure: tells caches, and turns in flight, what went

CHAT is a hash of the conversation's id. An entry's id is CHAT-SEQ.
"""

import os
import re

from backstory.stores.protocol import Span

CHAT_LENGTH = 24
OPENED = "opened"
THREADS = "threads"

_ENTRY_ID = re.compile(rf"([0-9a-f]{{{CHAT_LENGTH}}})-([1-9][0-9]{{0,9}})")
_THREAD_ID = re.compile(r"thread-[0-9a-f]{24}")
_NOTE_ID = re.compile(r"note-[0-9a-f]{16}-[0-9a-f]{8}")
_QUOTED_ID = re.compile(rf'"({_ENTRY_ID.pattern}|{_NOTE_ID.pattern})"')


def under(prefix: str, limit: int | None = None, reverse: bool = False) -> Span:
    return Span(prefix, prefix + "~", limit, reverse)


def only(key: str) -> Span:
    return Span(key, key + "!")


def between(
    kind: str, chat: str, after: int, through: int | None = None, limit: int | None = None, reverse: bool = False
) -> Span:
    """The rows of one kind with `after < seq <= through`."""
    stop = f"{kind}/{chat}/~" if through is None else numbered(kind, chat, through) + "!"
    return Span(numbered(kind, chat, after) + "!", stop, limit, reverse)


def numbered(kind: str, chat: str, seq: int) -> str:
    return f"{kind}/{chat}/{seq:010}"


def head(chat: str) -> str:
    return f"head/{chat}"


def derived(source_id: str, signature: str) -> str:
    return f"derived/{source_id}/{signature}"


def erasure(epoch: int) -> str:
    return f"erasure/{epoch:010}"


def erased(chat: str, follows: str, mark: str) -> str:
    return f"erased/{chat}/{follows}{mark}"


def entry_id(chat: str, seq: int) -> str:
    return f"{chat}-{seq}"


def parse_entry_id(source_id: str) -> tuple[str, int] | None:
    found = _ENTRY_ID.fullmatch(source_id)
    return (found[1], int(found[2])) if found else None


def ids_in(text: str) -> set[str]:
    """Return the ids of entries and notes that stand in the text as JSON strings."""
    return {found[1] for found in _QUOTED_ID.finditer(text)}


def is_note_id(source_id: str) -> bool:
    return bool(_NOTE_ID.fullmatch(source_id))


def new_thread_id() -> str:
    """Return an id for an unnamed conversation."""
    return f"thread-{os.urandom(12).hex()}"


def erased_places(chat: str, conversation: str) -> tuple[str, ...]:
    """Return where a conversation's erased messages are recorded. Unnamed ones fork, so they also share a place."""
    return (chat, THREADS) if _THREAD_ID.fullmatch(conversation) else (chat,)


def source(source_id: str) -> str:
    """The key of the entry or note with this id."""
    entry = parse_entry_id(source_id)
    return numbered("log", *entry) if entry else f"note/{source_id}"
