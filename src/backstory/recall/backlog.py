"""Finds the entries and notes that have no vectors, and makes them a page at a time, without holding an index."""

from collections.abc import Iterator
from itertools import chain

from backstory.ledger import keys
from backstory.ledger.shelf import Retries, Shelf
from backstory.recall import feed
from backstory.recall.analyzer import Analyzer
from backstory.recall.source import Source
from backstory.stores.protocol import Commit

_BATCH_SOURCES = 32


def waiting(shelf: Shelf, signature: str) -> Iterator[list[Source]]:
    conversations = feed.conversation_ids(shelf.scan(keys.under("head/")))
    for page in chain(shelf.pages(keys.under("note/")), shelf.pages(keys.under("log/"))):
        sources = (source for row in page if (source := feed.of_row(row, conversations)[1]))
        wanted = {keys.derived(source.id, signature): source for source in sources}
        stored = shelf.read(list(wanted)).rows
        missing = [source for key, source in wanted.items() if key not in stored]
        yield from (missing[i : i + _BATCH_SOURCES] for i in range(0, len(missing), _BATCH_SOURCES))


def count(shelf: Shelf, signature: str) -> int:
    return sum(map(len, waiting(shelf, signature)))


def work_off(shelf: Shelf, analyzer: Analyzer) -> Iterator[int]:
    """Yield how many got their vectors in each batch."""
    retries = Retries()
    while True:
        epoch = shelf.read().epoch
        for batch in waiting(shelf, analyzer.signature):
            made = zip(batch, analyzer.derive(batch), strict=True)
            puts = {keys.derived(source.id, analyzer.signature): blob for source, blob in made if blob is not None}
            if not shelf.commit(Commit(epoch=epoch, puts=puts, durable=False)):
                break  # something was erased, so what was read may be gone
            retries = Retries()
            yield len(puts)
        else:
            return
        retries.lost()
