"""Backstory gives an LLM application a memory: `Memory().wrap(OpenAI(), user=..., conversation=...)`."""

from backstory.aio import AsyncConversation, AsyncMemory, AsyncTurn, AsyncUser
from backstory.conversation import Conversation
from backstory.errors import AccessDenied, BackstoryError, Conflict, InvalidInput, StoreError
from backstory.events import Compacted, Degraded, Event, Recalled, Saved, Trimmed
from backstory.manual_turn import Turn
from backstory.memory import Memory
from backstory.recall.embedders import Embedder
from backstory.records import ConversationInfo, Digest, Entry, Erased, History, Hit, Note, Recall
from backstory.stores import Store
from backstory.user import User

__all__ = [
    "AccessDenied",
    "AsyncConversation",
    "AsyncMemory",
    "AsyncTurn",
    "AsyncUser",
    "BackstoryError",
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
    "History",
    "Hit",
    "InvalidInput",
    "Memory",
    "Note",
    "Recall",
    "Recalled",
    "Saved",
    "Store",
    "StoreError",
    "Trimmed",
    "Turn",
    "User",
]
