"""Opens a store with its encryption key, and copies one into another that is encrypted."""

import os
from collections.abc import Callable
from contextlib import closing

from backstory.errors import InvalidInput
from backstory.ledger import copying
from backstory.ledger.migrations import Migrated
from backstory.stores import Store, open_store
from backstory.stores.encrypted import Encrypted, checked_key

Target = str | os.PathLike[str] | Store | None


def opened(store: Target, key: str | bytes | None) -> Encrypted:
    given = os.environ.get("BACKSTORY_ENCRYPTION_KEY") or None if key is None else key
    return Encrypted(open_store(store), None if given is None else checked_key(given))


def copy_encrypted(store: Target, into: Target, key: bytes, progress: Callable[[float], object]) -> tuple[str, str]:
    """Return the two stores' names."""
    with closing(Migrated(opened(store, None))) as source, closing(opened(into, key)) as target:
        if not any(source.shelves("")):
            raise InvalidInput(f"{source} is empty. A new store is encrypted from the start if it is given a key.")
        target.begin_copy()
        copying.copy(source, target, progress)
        target.end_copy()
        return str(source), str(target)
