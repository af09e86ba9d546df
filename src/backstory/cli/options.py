"""The options that commands share. Declare them as `store: Store = None, user: User = DEFAULT_USER`."""

import re
import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from backstory.cli.terminal import tell

if TYPE_CHECKING:
    import backstory
    from backstory import Memory
    from backstory.ledger.rows import Head

DEFAULT_USER = "me"

_DOWNLOAD_SECONDS = 60
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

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
Language = Annotated[
    str,
    typer.Option(
        "--language", envvar="BACKSTORY_LANGUAGE", metavar="CODE", help="Assumed of text that is too short to tell."
    ),
]
Embedder = Annotated[
    str,
    typer.Option(
        "--embedder", envvar="BACKSTORY_EMBEDDER", metavar="MODEL|off", help="An ONNX model; off uses keywords."
    ),
]
Timezone = Annotated[
    str | None,
    typer.Option("--timezone", envvar="BACKSTORY_TIMEZONE", metavar="NAME", help="For dates. Default: this machine's."),
]
BriefingTokens = Annotated[int, typer.Option(metavar="N", help="The most that a briefing takes; 0 turns it off.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def open_memory(store: str | None, namespace: str | None, **settings: Any) -> "Memory":
    """Return the Memory that the options name, for use in a `with` block."""
    from backstory import Memory

    if settings.get("embedder") == "off":
        settings["embedder"] = None
    memory = Memory(store, **settings)
    return memory if namespace is None else memory.namespace(namespace)


def finish_indexing(memory: "Memory") -> None:
    """Let a first run's download of the encoder end, so that the next run finds by meaning what this one stored."""
    from backstory.engine import binding_of

    engine, deadline = binding_of(memory).engine, time.monotonic() + _DOWNLOAD_SECONDS
    if memory.flush(2) or not engine.awaits_encoder():
        return
    tell("Fetching the encoder for search by meaning, this once. Ctrl-C leaves that to the next run.")
    try:
        while not memory.flush(0.1) and engine.awaits_encoder():
            if time.monotonic() > deadline:
                raise TimeoutError
    except (KeyboardInterrupt, TimeoutError):
        engine.close(patience=0)


def head_of(owner: "backstory.User", conversation: str) -> "Head":
    """Return what the store knows of a conversation. Its id is empty if there is none."""
    from backstory.engine import binding_of

    return binding_of(owner.conversation(conversation)).scope.log.view().head


def duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,5})([mhdw])", text)):
        raise typer.BadParameter(f"{text!r} is no length of time. Write it as 30m, 12h, 90d or 4w.")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def instant(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no date. Write it as 2026-03-31 or 2026-03-31T14:00.") from None
