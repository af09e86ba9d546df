"""The options that commands share. Declare them as `store: Store = None, user: User = DEFAULT_USER`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from backstory import Memory

DEFAULT_USER = "me"

Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="BACKSTORY_STORE",
        metavar="PATH|URL",
        help="A SQLite file, postgresql://... or redis://... Default: a file in your data folder.",
    ),
]
User = Annotated[str, typer.Option("--user", "-u", envvar="BACKSTORY_USER", metavar="ID", help="Whose memory.")]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", envvar="BACKSTORY_NAMESPACE", metavar="NAME", help="A tenant or an application."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def open_memory(store: str | None, namespace: str | None, **settings: Any) -> "Memory":
    """Return the Memory that the options name, for use in a `with` block."""
    from backstory import Memory

    memory = Memory(store, **settings)
    return memory if namespace is None else memory.namespace(namespace)
