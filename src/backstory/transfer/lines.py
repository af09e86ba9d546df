"""The lines of Backstory's own export, which docs/import-export.md describes.

A field may be added with a default; any other change needs a new `VERSION`.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from backstory.ledger.rows import Habits, Section, Stamp
from backstory.records import Digest, FactKind, FormatName, Json

VERSION = 2

Seq = Annotated[int, Meta(ge=1, lt=10**10)]
Count = Annotated[int, Meta(ge=0, lt=10**10)]
Time = Annotated[datetime, Meta(tz=True)]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,64}\Z")]


class Source(Struct, kw_only=True, omit_defaults=True):
    """A passage: of an entry (`conversation` and `seq`), or of whatever has the `id`."""

    conversation: str | None = None
    seq: Count = 0
    id: Annotated[str, Meta(pattern=r"\A[0-9a-z-]{0,64}\Z")] = ""
    learned: Annotated[str, Meta(pattern=r"\A(l[0-9a-f]{8})?\Z")] = ""  # names one of that entry's learned facts
    owner: str = ""  # another user's shelf
    start: Count
    end: Count
    score: Annotated[float, Meta(ge=-1e9, le=1e9)]
    section: Section = "recalled"


class Resent(Struct, kw_only=True):
    """What the application last sent in an entry's place."""

    format: FormatName
    messages: list[Json]
    omits: bool


class Tagged(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class Header(Tagged, tag="backstory-export"):
    version: int


class Conversation(Tagged, kw_only=True, tag="conversation"):
    id: str
    title: str | None = None
    titled_through: Count = 0
    metadata: Json = {}
    updated_at: Time
    entries: Count  # how many `Entry` and `Erased` lines follow
    last_seq: Count = 0
    trim: Count = 0
    digests: list[Digest] = []
    erased: list[Hash] = []
    habits: Habits | None = None


class Entry(Tagged, kw_only=True, tag="entry"):
    seq: Seq
    parent: Count
    batch: Hash
    at: Time
    format: FormatName
    message: Json
    speaker: str | None = None
    reply: bool = False
    interrupted: bool = False
    aside: bool = False
    side: bool = False
    unrecalled: bool = False
    resent: Resent | None = None
    recalled: list[Source] = []
    stamp: Stamp | None = None
    thinking_prefix: str = ""
    thinking_after: Count = 0


class Erased(Tagged, kw_only=True, tag="erased"):
    seq: Seq
    parent: Count
    batch: Hash
    aside: bool = False
    side: bool = False
    by_user: bool = field(default=False, name="question")


class Note(Tagged, kw_only=True, tag="note"):
    id: str
    text: str
    at: Time
    tags: tuple[str, ...] = ()
    key: str | None = None
    pinned: bool = False
    expires: Time | None = None
    superseded: bool = False
    corrects: list[Source] = []


class Thread(Tagged, kw_only=True, tag="thread"):
    """Where an exchange of an unnamed conversation is, or where the conversation `fork` branched off."""

    hash: Hash | None = None
    fork: str | None = None
    conversation: str
    seq: Count


class Replay(Tagged, kw_only=True, tag="replay"):
    hash: Hash
    recalled: list[Source]
    stamp: Stamp | None = None


class Dismissed(Tagged, kw_only=True, tag="dismissed"):
    passages: list[Source]


class Pinned(Tagged, kw_only=True, tag="pinned"):
    passages: list[Source]


class Learned(Tagged, kw_only=True, tag="learned"):
    basis: Source
    text: str
    kind: FactKind
    replaces: list[Source] = []
    expires: Time | None = None


class Bookmark(Tagged, kw_only=True, tag="bookmark"):
    """How far a learner has read a conversation, and its recaps by the last seq that each covers."""

    conversation: str
    seq: Count
    recaps: list[tuple[Seq, str]] = []


class End(Tagged, tag="end"):
    pass


AnyLine = (
    Header | Conversation | Entry | Erased | Note | Thread | Replay | Dismissed | Pinned | Learned | Bookmark | End
)
