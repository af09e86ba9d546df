"""The server's keys. They live in the store, hashed, so every process on that store sees the same ones at once."""

import hashlib
import hmac
import re
import secrets
from datetime import UTC, datetime

from msgspec import Struct

from backstory import limits
from backstory.errors import InvalidInput
from backstory.ledger.keys import only, under
from backstory.ledger.rows import decode, encode
from backstory.memory import Memory
from backstory.stores.protocol import Commit

PREFIX = "bsk_"
SECRET = re.compile(PREFIX + r"([0-9a-f]{12})_[0-9a-f]{48}")

_SHELF = "server-keys"  # under no namespace's prefix, so no sweep or erasure reaches it


class Key(Struct, frozen=True):
    """What a key may do: act as `user`, or, with no user, name any user of its namespace."""

    id: str
    user: str | None
    namespace: str | None
    name: str | None
    created: datetime
    sha256: str


class Keys:
    def __init__(self, memory: Memory) -> None:
        self._store = memory._engine.store

    def create(self, *, user: str | None = None, namespace: str | None = None, name: str | None = None) -> str:
        """Store a new key and return its secret, which cannot be had again."""
        key_id = secrets.token_hex(6)
        secret = f"{PREFIX}{key_id}_{secrets.token_hex(24)}"
        key = Key(
            key_id,
            limits.optional_text(user, "user id"),
            limits.optional_text(namespace, "namespace"),
            limits.optional_text(name, "key's name"),
            datetime.now(UTC),
            _hashed(secret),
        )
        self._store.commit(_SHELF, Commit(epoch=0, puts={f"key/{key_id}": encode(key)}))
        if self.find(secret)[0] is None:
            raise InvalidInput("This store keeps nothing, so it cannot keep a key.")
        return secret

    def all(self) -> list[Key]:
        [rows] = self._store.read(_SHELF, spans=[under("key/")]).spans
        return sorted((decode(row, Key) for row in rows), key=lambda key: key.created)

    def revoke(self, key_id: str) -> None:
        if key_id not in {key.id for key in self.all()}:
            raise InvalidInput("No key has that id. `backstory keys list` shows the ids.")
        self._store.commit(_SHELF, Commit(epoch=0, deletes=[only(f"key/{key_id}")]))

    def find(self, secret: str) -> tuple[Key | None, bool]:
        """Return the live key with this secret, and whether the store has ever had a key, from one read."""
        shaped = SECRET.fullmatch(secret)
        snapshot = self._store.read(_SHELF, keys=[f"key/{shaped[1]}"] if shaped else [])
        stored = (decode(row, Key) for row in snapshot.rows.values())
        return next(
            (key for key in stored if hmac.compare_digest(key.sha256, _hashed(secret))), None
        ), snapshot.version > 0


def _hashed(secret: str) -> str:
    """A fast hash is enough for 192 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()
