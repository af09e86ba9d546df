"""The one row that says whether a store is encrypted, and holds its own random key under the user's."""

import hashlib
import os
import secrets
from typing import Any

import msgspec
from msgspec import Struct

from backstory.errors import Damaged, InvalidInput, StoreError
from backstory.stores.protocol import Commit, Store

SHELF = "_encryption"  # a namespace's shelves start with hex digits

_ROW = "keyring"
_LEAST_KEY = 16


class Keyring(Struct, frozen=True):
    """It is empty in a store that is not encrypted."""

    salt: bytes = b""
    wrapped: bytes = b""  # a nonce, and the store's key
    copying: bool = False  # the store is still being filled from another

    @classmethod
    def of(cls, secret: bytes, key: bytes, *, copying: bool = False) -> "Keyring":
        salt, nonce = os.urandom(16), os.urandom(12)
        return cls(salt, nonce + _cipher(key, salt).encrypt(nonce, secret, None), copying)

    def secret(self, key: bytes, store: object) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            secret: bytes = _cipher(key, self.salt).decrypt(self.wrapped[:12], self.wrapped[12:], None)
        except InvalidTag:
            raise StoreError(f"This is not the encryption key of {store}. Nothing was read or written.") from None
        return secret


def new_key() -> str:
    return secrets.token_urlsafe(32)


def checked_key(key: object) -> bytes:
    """Space around a key is left out, since files and secret stores add it."""
    given = key.encode(errors="replace") if isinstance(key, str) else key
    if not isinstance(given, bytes) or len(given.strip()) < _LEAST_KEY:
        raise InvalidInput(
            f"An encryption key has at least {_LEAST_KEY} characters. `backstory encryption key` makes one."
        )
    try:
        import cryptography.hazmat.primitives.ciphers.aead  # noqa: F401
    except ImportError as error:
        raise InvalidInput(f"Encryption needs an extra: pip install 'backstory[encryption]' ({error}).") from error
    return given.strip()


def read(store: Store) -> tuple[Keyring | None, int]:
    """Return the keyring, and the version that wrote it."""
    if (row := store.read(SHELF, keys=[_ROW]).rows.get(_ROW)) is None:
        return None, 0
    try:
        return msgspec.json.decode(row[2], type=Keyring), row[1]
    except msgspec.DecodeError:
        raise Damaged(f"The keyring of {store} is damaged. Restore it from a backup.") from None


def write(store: Store, keyring: Keyring, over: int) -> bool:
    return bool(store.commit(SHELF, Commit(epoch=0, expect={_ROW: over}, puts={_ROW: msgspec.json.encode(keyring)})))


def _cipher(key: bytes, salt: bytes) -> Any:
    """scrypt makes a key that someone thought up costly to guess."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.scrypt(key, salt=salt, n=2**14, r=8, p=1, dklen=32))
