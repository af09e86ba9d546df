"""Backstory gives an LLM application a memory: `Memory().wrap(OpenAI(), user=..., conversation=...)`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backstory.aio import AsyncConversation, AsyncMemory, AsyncTurn, AsyncUser
    from backstory.conversation import Conversation
    from backstory.errors import AccessDenied, BackstoryError, Conflict, InvalidInput, PartlyImported, StoreError
    from backstory.events import Briefed, Compacted, Degraded, Event, Recalled, Rescued, Saved, Trimmed
    from backstory.formats.context import context
    from backstory.manual_turn import Turn
    from backstory.memory import Memory
    from backstory.recall.embedders import Embedder
    from backstory.records import (
        CaughtUp,
        ConversationInfo,
        Digest,
        Entry,
        Erased,
        Exported,
        Fact,
        Fault,
        Health,
        History,
        Hit,
        Imported,
        Learned,
        Note,
        Recall,
    )
    from backstory.stores import Store
    from backstory.user import User
else:

    def __getattr__(name):
        # Names load on first use, so that the command line starts without the library.
        for module in _MODULES if name in __all__ else ():
            if value := getattr(import_module(f"backstory.{module}"), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module 'backstory' has no attribute {name!r}")

    def __dir__():
        return __all__


_MODULES = (
    "errors",
    "records",
    "events",
    "formats.context",
    "stores",
    "recall.embedders",
    "conversation",
    "user",
    "memory",
    "aio",
)

__all__ = [
    "AccessDenied",
    "AsyncConversation",
    "AsyncMemory",
    "AsyncTurn",
    "AsyncUser",
    "BackstoryError",
    "Briefed",
    "CaughtUp",
    "Compacted",
    "Conflict",
    "Conversation",
    "ConversationInfo",
    "Degraded",
    "Digest",
    "Embedder",
    "Entry",
    "Erased",
    "Event",
    "Exported",
    "Fact",
    "Fault",
    "Health",
    "History",
    "Hit",
    "Imported",
    "InvalidInput",
    "Learned",
    "Memory",
    "Note",
    "PartlyImported",
    "Recall",
    "Recalled",
    "Rescued",
    "Saved",
    "Store",
    "StoreError",
    "Trimmed",
    "Turn",
    "User",
    "context",
]
