"""The events that `on_event` receives, and their delivery."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import ClassVar, Literal

from msgspec import Struct

from backstory.records import Digest, Entry, Fault, Hit

logger = logging.getLogger("backstory")

Part = Literal["recall", "briefing", "encoder", "indexing", "compaction", "learning", "saving"]


class Event(Struct, frozen=True):
    kind: ClassVar[str]
    user: str | None
    conversation: str | None


class Recalled(Event, frozen=True):
    """A block was attached to a prompt."""

    kind: ClassVar[str] = "recalled"
    text: str
    hits: list[Hit]


class Briefed(Event, frozen=True):
    """A briefing, or what changed since one, was attached to a prompt."""

    kind: ClassVar[str] = "briefed"
    text: str
    hits: list[Hit]


class Saved(Event, frozen=True):
    """Entries were committed."""

    kind: ClassVar[str] = "saved"
    entries: list[Entry]


class Compacted(Event, frozen=True):
    """A summary was committed."""

    kind: ClassVar[str] = "compacted"
    digest: Digest


class Trimmed(Event, frozen=True):
    """Prompts now start after the entry `through`, for lack of a summary."""

    kind: ClassVar[str] = "trimmed"
    through: int


class Rescued(Event, frozen=True):
    """The provider refused a prompt, and then took one without what `left_out` lists."""

    kind: ClassVar[str] = "rescued"
    error: str  # its first
    left_out: list[str]
    attempts: int  # the refused ones


class Degraded(Event, frozen=True):
    """A part that fails open has failed, and the turn went on without it."""

    kind: ClassVar[str] = "degraded"
    part: Part
    reason: str


class Events:
    def __init__(self, listener: Callable[[Event], object] | None) -> None:
        self.listener = listener
        self.on_fault: Callable[[Fault], object] | None = None

    def emit(self, event: Event) -> None:
        if self.listener is None:
            return
        try:
            self.listener(event)
        except Exception:
            logger.exception("on_event raised for a %s event", event.kind)

    def degraded(
        self, part: Part, cause: BaseException | str, user: str | None = None, conversation: str | None = None
    ) -> None:
        # A provider's error may quote the prompt or a key, so the log gets its type and only the listener its text.
        ours = isinstance(cause, str) or type(cause).__module__.startswith("backstory")
        logger.warning("Backstory went on without %s: %s", part, cause if ours else type(cause).__name__)
        reason = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
        if self.on_fault:
            self.on_fault(Fault(part, None if isinstance(cause, str) else type(cause).__name__, datetime.now(UTC)))
        self.emit(Degraded(user, conversation, part, reason))
