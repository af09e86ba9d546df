"""What the readers of all formats yield, and what they share in making it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from backstory import limits
from backstory.errors import InvalidInput
from backstory.formats import FORMATS
from backstory.formats.reading import fingerprint
from backstory.ledger.conversations.append import draft
from backstory.ledger.rows import Habits, Line, NoteRow
from backstory.records import Digest, FormatName, Json
from backstory.surrogates import whole
from backstory.transfer.lines import Bookmark, Dismissed, Learned, Pinned, Replay, Source, Thread

T = TypeVar("T")
When = float | str | None  # a date, or seconds or milliseconds since 1970

# Starts the batch of each entry from another product. The batches of appends are shorter.
_FOREIGN = "0" * 4
_BATCH_LENGTH = 16
_LATEST_SECOND = 10**11  # the year 5138, or in milliseconds 1973


@dataclass(kw_only=True, slots=True)
class Transcript:
    """A whole conversation, numbered as in its file. An entry's `batch` is what tells it again in a later import."""

    id: str | None
    lines: list[Line]
    updated: float
    title: str | None = None
    metadata: Json = field(default_factory=dict)
    skipped: int = 0  # parts of it that are not kept
    unrecalled: bool = False
    native: bool = False  # only Backstory's own export has the rest
    last: int = 0
    trim: int = 0
    digests: Sequence[Digest] = ()
    erased: Sequence[str] = ()
    titled_through: int = 0
    habits: Habits | None = None
    recalled: dict[int, list[Source]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        limits.optional_text(self.id, "conversation id")
        limits.optional_text(self.title, "title", limits.TITLE_CHARACTERS)
        self.metadata = limits.checked_json(self.metadata, "metadata", limits.METADATA_BYTES)


class Broken(NamedTuple):
    """Stands for a record that could not be read."""

    reason: str


class ReadNote(NamedTuple):
    row: NoteRow
    corrects: list[Source]


Item = Transcript | ReadNote | Thread | Replay | Dismissed | Pinned | Learned | Bookmark | Broken


class Located(NamedTuple):
    location: str
    item: Item


def add_line(
    branch: list[Line], id: str | None, message: Any, at: float, format: FormatName = "chat", interrupted: bool = False
) -> None:
    """Put another product's message at the end of a branch. One with no `id` is known by all that was said so far."""
    record, reading = draft(FORMATS[format], message, at, None)
    before = branch[-1].record.batch if branch else ""
    origin = [id] if id else [before, record.mark, *reading.content.images, *(c.arguments for c in reading.calls)]
    reply = reading.role == "assistant"
    same_reply = reply and branch and branch[-1].record.reply and not FORMATS[format].one_message_per_reply
    batch = before if same_reply else _FOREIGN + fingerprint(*origin, length=_BATCH_LENGTH)
    seq = len(branch) + 1
    branch.append(
        Line(replace(record, seq=seq, parent=seq - 1, batch=batch, reply=reply, interrupted=interrupted), reading)
    )


def is_foreign(batch: str) -> bool:
    return len(batch) > _BATCH_LENGTH and batch.startswith(_FOREIGN)


def shaped(record: Any, kind: type[T]) -> T:
    """Check a record against a type. Numbers, strings and times may stand for one another where that is plain."""
    try:
        return msgspec.convert(record, kind, strict=False)
    except ValueError as error:
        raise InvalidInput(f"{error}.") from None


def seconds(given: When | datetime, otherwise: float) -> float:
    """Return seconds since 1970. Exports give times in UTC, whether or not they say so."""
    if isinstance(given, str) and given.replace(".", "", 1).isdecimal():
        given = float(given)
    try:
        scaled = given / 1000 if isinstance(given, int | float) and given > _LATEST_SECOND else given
        time = None if given is None else shaped(scaled, datetime)
    except (InvalidInput, OverflowError):
        raise InvalidInput(
            f"The time {str(given)[:40]!r} is neither an RFC 3339 date nor a count since 1970."
        ) from None
    found = limits.optional_time(time and time.replace(tzinfo=time.tzinfo or UTC), "time")
    return otherwise if found is None else found


def title_of(text: str | None) -> str | None:
    return whole(text or "").strip()[: limits.TITLE_CHARACTERS] or None


def path_to(leaf: str | None, parents: dict[str, str | None]) -> list[str]:
    """Return the nodes of a tree from its root to the leaf."""
    path = []
    while leaf is not None and leaf in parents:
        path.append(leaf)
        leaf = parents[leaf]
        if len(path) > len(parents):
            raise InvalidInput("Its messages' parents form a loop.")
    # A root may name a parent that is not there, but then it is the same one for every root.
    if leaf is not None and path and leaf != next(parent for parent in parents.values() if parent not in parents):
        raise InvalidInput(f"The message before {path[-1][:40]!r} is missing.")
    return path[::-1]
