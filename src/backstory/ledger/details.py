"""The text that a conversation has besides its entries: its title, metadata, summaries and recaps."""

from collections.abc import Iterator
from typing import Any

from backstory.ledger import ids
from backstory.ledger.rows import Head
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.records import Digest
from backstory.stores.protocol import Row

KINDS_OF_ROW = ("digest", "recap")


def of(shelf: Shelf, log_key: str, head: Head) -> Iterator[tuple[ids.Detail, Any]]:
    """Yield each with its value."""
    yield from in_head(log_key, head)
    yield from (in_row(row) for kind in KINDS_OF_ROW for row in shelf.scan(keys.under(kind, log_key)))


def in_head(log_key: str, head: Head) -> Iterator[tuple[ids.Detail, Any]]:
    if head.title:
        yield ids.Detail(log_key, "title"), head.title
    for key, value in head.metadata.items():
        yield ids.of_metadata(log_key, key), {key: value}


def in_row(row: Row) -> tuple[ids.Detail, str]:
    log_key, seq = keys.parts(row[0])
    if keys.kind_of(row[0]) == "digest":
        return ids.Detail(log_key, "summary", str(int(seq))), decode(row, Digest).summary
    return ids.Detail(log_key, "recap", str(int(seq))), decode(row, str)
