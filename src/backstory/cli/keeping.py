"""The commands that keep a note or a conversation, and those that erase. Each of those says what will go, and asks."""

from datetime import datetime, timedelta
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
    Yes,
    duration,
    finish_indexing,
    head_of,
    instant,
    open_memory,
)
from backstory.cli.terminal import confirm, counted, local, one_line, say, say_json, tell
from backstory.errors import InvalidInput

if TYPE_CHECKING:
    from backstory import Erased, Hit


def remember(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="The fact to keep.")],
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="NAME", help="May be repeated.")] = None,
    key: Annotated[str | None, typer.Option(metavar="NAME", help="Supersede the older note with this key.")] = None,
    pinned: Annotated[bool, typer.Option("--pin", "--pinned", help="Put it in every prompt.")] = False,
    expires: Annotated[datetime | None, typer.Option(parser=instant, metavar="DATE", help="When it ends.")] = None,
    replaces: Annotated[str | None, typer.Option(metavar="ID", help="The fact or note that this corrects.")] = None,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    language: Language = "en",
    embedder: Embedder = "default",
) -> None:
    """Keep a note, and print its id."""
    with open_memory(store, namespace, language=language, embedder=embedder) as memory:
        owner, joined = memory.user(user), " ".join(text)
        say(
            owner.remember(
                joined, tags=tag or None, key=key, pinned=pinned or None, expires=expires, replaces=replaces
            ).id
        )
        finish_indexing(memory)


def adopt(
    conversation: Annotated[str, typer.Argument(metavar="CONVERSATION", help="An anonymous conversation's id.")],
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Make an anonymous conversation the user's."""
    with open_memory(store, namespace, recall=False) as memory:
        if not memory.user(user).adopt(conversation).entries(limit=1):
            raise InvalidInput(f"There is no conversation {conversation!r} to adopt.")
    say("Adopted.")


def pin(
    id: Annotated[str, typer.Argument(metavar="ID", help="The id of a message, note or fact.")],
    undo: Annotated[bool, typer.Option("--undo", help="Unpin it.")] = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    embedder: Embedder = "default",
) -> None:
    """Put a message, note or fact in every prompt."""
    with open_memory(store, namespace, embedder=embedder) as memory:
        owner = memory.user(user)
        (owner.unpin if undo else owner.pin)(id)
    tell("Unpinned." if undo else "Pinned.")


def mentions(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="A word or phrase.")],
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """List every stored place that holds a text."""
    with open_memory(store, namespace, recall=False) as memory:
        hits = memory.user(user).mentions(" ".join(text))
    if as_json:
        say_json(hits)
    elif hits:
        say("\n".join(map(_mention, hits)))
    else:
        tell("Nothing mentions that.")


def forget(
    named: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Of messages, notes or facts.")] = None,
    subject: Annotated[
        str | None, typer.Option("--mentions", metavar="TEXT", help="Erase every place that holds this text.")
    ] = None,
    yes: Yes = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Erase messages or notes, or every mention of a subject."""
    from backstory.engine import binding_of
    from backstory.ledger import ids, sources
    from backstory.ledger.rows import moment

    if bool(named := named or []) == (subject is not None):
        raise typer.BadParameter("Give either ids or --mentions TEXT.")
    # Only a fact's id needs the profile, which says where else the fact was said.
    with open_memory(store, namespace, recall=any(ids.source_of(id) != id for id in named)) as memory:
        owner, shelf = memory.user(user), binding_of(memory).scope.namespace.shelf(user)
        if subject is None:
            found = filter(None, (sources.look_up(shelf, ids.source_of(ids.untagged(id)[0])) for id in named))
            shown, what = [f"{local(moment(each.at))}  {one_line(each.text, 200)}" for each in found], ", ".join(named)
        elif hits := owner.mentions(subject):
            named, shown, what = [hit.id for hit in hits], list(map(_mention, hits)), counted(len(hits), "place")
        else:
            return tell("Nothing mentions that.")
        confirm("\n".join([*shown, f"Erase {what} for good?"]), yes)
        if not (erased := owner.forget(*named)):
            raise InvalidInput(f"The user {user!r} has no message or note with the id {what!r}.")
    return _report(erased)


def _mention(hit: "Hit") -> str:
    where = hit.why + (f" in {one_line(hit.conversation, 60)!r}" if hit.conversation else "")
    return f"{local(hit.at)}  {where}  {hit.id}\n  {one_line(hit.text, 240)}"


def erase(
    conversation: Annotated[str | None, typer.Argument(metavar="[CONVERSATION]", help="Its id.")] = None,
    speaker: Annotated[str | None, typer.Option(metavar="NAME", help="Erase all that this speaker said.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase all that the user has.")] = False,
    yes: Yes = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Erase a conversation, a speaker or a whole user."""
    if (conversation is not None) + (speaker is not None) + everything != 1:
        raise typer.BadParameter("Give exactly one of a conversation's id, --speaker NAME and --all.")
    with open_memory(store, namespace, recall=False) as memory:
        owner = memory.user(user)
        if conversation is not None:
            chat = owner.conversation(conversation)
            if not (head := head_of(owner, conversation)).id:
                raise InvalidInput(f"The user {user!r} has no conversation {conversation!r}.")
            confirm(f"Erase the conversation {one_line(head.title or conversation, 80)!r} for good?", yes)
            _report(chat.erase())
        else:
            what = "every conversation and note" if everything else f"all that {speaker!r} said in the conversations"
            confirm(f"Erase {what} of the user {user!r} for good?", yes)
            _report(owner.erase(speaker=speaker))


def sweep(
    idle: Annotated[
        timedelta | None,
        typer.Option(parser=duration, metavar="TIME", help="Also erase conversations idle this long, such as 90d."),
    ] = None,
    yes: Yes = False,
    store: Store = None,
    namespace: Namespace = None,
) -> None:
    """Erase expired notes and idle conversations, for every user."""
    with open_memory(store, namespace, recall=False) as memory:
        old = (
            "" if idle is None else f", and conversations with no message since {datetime.now() - idle:%Y-%m-%d %H:%M},"
        )
        confirm(f"Erase expired notes{old} for all {counted(len(memory.users()), 'user')}?", yes)
        _report(memory.sweep(idle))


def _report(erased: "Erased") -> None:
    counts = {"conversation": erased.conversations, "message": erased.entries, "digest": erased.digests}
    parts = [
        counted(number, noun)
        for noun, number in (counts | {"note": erased.notes, "detail": erased.details}).items()
        if number
    ]
    say(f"Erased {', '.join(parts)}." if parts else "There was nothing to erase.")
