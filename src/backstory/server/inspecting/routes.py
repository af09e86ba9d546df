"""The endpoints that only the inspector needs."""

from typing import Annotated

from fastapi import Query

from backstory.engine import binding_of
from backstory.server.api import Before, Chosen, Limit, PageStart, Seq
from backstory.server.endpoints import ByCaller, InConversation, OfUser, endpoint
from backstory.server.errors import HttpError
from backstory.server.inspecting import lists, transcript, why

After = Annotated[int | None, Query(ge=0, lt=10**10, description="The first entries after this seq.")]

_NO_ENTRY = 404, "not_found", "This conversation has no entry with that seq."


@endpoint("GET", "/inspect/version")
def read_version(user: OfUser) -> int:
    """It changes whenever anything of the user's does."""
    return lists.shelf_of(user).read().version


@endpoint("GET", "/inspect/conversations")
def preview_conversations(user: OfUser, start: PageStart, limit: Limit = 50, contains: str = "") -> list[lists.Preview]:
    """The list of conversations, with each one's name and opening words."""
    return lists.previews(user, start, limit, contains)


@endpoint("POST", "/inspect/names")
def name_conversations(user: OfUser, chosen: Chosen) -> list[str]:
    """Each conversation's title, or else its first words."""
    return [lists.name_by_id(user, each) for each in chosen.ids]


@endpoint("GET", "/inspect/profile")
def read_profile(user: OfUser) -> list[lists.FactView]:
    return lists.profile(user)


@endpoint("GET", "/inspect/notes")
def read_notes(user: OfUser) -> list[lists.NoteView]:
    """Every note, newest first, also those that are expired or replaced."""
    return lists.all_notes(user)


@endpoint("POST", "/inspect/going")
def preview_forgetting(user: OfUser, chosen: Chosen) -> lists.Going:
    """What forgetting these ids would erase. Nothing is changed."""
    return lists.going(user, chosen.ids)


@endpoint("GET", "/inspect/transcript")
def read_transcript(
    chat: InConversation, limit: Limit = 100, before: Before = None, after: After = None
) -> transcript.Transcript:
    """Entries in one shape for all formats, also those set aside, with the watermarks and the budget."""
    return transcript.transcript(binding_of(chat).scope.log, limit, before, after)


@endpoint("GET", "/inspect/entry")
def read_entry(chat: InConversation, seq: Seq) -> transcript.Whole:
    """One entry at its full length, and as it is stored."""
    if whole := transcript.whole(binding_of(chat).scope.log, seq):
        return whole
    raise HttpError(*_NO_ENTRY)


@endpoint("GET", "/inspect/why")
def explain_entry(caller: ByCaller, chat: InConversation, seq: Seq) -> why.Explanation:
    """What the prompt of this reply held."""
    if explanation := why.explain(chat, seq, sees_others=not (caller.key and caller.key.user)):
        return explanation
    raise HttpError(*_NO_ENTRY)
