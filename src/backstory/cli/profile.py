"""The commands that show what is known of a user, and take a fact out of it."""

from typing import Annotated

import typer

from backstory.cli.options import DEFAULT_USER, AsJson, Embedder, Namespace, Store, Timezone, User, open_memory
from backstory.cli.terminal import local, one_line, say, say_json, styled, tell


def profile(
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, metavar="N", help="Only the first.")] = None,
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    embedder: Embedder = "default",
) -> None:
    """Print the lasting facts about the user, most important first."""
    with open_memory(store, namespace, embedder=embedder) as memory:
        facts = memory.user(user).profile()[:limit]
    if as_json:
        say_json(facts)
    elif not facts:
        tell(f"Nothing is known of the user {user!r} yet.")
    for fact in () if as_json else facts:
        heading = "  ".join(one_line(part, 100) for part in (local(fact.at), fact.kind, fact.speaker) if part)
        print(styled(heading, bold=True), styled(f" {fact.id}", dim=True))
        say(f"  {one_line(fact.text)}")
        for earlier in fact.replaced:
            print(styled(f"  replaced [{local(earlier.at)}] {one_line(earlier.text)}", dim=True))


def briefing(
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    embedder: Embedder = "default",
    timezone: Timezone = None,
) -> None:
    """Print what would open a new conversation, as the model gets it."""
    with open_memory(store, namespace, embedder=embedder, timezone=timezone, recall_timeout=10) as memory:
        owner = memory.user(user)
        owner.profile()  # waits for all that is unread, which a briefing alone would not
        block = owner.briefing()
    if as_json:
        say_json(block)
    elif block.text:
        say(block.text)
    else:
        tell(f"There is nothing to brief about the user {user!r} yet.")


def dismiss(
    id: Annotated[str, typer.Argument(metavar="ID", help="A fact's id, as profile prints it.")],
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    embedder: Embedder = "default",
) -> None:
    """Take a fact out of the profile for good. Its message stays."""
    with open_memory(store, namespace, embedder=embedder) as memory:
        memory.user(user).dismiss(id)
    tell("Dismissed.")
