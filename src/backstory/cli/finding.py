"""The commands that read: search, list and show."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from backstory.cli.options import (
    DEFAULT_USER,
    AsJson,
    Embedder,
    Language,
    Namespace,
    Store,
    User,
    head_of,
    instant,
    open_memory,
)
from backstory.cli.terminal import indented, inert, local, one_line, say, say_json, styled, tell
from backstory.errors import InvalidInput

if TYPE_CHECKING:
    import backstory

_WORD = re.compile(r"(\w+)")


def search(
    query: Annotated[list[str], typer.Argument(metavar="QUERY", help="Words or a question.")],
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", help="The most to print.")] = 10,
    since: Annotated[datetime | None, typer.Option(parser=instant, metavar="DATE", help="Nothing older.")] = None,
    until: Annotated[datetime | None, typer.Option(parser=instant, metavar="DATE", help="Nothing newer.")] = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="NAME", help="Only notes with this tag.")] = None,
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    language: Language = "en",
    embedder: Embedder = "default",
) -> None:
    """Search messages and notes, best first."""
    from backstory.engine import binding_of

    text = " ".join(query)
    with open_memory(store, namespace, language=language, embedder=embedder) as memory:
        owner = memory.user(user)
        hits = owner.search(text, limit=limit, since=since, until=until, tags=tag or ())
        if as_json:
            say_json(hits)
        elif not hits:
            _tell_empty(memory, user, "Nothing was found.")
        for hit in () if as_json else hits:
            where = "note" if hit.conversation is None else _name(owner, hit.conversation)
            heading = "  ".join(one_line(part, 100) for part in (local(hit.at), where, hit.speaker) if part)
            print(styled(heading, bold=True), styled(f" {hit.id}", dim=True))
            print("".join(_highlighted(indented(hit.text), text, language)), end="\n\n", flush=True)
        binding_of(memory).engine.close(patience=0.2)  # vectors that are missing can wait for `reindex`


def list_(
    what: Annotated[str, typer.Argument(metavar="[conversations|notes|users]", show_default=False)] = "conversations",
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", help="The most conversations to print.")] = 50,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Go on after this conversation.")] = None,
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """List conversations, newest first, or notes or users."""
    with open_memory(store, namespace, recall=False) as memory:
        owner = memory.user(user)
        found: list[backstory.ConversationInfo] | list[backstory.Note] | list[str]
        match what:
            case "conversations":
                found = owner.conversations(limit=limit, before=before)
                rows = (f"{local(c.updated_at)}  {c.id}  {one_line(c.title or _last(owner, c.id), 70)}" for c in found)
            case "notes":
                found = owner.notes()
                rows = (f"{local(note.at)}  {note.id}  {_labels(note)}{note.text}" for note in found)
            case "users":
                found = memory.users()
                rows = (name for name in found)
            case _:
                raise typer.BadParameter(f"There are conversations, notes and users to list, not {what!r}.")
        if as_json:
            say_json(found)
        elif not found:
            _tell_empty(memory, user, f"There are no {what}.")
        for row in () if as_json else rows:
            say(row.replace("\n", " "))


def show(
    conversation: Annotated[
        str, typer.Argument(metavar="CONVERSATION", help="Its id, or that of one of its messages.")
    ],
    limit: Annotated[int | None, typer.Option("--limit", "-n", metavar="N", help="Only the newest messages.")] = None,
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Print a conversation."""
    from backstory.engine import binding_of
    from backstory.formats import FORMATS
    from backstory.ledger.ids import parse_entry_id, untagged

    with open_memory(store, namespace, recall=False) as memory:
        owner = memory.user(user)
        head = head_of(owner, conversation)
        if not head.id and (of_entry := parse_entry_id(untagged(conversation)[0])):
            head = binding_of(memory).scope.namespace.log_at(user, of_entry[0]).view().head
        if not head.id:
            raise InvalidInput(f"The user {user!r} has no conversation {conversation!r}. See `backstory list`.")
        entries = owner.conversation(head.id).entries(limit=limit)
    if as_json:
        say_json(entries)
        return
    print(styled(one_line(f"{head.title} ({head.id})" if head.title else head.id), bold=True), end="\n\n")
    for entry in entries:
        reading = FORMATS[entry.format].read(entry.message)
        calls = [f"[calls {call.name}: {one_line(call.arguments, 200)}]" for call in reading.calls]
        if text := "\n".join(filter(None, [reading.described(), *calls, "[interrupted]" * entry.interrupted])):
            who = f"{reading.role} ({one_line(entry.speaker, 100)})" if entry.speaker else reading.role
            print(styled(f"{local(entry.at)}  {who}", bold=True), styled(f" {entry.id}", dim=True))
            say(indented(text) + "\n")


def _highlighted(text: str, query: str, language: str) -> Iterator[str]:
    """Yield the text in pieces, with the words that share a search term with the query in colour."""
    from backstory.recall.text.detection import language_of
    from backstory.recall.text.language import primary
    from backstory.recall.text.words import words_of

    words = words_of(language_of(text, primary(language)))
    wanted = words.ids(query)
    for piece in _WORD.split(text):
        yield styled(piece, fg="yellow", bold=True) if wanted & words.ids(piece) else inert(piece)


def _name(owner: "backstory.User", conversation: str) -> str:
    return head_of(owner, conversation).title or conversation


def _last(owner: "backstory.User", conversation: str) -> str:
    """Return the newest thing that the user said, to stand for a title."""
    from backstory.formats import FORMATS

    readings = [FORMATS[e.format].read(e.message) for e in owner.conversation(conversation).entries(limit=4)]
    return next((reading.described() for reading in reversed(readings) if reading.role == "user"), "")


def _labels(note: "backstory.Note") -> str:
    labels = ["pinned" * note.pinned, note.key and f"key {note.key}", *note.tags]
    return "".join(f"[{label}] " for label in labels if label)


def _tell_empty(memory: "backstory.Memory", user: str, message: str) -> None:
    others = memory.users()
    hint = f" The user {user!r} has nothing here: see `backstory list users`, and --user."
    tell(message + hint * bool(others and user not in others))
