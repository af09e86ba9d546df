"""The values that rows hold. A field may be added with a default; any other change needs a migration."""

from collections.abc import Container
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from backstory.formats import FORMATS
from backstory.formats.base import Reply
from backstory.formats.reading import MARK_LENGTH, Reading
from backstory.ledger import ids
from backstory.records import Entry, FactKind, FormatName, Json, Note

TRAIL_MESSAGES = 16

Stretches = tuple[tuple[int, int], ...]  # each has its first seq and its last


# Where a quote stands in a rider. A title is that of its entry's conversation,
# and a summary or recap ends at its entry.
Section = Literal["recalled", "fact", "learned", "earlier", "request", "recent", "title", "summary", "recap"]
NOT_SAID = ("title", "summary", "recap")


class Passage(Struct, frozen=True, array_like=True, gc=False):
    """A stretch of the text of an entry or note."""

    id: str
    start: int
    end: int

    def overlap(self, start: int, end: int) -> int:
        return max(min(self.end, end) - max(self.start, start), 0)


class Quote(Struct, frozen=True, array_like=True):
    """A reference to a passage in a prompt. `shelf` is empty for the user's own."""

    id: str
    start: int
    end: int
    score: float
    shelf: str = ""
    section: Section = "recalled"


class Stamp(Struct, frozen=True, omit_defaults=True):
    """All that a rider's text depends on besides its quotes."""

    zone: str = "UTC"  # empty for the machine's own
    today: str = ""  # the date that its briefing gives, if it gives one
    opens: bool = False  # it has a whole briefing, and not only what changed since one
    apart: bool = False  # it goes in a message of its own
    paused_on: str = ""  # the date of the message before, if that was long ago
    paused_hours: int = 0


class RiderRow(Struct, frozen=True):
    quotes: tuple[Quote, ...]
    stamp: Stamp | None = None

    def without(self, source_ids: Container[str]) -> "RiderRow":
        return RiderRow(tuple(quote for quote in self.quotes if quote.id not in source_ids), self.stamp)


class Resent(Struct, frozen=True, omit_defaults=True):
    """What the application last sent in an entry's place. With no messages, it left the entry out."""

    format: FormatName
    messages: tuple[Json, ...] = ()
    marks: tuple[str, ...] = ()
    omits: bool = False  # the entry says something that these do not


class Held(Struct, frozen=True, array_like=True):
    """What the prompt of a reply held. The sizes are estimated tokens."""

    model: str
    start: int  # the entries after this seq
    digest: int  # the summary that ends at this seq, if that is not 0
    quotes: int
    limit: int  # in the provider's tokens, as is the reply's cap
    reply_cap: int | None
    scale: float
    fixed: int
    summary: int
    ridden: int
    messages: int


class Record(Struct, frozen=True, omit_defaults=True):
    """An entry as stored. An erased one keeps only its links in the tree."""

    message: Json
    format: FormatName
    at: float
    seq: int = 0
    parent: int = 0  # the entry that it continues
    user_seq: int = field(default=0, name="question")  # the newest user's message on its branch, which may be itself
    batch: str = ""  # the id of the append
    tag: str = ""  # ends its id, as callers get that; format 1 has none
    mark: str = ""
    follows: str = ""  # the mark before it on its branch
    speaker: str | None = None
    reply: bool = False  # a model wrote it, in a turn that Backstory saw
    by: str = ""  # a hash of the endpoint that gave that reply
    held: Held | None = None  # on the last entry of a reply whose prompt Backstory made
    interrupted: bool = False
    aside: bool = False
    side: bool = False  # on a side branch: in the transcript and in recall, but not in the live branch's prompts
    erased: bool = False
    muted: bool = False  # only its own conversation shows it: it answers an erased message, or was imported so
    resent: Resent | None = None
    quotes: tuple[Quote, ...] = ()
    stamp: Stamp | None = None
    prefix: str = ""  # a hash of the prompt that this reply's thinking is bound to
    thinking_after: int = 0  # that prompt had no thinking up to this seq

    @property
    def live(self) -> bool:
        return not (self.aside or self.erased)

    @property
    def on_branch(self) -> bool:
        """It is on the live branch, where it may be a tombstone."""
        return not (self.aside or self.side)

    def read(self) -> Reading:
        return FORMATS[self.format].read(self.message)

    @property
    def rider(self) -> RiderRow | None:
        return RiderRow(self.quotes, self.stamp) if self.quotes or self.stamp else None

    def lines(self) -> list["Line"]:
        """Return what stands for the entry in its own conversation's prompts and summaries."""
        if self.erased or not self.on_branch:
            return []
        if (resent := self.resent) is None:
            return [Line(self, self.read())]
        versions = (replace(self, message=each, format=resent.format, interrupted=False) for each in resent.messages)
        return [Line(version, version.read()) for version in versions]

    def entry(self, log_key: str) -> Entry:
        entry_id, at = ids.tagged(ids.entry_id(log_key, self.seq), self.tag), moment(self.at)
        return Entry(entry_id, self.seq, self.message, self.format, at, self.speaker, self.interrupted, self.side)

    def tombstone(self) -> "Record":
        links = self.seq, self.parent, self.user_seq, self.batch
        return Record({}, self.format, 0.0, *links, aside=self.aside, side=self.side, erased=True)


class Line(NamedTuple):
    """A record beside what its message says."""

    record: Record
    reading: Reading


class Exchange(Struct, frozen=True, omit_defaults=True):
    """The last round trip, for telling a retry of it."""

    parent: int
    request: str  # a hash of its new messages
    key: str = ""  # a hash of its idempotency key
    interrupted: bool = False

    def ended(self, reply: Reply) -> "Exchange":
        return Exchange(self.parent, self.request, self.key, reply.interrupted)


class Habits(Struct, frozen=True, omit_defaults=True):
    """How a conversation's client sent its newest message."""

    setup: str  # a hash of the request's model, instructions, tools and reply cap
    steady: bool  # the one before had the same
    resends: bool  # it carried an earlier exchange
    opening: str  # the mark that each of its requests has begun with, if there is one


class Usage(Struct, frozen=True, array_like=True):
    """A prompt's size as estimated and as the provider reported it, and the budget that it was fitted to."""

    model: str
    estimated: int
    reported: int
    limit: int = 0
    fixed: int = 0
    reply_cap: int | None = None
    most_scale: float = 4.0  # that the report before it bore out


class Lessons(Struct, frozen=True, omit_defaults=True):
    """What a conversation's turns have shown of one model at one endpoint."""

    model: str  # a hash of both
    accepted: int = 0  # the largest prompt that it took, as estimated
    reported: int = 0  # and the largest that it reported
    plainness: int = 0
    unmarked: bool = False  # it refuses what Backstory adds to a request
    limit: int = 0  # in its own tokens
    most: int = 0  # estimated tokens, where it named no limit
    until: float = 0  # when those two lapse


class Head(Struct, frozen=True, omit_defaults=True):
    id: str = ""  # empty until the first write, and again after erasure
    title: str | None = None
    titled_through: int = 0  # set if a learner wrote the title, from the entries up to this seq
    metadata: Json = {}
    updated: float = 0.0
    last: int = 0  # the highest seq ever given
    gaps: Stretches = ()  # the seqs up to there that have no row, after an erasure of the whole log or an import
    tip: int = 0  # where the live branch ends
    user_seq: int = field(default=0, name="question")
    erased_user_seq: int = 0  # while this is `user_seq`, what is added answers an erased message
    trail: str = ""  # the marks that end the live branch
    blurred: str = ""  # the first digits of its erased messages' marks
    digest: int = 0  # the widest digest's watermark
    trim: int = 0  # prompts start after this, even without a summary
    revision: int = 0  # counts edits and erasures
    amendments: int = 0  # counts the commits that wrote live entries again
    left_out: Stretches = ()  # the entries that are resent with omissions, and so are not recalled here
    habits: Habits | None = None
    exchange: Exchange | None = None
    usage: Usage | None = None
    lessons: Lessons | None = None
    wide_cut: tuple[int, int] | None = None  # `digest` and `trim` before a learned limit narrowed the prompt
    listed: str = ""  # sorts it among its owner's conversations

    @property
    def cut(self) -> int:
        """The seq after which prompts start."""
        return max(self.digest, self.trim)


class Spoken(Struct, frozen=True, array_like=True):
    """Where an assistant's message stands in its log."""

    trail: str  # the marks that end with this message
    end: int  # the last entry of the reply that it is part of
    reply: bool


class ThreadEnd(Struct, frozen=True, array_like=True):
    """The last entry of an exchange in a thread."""

    log_key: str
    seq: int


class NoteRow(Struct, frozen=True, omit_defaults=True):
    id: str
    text: str
    at: float
    tags: tuple[str, ...] = ()
    key: str | None = None
    pinned: bool = False
    expires: float | None = None
    superseded: bool = False
    corrects: tuple[Passage, ...] = ()  # the quoted fact that it stands in for

    def expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now

    def note(self) -> Note:
        expires = None if self.expires is None else moment(self.expires)
        return Note(self.id, self.text, moment(self.at), self.tags, self.key, self.pinned, expires)


class Pin(Struct, frozen=True, array_like=True):
    """A passage of an entry, or a learned fact, that is in every prompt."""

    passage: Passage
    at: float


class LearnedRow(Struct, frozen=True, omit_defaults=True):
    id: str
    text: str
    kind: FactKind
    basis: Passage  # where its quote is
    quote: str
    said: str  # the sentences that hold it
    at: float
    speaker: str | None = None
    replaces: tuple[Passage, ...] = ()
    expires: float | None = None
    tag: str = ""  # its source's


class Bookmark(Struct, frozen=True, omit_defaults=True):
    """How far a learner has read a log."""

    seq: int = 0
    failures: int = 0  # in a row, on what follows
    missed: int | None = None  # it gave up on some of what follows this seq


class Stretch(Struct, frozen=True, array_like=True):
    """The entries of a log with `after < seq <= through`, as they were at one revision."""

    log_key: str
    after: int
    through: int
    revision: int


class Packing(Struct, frozen=True):
    signature: str
    stretches: list[Stretch]


class Progress(Struct, frozen=True, omit_defaults=True):
    """How far a log has been read for facts."""

    seq: int = 0
    again: bool = False  # it was read before, so its sources may have facts stored
    pretending: dict[str, float] = {}  # hashes of the speakers who are in a role, with the time of their last message


class Erasure(Struct, frozen=True, omit_defaults=True):
    ids: frozenset[str] = frozenset()
    logs: frozenset[str] = field(default=frozenset(), name="chats")
    everything: bool = False
    speaker: str = ""  # a hash
    batch: str = ""  # tells this commit from another caller's erasure of the same things

    def empties(self, log_key: str) -> bool:
        return self.everything or log_key in self.logs

    def reaches(self, source_id: str) -> bool:
        return self.empties(ids.log_key_of(source_id)) or ids.source_of(source_id) in self.ids


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def trail_of(marks: str) -> str:
    return marks[-TRAIL_MESSAGES * MARK_LENGTH :]
