"""The default store, a SQLite file, and the same tables in memory."""

from backstory.stores.sqlite.store import MemoryStore, SQLiteStore

__all__ = ["MemoryStore", "SQLiteStore"]
