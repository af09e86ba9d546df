"""Makes and checks the secrets of the server's keys. Only their hashes are stored."""

import hashlib
import hmac
import re
import secrets
from datetime import UTC, datetime

from backstory import limits
from backstory.engine import binding_of
from backstory.errors import InvalidInput
from backstory.ledger import server_keys
from backstory.ledger.server_keys import Key
from backstory.memory import Memory

PREFIX = "bsk_"
SECRET = re.compile(PREFIX + r"([0-9a-f]{12})_[0-9a-f]{48}")


class Keys:
    def __init__(self, memory: Memory) -> None:
        self._store = binding_of(memory).engine.store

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
        server_keys.add(self._store, key)
        if self.find(secret)[0] is None:
            raise InvalidInput("This store keeps nothing, so it cannot keep a key.")
        return secret

    def all(self) -> list[Key]:
        return sorted(server_keys.stored(self._store), key=lambda key: key.created)

    def revoke(self, key_id: str) -> None:
        if key_id not in {key.id for key in self.all()}:
            raise InvalidInput("No key has that id. `backstory keys list` shows the ids.")
        server_keys.remove(self._store, key_id)

    def find(self, secret: str) -> tuple[Key | None, bool]:
        """Return the live key with this secret, and whether the store has ever had a key, from one read."""
        shaped = SECRET.fullmatch(secret)
        key, locked = server_keys.look_up(self._store, shaped[1] if shaped else None)
        return key if key and hmac.compare_digest(key.sha256, _hashed(secret)) else None, locked


def _hashed(secret: str) -> str:
    """A fast hash is enough for 192 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()
