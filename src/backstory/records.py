"""The values that the public API returns."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
FormatName = Literal["chat", "responses", "anthropic", "gemini"]
FactKind = Literal[
    "health", "diet", "limit", "identity", "home", "household", "work", "tools", "style", "taste", "other"
]


class Entry(Struct, frozen=True):
    """One message of a conversation, in the provider's own JSON."""

    id: str
    seq: int
    message: Json
    format: FormatName
    at: datetime
    speaker: str | None = None
    interrupted: bool = False
    side: bool = False  # on a side branch, which the conversation's prompts leave out


class Digest(Struct, frozen=True):
    """A summary that stands in for every entry up to `covers_through`."""

    covers_through: int
    summary: str
    replaced_messages: int
    model: str


class History(Struct, frozen=True):
    """A conversation's newest digest and the entries after it, from one snapshot."""

    digest: Digest | None
    tail: list[Entry]
    watermark: int
    truncated: bool
    stamp: str = ""  # which conversation, and which revision of it, `compact` may be given this for


class ConversationInfo(Struct, frozen=True):
    """One line of a user's list of conversations."""

    id: str
    title: str | None
    updated_at: datetime
    metadata: Json


class Note(Struct, frozen=True):
    """A fact kept for a user outside any conversation."""

    id: str
    text: str
    at: datetime
    tags: tuple[str, ...] = ()
    key: str | None = None
    pinned: bool = False
    expires: datetime | None = None


class Hit(Struct, frozen=True):
    """A message or note that a search found. `conversation` and `seq` are None for a note."""

    id: str
    text: str
    score: float
    at: datetime
    speaker: str | None
    conversation: str | None
    seq: int | None
    why: str
    role: Literal["user", "assistant", "tool", "note"]


class Recall(Struct, frozen=True):
    """The block that a turn would inject, and exactly the hits in it."""

    text: str
    hits: list[Hit]
    status: Literal["found", "nothing", "skipped", "failed"]


class Fact(Struct, frozen=True):
    """A line of a user's profile. `sources` has the ids of the entries that say it, newest first."""

    id: str
    text: str
    kind: FactKind
    at: datetime
    speaker: str | None
    sources: list[str]
    origin: Literal["quoted", "learned", "note"]
    replaced: list["Fact"] = []  # its earlier versions, newest first


class Learned(Struct, frozen=True):
    """A fact as a learner gives it. It is dropped unless `quote` is in one of the user's messages that it read."""

    text: str
    quote: str
    kind: FactKind = "other"
    replaces: str | None = None  # the id of the fact that it makes untrue
    expires: datetime | None = None


class CaughtUp(Struct, frozen=True):
    """What `user.learn` did. The tokens are the provider's figures, or else estimates."""

    calls: int = 0
    messages: int = 0  # of the user's, that were read
    facts: int = 0
    dropped: int = 0  # facts that had no proof
    prompt_tokens: int = 0
    reply_tokens: int = 0
    unread: int = 0  # the user's messages that are left for another time
    error: str | None = None  # the last reason for that


class Erased(Struct, frozen=True):
    """What an erasure removed. It is false when that was nothing."""

    conversations: int = 0
    entries: int = 0
    digests: int = 0
    notes: int = 0
    details: int = 0  # titles, values of metadata and recaps that were named

    def __add__(self, other: "Erased") -> "Erased":
        return Erased(*(getattr(self, kind) + getattr(other, kind) for kind in self.__struct_fields__))

    def __bool__(self) -> bool:
        return self != Erased()


class Exported(Struct, frozen=True):
    """What an export holds."""

    conversations: int
    entries: int
    notes: int
    damaged: tuple[str, ...] = ()  # what a salvage had to leave out


class Imported(Struct, frozen=True):
    """What an import added."""

    conversations: int = 0  # new or changed
    entries: int = 0
    notes: int = 0
    erased: int = 0  # entries and notes that were left out, because they had been erased here
    renamed: int = 0  # new conversations that got another id, because theirs belongs to another caller
    skipped: int = 0  # tool traffic, reasoning and instructions, which another product's new or changed chats had
    unrecalled: int = 0  # of those chats, the ones that were marked as not to be remembered


class Fault(Struct, frozen=True):
    """A failure of a part that fails open. `error` names the exception's type, if there was one."""

    part: str
    error: str | None
    at: datetime


class Health(Struct, frozen=True):
    """The state of a store and of recall in it."""

    store: str
    users: int
    encoder: str | None
    encoder_ready: bool  # its files are on this machine, and it loads
    backlog: int  # entries and notes that have no vectors yet
    last_fault: Fault | None  # from any process that uses the store
