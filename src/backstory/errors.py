"""The errors that Backstory raises."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backstory.records import Imported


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


class Damaged(StoreError):
    """A stored row is missing or cannot be read. Trying again will not help."""


class InvalidInput(BackstoryError, ValueError):
    """An argument was refused, and nothing was written."""


class PartlyImported(InvalidInput):
    """Some records of a file were refused. `problems` names each by its position, and `imported` counts the rest."""

    def __init__(self, imported: "Imported", problems: list[str]) -> None:
        super().__init__(imported, problems)
        self.imported, self.problems = imported, problems

    def __str__(self) -> str:
        more = [f"... and {len(self.problems) - 10:,} more."] * (len(self.problems) > 10)
        return "\n  ".join(["These records could not be imported:", *self.problems[:10], *more])
