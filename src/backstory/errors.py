"""The errors that Backstory raises."""

from typing import Any


class BackstoryError(Exception):
    """The base of every error here.

    `reply` holds the model's answer when the error came after the model had given it.
    """

    reply: Any = None


class AccessDenied(BackstoryError):
    """The conversation belongs to another caller, or the anonymous caller asked for something that needs a user."""


class Conflict(BackstoryError):
    """The conversation changed in a way that the write cannot be applied over."""


class StoreError(BackstoryError):
    """The store could not be opened, read or written."""


class InvalidInput(BackstoryError, ValueError):
    """An argument was refused, and nothing was written."""
