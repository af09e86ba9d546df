"""What recall searches, what it is asked, and what it finds."""

from collections.abc import Set
from typing import Literal

from msgspec import Struct


class Source(Struct, frozen=True):
    """A message or note as the index sees it. Times are seconds since the epoch."""

    id: str
    text: str
    role: Literal["user", "assistant", "tool", "note"]
    at: float
    speaker: str | None = None
    conversation: str | None = None
    seq: int | None = None
    tags: tuple[str, ...] = ()
    pinned: bool = False
    expires: float | None = None


class Query(Struct, frozen=True, kw_only=True):
    """A search. `since` and `until` are inclusive, and a source must have every one of `tags`."""

    text: str
    now: float
    previous: str = ""  # the turn before, which a follow-up leans on
    since: float | None = None
    until: float | None = None
    tags: tuple[str, ...] = ()
    exclude: Set[str] = frozenset()  # ids that are in the prompt already
    speaker: str | None = None  # who is asking, in a group


class Match(Struct, frozen=True):
    """The passage `source.text[start:end]`, how likely it is to be wanted, and why."""

    source: Source
    start: int
    end: int
    score: float
    why: str
