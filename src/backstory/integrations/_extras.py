"""Turns a missing framework into an error that says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This needs the {extra} extra: pip install 'backstory[{extra}]' ({error}).") from error
