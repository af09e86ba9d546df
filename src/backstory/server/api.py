"""A user's conversations, notes, profile, search, recall, erasure and export. Each does what the library's does."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Query, Request
from fastapi.responses import FileResponse
from pydantic import AwareDatetime, BaseModel, Field

from backstory.errors import InvalidInput
from backstory.records import (
    CaughtUp,
    ConversationInfo,
    Entry,
    Erased,
    Fact,
    FormatName,
    History,
    Hit,
    Json,
    Note,
    Recall,
)
from backstory.server.endpoints import FAILURE, ByCaller, InConversation, InNamespace, OfUser, endpoint, router
from backstory.server.errors import HttpError

PAGE = 1000

Limit = Annotated[int, Query(ge=1, le=PAGE)]
Before = Annotated[int | None, Query(ge=0, description="Only entries before this seq.")]
Seq = Annotated[int, Query(ge=1, lt=10**10)]
Moment = AwareDatetime | None


async def _page_start(before: str | None = None, before_at: Moment = None) -> Any:
    return ConversationInfo(before, None, before_at, {}) if before and before_at else before or before_at


PageStart = Annotated[Any, Depends(_page_start)]


class Identity(msgspec.Struct):
    """What the caller may reach. `user` serves the requests that name none."""

    key: str | None
    namespace: list[str]
    user: str | None
    bound_to_user: bool


class _Body(BaseModel, extra="forbid"):
    pass


class NewEntries(_Body):
    messages: list[dict[str, Any]]
    format: FormatName = "chat"
    at: Moment = None
    speaker: str | None = None
    after: int | None = None
    expect: int | None = None


class Changes(_Body):
    title: str | None = None
    metadata: Json | None = None


class NewNote(_Body):
    text: str
    tags: list[str] | None = None
    key: str | None = None
    pinned: bool | None = None
    at: Moment = None
    expires: Moment = None
    replaces: str | None = None


class Search(_Body):
    query: str
    limit: int = Field(10, ge=1, le=PAGE)
    now: Moment = None
    since: Moment = None
    until: Moment = None
    tags: list[str] = []


class Subject(_Body):
    text: str


class Chosen(_Body):
    ids: list[str]


class Question(_Body):
    message: str
    now: Moment = None


@endpoint("GET", "/me")
def me(caller: ByCaller) -> Identity:
    key = caller.key
    return Identity(key.id if key else None, caller.namespace(), caller.user(None), bool(key and key.user))


@endpoint("GET", "/users")
def list_users(
    caller: ByCaller, memory: InNamespace, contains: str = "", after: str = "", limit: Limit = 100
) -> list[str]:
    """Ids in order. For the next page, pass the last one as `after`."""
    users = [caller.key.user] if caller.key and caller.key.user else memory.users()
    return list(islice((user for user in users if user > after and contains.casefold() in user.casefold()), limit))


@endpoint("DELETE", "/user")
def erase_user(request: Request, user: OfUser, speaker: str | None = None) -> Erased:
    """Erase all that the user has, or what one speaker said. `user` has no default here."""
    if "user" not in request.query_params:
        raise InvalidInput("Name the user to erase, with `user`.")
    return user.erase(speaker=speaker)


@endpoint("GET", "/conversations")
def list_conversations(user: OfUser, start: PageStart, limit: Limit = 50) -> list[ConversationInfo]:
    """Newest first. For the next page, pass the last one's id as `before` and its time as `before_at`."""
    return user.conversations(limit=limit, before=start)


@endpoint("POST", "/conversation/adopt")
def adopt_conversation(user: OfUser, chat: InConversation) -> None:
    """Take over an anonymous conversation, under the same id."""
    user.adopt(chat)


@endpoint("GET", "/conversation")
def load_conversation(chat: InConversation, limit: Limit = PAGE) -> History:
    """The newest summary and the entries after it."""
    return chat.load(limit)


@endpoint("PATCH", "/conversation")
def update_conversation(chat: InConversation, changes: Changes) -> None:
    chat.update(**dict(changes))


@endpoint("DELETE", "/conversation")
def erase_conversation(chat: InConversation) -> Erased:
    return chat.erase()


@endpoint("GET", "/entries")
def list_entries(chat: InConversation, limit: Limit = 100, before: Before = None) -> list[Entry]:
    """The newest entries, oldest first, summarised or not."""
    return chat.entries(limit=limit, before=before)


@endpoint("GET", "/versions")
def list_versions(chat: InConversation, seq: Seq) -> list[Entry]:
    """The entry with its other versions, oldest first."""
    return chat.versions(seq)


@endpoint("POST", "/entries")
def append_entries(chat: InConversation, new: NewEntries) -> list[Entry]:
    return chat.append(**dict(new))


@endpoint("GET", "/notes")
def list_notes(user: OfUser) -> list[Note]:
    return user.notes()


@endpoint("POST", "/notes")
def remember(user: OfUser, note: NewNote) -> Note:
    return user.remember(**dict(note))


@endpoint("GET", "/profile")
def profile(user: OfUser) -> list[Fact]:
    """All that is currently known of the user, most important first."""
    return user.profile()


@endpoint("DELETE", "/profile/{id}")
def dismiss(user: OfUser, id: str) -> None:
    """Take a fact out of the profile for good. Its message stays."""
    user.dismiss(id)


@endpoint("PUT", "/pins/{id}")
def pin(user: OfUser, id: str) -> None:
    """Put a note, a fact or an entry in every prompt."""
    user.pin(id)


@endpoint("DELETE", "/pins/{id}")
def unpin(user: OfUser, id: str) -> None:
    user.unpin(id)


@endpoint("GET", "/briefing")
def briefing(user: OfUser, now: Moment = None) -> Recall:
    """What would open a new conversation."""
    return user.briefing(now=now)


@endpoint("POST", "/search")
def search(user: OfUser, search: Search) -> list[Hit]:
    return user.search(**dict(search))


@endpoint("POST", "/recall")
def recall(user: OfUser, question: Question) -> Recall:
    """What a turn with this message would inject."""
    return user.recall(**dict(question))


@endpoint("POST", "/mentions")
def mentions(user: OfUser, subject: Subject) -> list[Hit]:
    """Every stored place that holds the text, oldest first. Nothing is changed."""
    return user.mentions(subject.text)


@endpoint("POST", "/forget")
def forget_several(user: OfUser, chosen: Chosen) -> Erased:
    """Erase what the ids name, in one commit."""
    return user.forget(*chosen.ids)


@endpoint("POST", "/learn")
def learn(user: OfUser) -> CaughtUp:
    """Catch up now, with the model of the user's last turn through this server. It needs `--learn`."""
    return user.learn()


@endpoint("DELETE", "/memories/{id}")
def forget(user: OfUser, id: str) -> Erased:
    """Erase one entry or note, or the entries that say a fact."""
    if erased := user.forget(id):
        return erased
    raise HttpError(404, "not_found", "This user has no entry or note with that id.")


def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="backstory-") as folder:
        yield Path(folder, "backstory.jsonl")


@router.get(
    "/export",
    response_class=FileResponse,
    responses={200: {"content": {"application/x-ndjson": {}}}, "default": FAILURE},
)
def export(user: OfUser, file: Annotated[Path, Depends(_scratch_file)]) -> FileResponse:
    """All that the user has, as the file that `backstory import` reads."""
    user.export(file)
    return FileResponse(file, media_type="application/x-ndjson", filename=file.name)
