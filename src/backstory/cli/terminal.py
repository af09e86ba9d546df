"""Writes to the terminal. Text from a store, a file or a model is shown, and never obeyed."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import typer

# Control characters but for tab and newline, line separators, what reorders text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out each character that a terminal would act on."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    """Print a result."""
    print(inert(text), flush=True)


def tell(text: str) -> None:
    """Print a remark that is no part of the result."""
    print(inert(text), file=sys.stderr, flush=True)


def styled(text: str, **style: Any) -> str:
    """Return inert text for `print`, in a style of `typer.style` if it goes to a terminal that wants colour."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return typer.style(inert(text), **style) if colour else inert(text)


def indented(text: str) -> str:
    """Keep stored lines from passing for lines of the command's own."""
    return "  " + text.replace("\n", "\n  ")


def one_line(text: str, most: int = 1000) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def say_json(value: Any) -> None:
    """Print ASCII only, in which nothing is a control character."""
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value), indent=2), flush=True)


def confirm(question: str, yes: bool) -> None:
    if not yes:
        typer.confirm(inert(question), abort=True, err=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], object]]:
    """Yield a function that takes the share done. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=1)
        yield lambda share: bar.update(task, completed=share)
