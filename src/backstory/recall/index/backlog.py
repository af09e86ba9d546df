"""Finds the entries and notes that have no vectors, and makes them a page at a time, without holding an index."""

from collections.abc import Callable, Iterator

from backstory.ledger.feed import Feed
from backstory.ledger.shelf import Shelf
from backstory.ledger.sources import Source
from backstory.recall.embed.model import Model
from backstory.recall.index.analyzer import Analyzer

_BATCH_SOURCES = 32


def count(shelf: Shelf, analyzer: Analyzer) -> int:
    return sum(map(len, _waiting(Feed(shelf, analyzer.signature))))


def work_off(shelf: Shelf, analyzer: Analyzer, fetch: Callable[[Model], object]) -> Iterator[int]:
    """Yield how many got their vectors in each batch."""
    while True:
        feed = Feed(shelf, analyzer.signature)
        for batch in _waiting(feed):
            write = feed.to_save(analyzer.derive(batch, {}, fetch).analyses)
            if not write.save():
                break  # something was erased, so what was read may be gone
            yield len(write.analyses)
        else:
            return


def _waiting(feed: Feed) -> Iterator[list[Source]]:
    while page := feed.next_page():
        missing = [source for source in page.sources if source.id not in page.analyses]
        yield from (missing[i : i + _BATCH_SOURCES] for i in range(0, len(missing), _BATCH_SOURCES))
