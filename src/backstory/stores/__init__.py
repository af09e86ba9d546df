"""Where memories are kept: one small protocol, and the stores that implement it."""

from backstory.stores.opening import open_store
from backstory.stores.protocol import FORMAT_VERSION, Commit, Row, Snapshot, Span, Store

__all__ = ["FORMAT_VERSION", "Commit", "Row", "Snapshot", "Span", "Store", "open_store"]
