"""Encryption at rest, as a wrapper around any store."""

from backstory.stores.encrypted.keyring import checked_key, new_key
from backstory.stores.encrypted.store import Encrypted

__all__ = ["Encrypted", "checked_key", "new_key"]
