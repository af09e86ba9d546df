"""The check that every durable store makes before it touches stored data."""

from backstory.errors import StoreError
from backstory.stores.protocol import FORMAT_VERSION


def check_format(store: object, version: int) -> None:
    if version != FORMAT_VERSION:
        raise StoreError(
            f"{store} is in format version {version}, and this Backstory reads version {FORMAT_VERSION}. "
            "It was left as it is; if a newer Backstory wrote it, upgrade."
        )
