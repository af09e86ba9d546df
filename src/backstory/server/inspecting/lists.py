"""The lists of a user's conversations, facts and notes, and of what a forgetting would take."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from backstory.engine import binding_of
from backstory.errors import AccessDenied
from backstory.ledger import ids, notes, pins, sources
from backstory.ledger.conversations.log import Log
from backstory.ledger.erasure import operations as erasure
from backstory.ledger.shelf import Shelf
from backstory.records import ConversationInfo, Erased, Fact, Note
from backstory.user import User

_PREVIEW_CHARACTERS = 120
_PAGE, _MOST_PLACES, _MOST_GOING = 500, 5, 50


class Preview(Struct):
    """A conversation's `name` is its title, or else its first words."""

    id: str
    name: str
    updated_at: datetime
    opening: str


class Place(Struct):
    conversation: str
    name: str
    seq: int


class FactView(Struct):
    fact: Fact
    places: list[Place]  # the newest few of its sources
    pinned: bool


class NoteView(Struct):
    note: Note
    state: Literal["current", "expired", "replaced"]


class Going(Struct):
    """What a forgetting would erase, and the whole text of the first messages and notes among that."""

    erased: Erased
    texts: list[str]


def shelf_of(user: User) -> Shelf:
    if (shelf := binding_of(user).scope.shelf) is None:
        raise AccessDenied("The anonymous caller has nothing outside a conversation. Name a user.")
    return shelf


def name_of(log: Log, title: str | None) -> str:
    return title or _opening(log) or log.id


def name_by_id(user: User, conversation: str) -> str:
    log = binding_of(user.conversation(conversation)).scope.log
    return name_of(log, log.view().head.title)


def previews(user: User, start: Any, limit: int, contains: str) -> list[Preview]:
    wanted = contains.casefold()
    found = (_preview(user, info) for info in _listed(user, start, _PAGE if wanted else limit))
    return list(
        islice((p for p in found if any(wanted in text.casefold() for text in (p.id, p.name, p.opening))), limit)
    )


def profile(user: User) -> list[FactView]:
    shelf, facts = shelf_of(user), user.profile()
    said_in = {fact.id: [ids.untagged(each)[0] for each in fact.sources[:_MOST_PLACES]] for fact in facts}
    found = sources.as_stored(shelf, {source_id for each in said_in.values() for source_id in each})
    names = {each: name_by_id(user, each) for each in {source.conversation or "" for source in found.values()}}
    pinned = {ids.fact_id(each.id, each.start) for each in pins.passages(shelf)}
    pinned |= {note.id for note in user.notes() if note.pinned}

    def places(fact: Fact) -> list[Place]:
        stored = filter(None, map(found.get, said_in[fact.id]))
        return [Place(each.conversation or "", names[each.conversation or ""], each.seq or 0) for each in stored]

    return [FactView(fact, places(fact), ids.untagged(fact.id)[0] in pinned) for fact in facts]


def all_notes(user: User) -> list[NoteView]:
    now, stored = time.time(), sorted(notes.stored(shelf_of(user)), key=lambda row: -row.at)
    return [
        NoteView(r.note(), "replaced" if r.superseded else "expired" if r.expired(now) else "current") for r in stored
    ]


def going(user: User, named: Sequence[str]) -> Going:
    shelf, said = shelf_of(user), {fact.id: fact.sources for fact in user.profile()} if "." in "".join(named) else {}
    of_entries = ([id] if ids.parse_detail_id(id) else said.get(id) or [ids.source_of(id)] for id in named)
    erased, gone = erasure.preview(shelf, [id for each in of_entries for id in each])
    stored = sources.as_stored(shelf, sorted(each for each in gone if not ids.parse_detail_id(each))[:_MOST_GOING])
    return Going(erased, [source.text for source in sorted(stored.values(), key=lambda source: source.at)])


def _listed(user: User, start: Any, size: int) -> Iterator[ConversationInfo]:
    while True:
        yield from (page := user.conversations(limit=size, before=start))
        if len(page) < size:
            return
        start = page[-1]


def _preview(user: User, info: ConversationInfo) -> Preview:
    opening = _opening(binding_of(user.conversation(info.id)).scope.log)
    return Preview(info.id, info.title or opening or info.id, info.updated_at, opening if info.title else "")


def _opening(log: Log) -> str:
    readings = [record.read() for record in islice(log.records(first=4), 4) if record.live]
    asked = [reading for reading in readings if reading.role == "user"] or readings
    return " ".join(asked[0].described()[:_PREVIEW_CHARACTERS].split()) if asked else ""
