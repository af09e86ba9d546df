"""Tells the formats apart by their content, and yields what a file holds."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from backstory import limits
from backstory.errors import InvalidInput
from backstory.records import Json
from backstory.transfer import agents, chatgpt, claude, claude_memories, files, messages, native
from backstory.transfer.items import Broken, Item, Located, Transcript

_UNKNOWN = "It is no conversation of ChatGPT, Claude or Backstory, and has no OpenAI-style `messages`."
_ZIP_NAME = re.compile(r"\b(?:conversations|memories)-\d{1,6}\.zip")


def read(path: Path, progress: Callable[[float], object]) -> Iterator[Located]:
    if not (path.is_file() or path.is_dir()):
        raise InvalidInput(f"There is no file or folder at {path}.")
    if path.is_file() and files.is_sqlite(path):
        yield from (Located(f"{path.name}, {location}", item) for location, item in agents.read(path, progress))
        return
    with files.parts_of(path) as parts:
        done, total = 0, sum(part.size for part in parts)
        for part in parts:
            for location, item in _items(_records(part, done, total, progress), part.size):
                yield Located(f"{part.name}, {location}", item)
            done += part.size


def _records(part: files.Part, done: int, total: int, progress: Callable[[float], object]) -> Iterator[tuple[str, Any]]:
    for location, record, offset in files.records(part):
        yield location, record
        progress((done + offset) / max(total, done + offset, 1))


def _items(records: Iterator[tuple[str, Any]], size: int) -> Iterator[Located]:
    if (first := next(records, None)) is None:
        return
    record = first[1]
    if native.is_header(record):
        yield from native.read(record, records)
    elif isinstance(record, dict) and "role" in record:
        yield _one_conversation(chain([first], records), size)
    else:
        yield from (Located(place, item) for place, record in chain([first], records) for item in _held_by(record))


def _held_by(record: Any) -> list[Item]:
    if not isinstance(record, dict) or _reader_of(record):
        return [_conversation(record)]
    listed = record.get("conversations")
    items = list(map(_conversation, listed)) if isinstance(listed, list) else []
    try:
        items += claude_memories.read(record)
    except InvalidInput as error:
        items.append(Broken(str(error)))
    is_known = isinstance(listed, list) or claude_memories.holds(record)
    return items if is_known else [Broken(_what_to_download(record) or _UNKNOWN)]


def _what_to_download(record: Json) -> str | None:
    """Claude's export can be a manifest, with a link to each of several zips."""
    if "export_url" not in (text := str(record)) and not _ZIP_NAME.search(text):
        return None
    names = ", ".join(sorted(set(_ZIP_NAME.findall(text)))) or "the zips of conversations and of memories"
    return f"It is a manifest, with no chats. From its links, download {names} into one folder, and import the folder."


def _one_conversation(records: Iterator[tuple[str, Any]], size: int) -> Located:
    """Read a file whose records are single messages."""
    if size > limits.IMPORTED_BYTES:
        return Located("as one conversation", Broken(f"It is over the limit of {limits.IMPORTED_BYTES >> 20} MiB."))
    found = []
    for location, record in islice(records, limits.IMPORTED_MESSAGES + 1):
        if isinstance(record, files.Unreadable):
            return Located(location, Broken(record.reason))
        found.append(record)
    return Located("as one conversation", _conversation(found))


def _conversation(record: Any) -> Item:
    if isinstance(record, files.Unreadable):
        return Broken(record.reason)
    record = {"messages": record} if isinstance(record, list) else record
    reader = _reader_of(record) if isinstance(record, dict) else None
    try:
        return reader(record) if reader else Broken(_UNKNOWN)
    except InvalidInput as error:
        return Broken(str(error))


def _reader_of(record: Json) -> Callable[[Json], Transcript] | None:
    if "chat_messages" in record:
        return claude.read
    if "mapping" in record:
        return chatgpt.read
    if "messages" in record:
        return messages.read
    return chatgpt.read if "create_time" in record else None  # ChatGPT lists empty conversations without a mapping
