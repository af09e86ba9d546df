"""The commands that keep a note and forget one."""

from typing import Annotated

import typer

from backstory.cli.options import DEFAULT_USER, Namespace, Store, User, Yes, open_memory
from backstory.cli.terminal import say
from backstory.errors import InvalidInput


def remember(
    text: Annotated[str, typer.Argument(help="The fact to keep.")],
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Keep a note, and print its id."""
    with open_memory(store, namespace) as memory:
        say(memory.user(user).remember(text).id)


def forget(
    id: Annotated[str, typer.Argument(help="The id of a message or a note.")],
    yes: Yes = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
) -> None:
    """Erase one message or note."""
    if not yes:
        typer.confirm("Erase it for good?", abort=True)
    with open_memory(store, namespace) as memory:
        if not memory.user(user).forget(id):
            raise InvalidInput(f"{user!r} has no message or note with the id {id!r}.")
