"""The commands that import and export."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backstory.cli.options import DEFAULT_USER, AsJson, Embedder, Language, Namespace, Store, User, Yes, open_memory
from backstory.cli.terminal import confirm, counted, local, one_line, progress_bar, say, say_json, tell
from backstory.errors import BackstoryError, PartlyImported

if TYPE_CHECKING:
    from backstory import Exported, Imported, Memory

_LATER = "Search works by keywords now. `backstory reindex` adds search by meaning."
_FIRST_FACTS = 6
_QUICK_VECTORS = 2000  # messages, which a script may be kept waiting for


def import_(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file, a zip or an unpacked export's folder.")],
    restore_erased: Annotated[bool, typer.Option("--restore-erased", help="Bring back what was erased here.")] = False,
    vectors: Annotated[
        bool | None,
        typer.Option(help="Then make the vectors for search by meaning. Default: at a terminal, or for a small file."),
    ] = None,
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    language: Language = "en",
    embedder: Embedder = "default",
) -> None:
    """Import chats from ChatGPT, Claude, Backstory and more.

    Also reads OpenAI-style messages as JSON Lines, and an OpenAI Agents SQLite file. Only what is new is added.
    """
    broken = None
    # Without recall, so that no index of all the messages is loaded in the background.
    with open_memory(store, namespace, recall=False) as memory, progress_bar("Importing") as progress:
        try:
            added = memory.user(user).import_(path, restore_erased=restore_erased, progress=progress)
        except PartlyImported as error:
            added, broken = error.imported, error
    if as_json:
        say_json(added)
    elif added.conversations or added.notes:
        say(f"Added {_amount(added)} for the user {user!r}.")
    elif not broken:
        say("There was nothing new.")
    if added.erased:
        tell(f"Left out {counted(added.erased, 'item')} erased here earlier. --restore-erased brings those back.")
    if added.skipped:
        tell(f"Left out {counted(added.skipped, 'piece')} of tool traffic, reasoning or instructions.")
    if added.unrecalled:
        tell(
            f"Kept {counted(added.unrecalled, 'conversation')} out of recall and the profile, as marked in the export."
        )
    if added.renamed:
        tell(f"Gave a new id to {counted(added.renamed, 'conversation')} whose id belongs to another user.")
    if broken:
        tell(f"Error: {broken}")
    if added.entries or added.notes:
        if vectors or (vectors is None and (sys.stderr.isatty() or added.entries <= _QUICK_VECTORS)):
            with open_memory(store, namespace, language=language, embedder=embedder) as memory:
                if _make_vectors(memory, user) and not as_json:
                    _show_profile(memory, user)
        else:
            tell(_LATER)
    raise typer.Exit(1 if broken else 0)


def export(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The JSON Lines file to write.")],
    salvage: Annotated[bool, typer.Option("--salvage", help="From a damaged store, write what is sound.")] = False,
    yes: Yes = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Write all that a user has to a file."""
    confirm(f"Replace {path}?", yes or not (path.is_file() and path.stat().st_size))
    with open_memory(store, namespace, recall=False) as memory:
        written = memory.user(user).export(path, salvage=salvage)
    say(f"Wrote {_amount(written)} of the user {user!r} to {path}.")
    if written.damaged:
        raise BackstoryError("\n  ".join(["This was left out:", *written.damaged]))


def _make_vectors(memory: "Memory", user: str) -> bool:
    """The import has succeeded, whatever happens here."""
    try:
        with progress_bar("Indexing by meaning (Ctrl-C is safe)") as progress:
            memory.reindex(user, progress=progress)
        return True
    except KeyboardInterrupt:
        tell(_LATER)
    except BackstoryError as error:
        tell(f"{error} Run `backstory reindex` later.")
    return False


def _show_profile(memory: "Memory", user: str) -> None:
    if facts := memory.user(user).profile():
        say("\nBackstory now knows, in your own words:")
        for fact in facts[:_FIRST_FACTS]:
            say(f"  {local(fact.at)[:10]}  {one_line(fact.text, 200)}")
        say(f"`backstory profile` has {counted(len(facts), 'fact')}, and `backstory chat` uses them.")


def _amount(counts: "Imported | Exported") -> str:
    notes = f" and {counted(counts.notes, 'note')}" * bool(counts.notes)
    return f"{counted(counts.entries, 'message')} in {counted(counts.conversations, 'conversation')}{notes}"
