"""The server's keys. They live in the store, hashed, so every process on that store sees the same ones at once."""

from datetime import datetime

from msgspec import Struct

from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.stores.protocol import Commit, Store

_SHELF = "server-keys"  # under no namespace's prefix, so no sweep or erasure reaches it


class Key(Struct, frozen=True):
    """What a key may do: act as `user`, or, with no user, name any user of its namespace."""

    id: str
    user: str | None
    namespace: str | None
    name: str | None
    created: datetime
    sha256: str


def add(store: Store, key: Key) -> None:
    store.commit(_SHELF, Commit(epoch=0, puts={f"key/{key.id}": encode(key)}))


def remove(store: Store, key_id: str) -> None:
    store.commit(_SHELF, Commit(epoch=0, deletes=[keys.only(f"key/{key_id}")]))


def stored(store: Store) -> list[Key]:
    [rows] = store.read(_SHELF, spans=[keys.under("key")]).spans
    return [decode(row, Key) for row in rows]


def look_up(store: Store, key_id: str | None) -> tuple[Key | None, bool]:
    """Return the key with this id, and whether the store has ever had a key, from one read."""
    snapshot = store.read(_SHELF, keys=[f"key/{key_id}"] if key_id else [])
    return next((decode(row, Key) for row in snapshot.rows.values()), None), snapshot.version > 0
