"""A stretch of a conversation, in one shape for all formats, with its cuts and its last turn's budget."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from backstory.formats import FORMATS
from backstory.formats.base import THINKING
from backstory.formats.reading import Content, Role
from backstory.ledger import ids, pins
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import NOT_SAID, Held, Record, moment
from backstory.records import Digest, Json
from backstory.server.inspecting.lists import name_of
from backstory.turn.prompt.budget import Budget

_SHOWN = {"image": 200_000}  # characters of a part in a page; a larger image waits to be asked for
_USUALLY_SHOWN = 6000
_LAST_RECORDS = 16


class Part(Struct):
    """`left` counts the characters that a page leaves out. An image's text is its URL."""

    kind: Literal["text", "image", "file", "thinking", "call", "result", "provider"]
    text: str
    label: str = ""
    left: int = 0


class EntryView(Struct):
    """`recalled` counts what was attached to it, or to the user's message before."""

    id: str
    seq: int
    role: Role
    parts: list[Part]
    at: datetime
    speaker: str | None
    interrupted: bool
    aside: bool
    side: bool
    left_out: bool  # the application resends it with omissions, or not at all
    muted: bool  # it answers a forgotten message, or its chat was not to be remembered
    pinned: bool
    recalled: int


class Whole(Struct):
    parts: list[Part]
    message: Json


class Spending(Struct):
    """How a prompt spent its window, in estimated tokens."""

    limit: int
    model: str
    instructions: int
    summary: int
    messages: int
    recall: int
    reply: int

    @classmethod
    def of(cls, held: Held) -> "Spending":
        sizes = (round(size * held.scale) for size in (held.fixed, held.summary, held.messages, held.ridden))
        fixed, summary, messages, ridden = sizes
        reply = Budget(held.limit, held.reply_cap, held.fixed, held.scale).reply
        return cls(held.limit, held.model, fixed, summary, messages, ridden, reply)


class Transcript(Struct):
    name: str
    lines: list[EntryView]
    earlier: bool  # there is more before these
    later: bool
    next_seq: int | None  # of the first entry after them
    digest: Digest | None
    trimmed_through: int
    spending: Spending | None  # of the last turn, if Backstory made its prompt


def transcript(log: Log, limit: int, before: int | None, after: int | None) -> Transcript:
    """Return the first entries after a seq, or else the last ones before one."""
    view, digest = digests.newest(log)
    last = view.head.last

    def kept(start: int, through: int, most: int, reverse: bool = False) -> list[Record]:
        found = log.records(start, min(through, last), reverse=reverse, first=most)
        return list(islice((record for record in found if not record.erased), most))

    through = last if before is None else max(before - 1, 0)
    records = kept(0, through, limit, reverse=True)[::-1] if after is None else kept(after, last, limit)
    earlier = kept(0, records[0].seq - 1 if records else min(after or 0, last), 1, reverse=True)
    later = kept(records[-1].seq if records else through if after is None else last, last, 1)
    quoted = {record.seq: _recalled(record) for record in records}
    for seq in {record.user_seq for record in records} - quoted.keys():
        quoted[seq] = _recalled(asked) if (asked := log.record(seq)) else 0
    pinned = {passage.id for passage in pins.passages(log.shelf)}
    lines = [line_of(log, r, quoted[r.user_seq], ids.entry_id(log.key, r.seq) in pinned) for r in records]
    held = next((r.held for r in kept(0, last, _LAST_RECORDS, reverse=True) if r.reply and r.on_branch), None)
    ends = bool(earlier), bool(later), later[0].seq if later else None
    spending = Spending.of(held) if held else None
    return Transcript(name_of(log, view.head.title), lines, *ends, digest, view.head.trim, spending)


def whole(log: Log, seq: int) -> Whole | None:
    log.view()  # refuses another caller's conversation
    record = log.record(seq)
    return Whole(list(_parts(record)), record.message) if record and not record.erased else None


def line_of(log: Log, record: Record, recalled: int = 0, pinned: bool = False) -> EntryView:
    return EntryView(
        record.entry(log.key).id,
        record.seq,
        record.read().role,
        list(map(_shortened, _parts(record))),
        moment(record.at),
        record.speaker,
        record.interrupted,
        record.aside,
        record.side,
        bool(record.resent and record.resent.omits),
        record.muted,
        pinned,
        recalled,
    )


def _parts(record: Record) -> Iterator[Part]:
    reading = record.read()
    for label, text in FORMATS[record.format].unsaid(record.message):
        yield Part("thinking" if label == THINKING else "provider", text, label)
    for result in reading.results:
        yield Part("result", result.content.text, result.id)
        yield from _media(result.content)
    if reading.content.text:
        yield Part("text", reading.content.text)
    yield from _media(reading.content)
    yield from (Part("call", call.arguments, f"{call.name} {call.id}") for call in reading.calls)


def _media(content: Content) -> list[Part]:
    return [*(Part("image", url) for url in content.images), *[Part("file", "")] * content.files]


def _shortened(part: Part) -> Part:
    most = _SHOWN.get(part.kind, _USUALLY_SHOWN)
    shown = part.text if len(part.text) <= most else "" if part.kind == "image" else part.text[:most]
    return replace(part, text=shown, left=len(part.text) - len(shown))


def _recalled(record: Record) -> int:
    return sum(quote.section not in NOT_SAID for quote in record.quotes)
