"""The check that every durable store makes before it touches stored data."""

from backstory.errors import StoreError
from backstory.stores.protocol import FORMAT_VERSION


def is_older(store: object, version: int) -> bool:
    """Tell whether the store must be stamped with this release's version, which keeps older releases out of it.

    Its tables stay as they are, and the ledger's migrations bring its rows up to date. A newer store is refused.
    """
    if not 1 <= version <= FORMAT_VERSION:
        raise StoreError(
            f"{store} is in format version {version}, and this Backstory reads versions up to {FORMAT_VERSION}. "
            "It was left as it is; if a newer Backstory wrote it, upgrade."
        )
    return version < FORMAT_VERSION
