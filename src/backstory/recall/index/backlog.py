"""Makes the vectors and the packs that a shelf lacks, a page at a time, without holding an index."""

from collections.abc import Callable, Iterable, Iterator

from backstory.ledger import packs
from backstory.ledger.feed import Feed, Page
from backstory.ledger.shelf import Shelf
from backstory.ledger.sources import Source
from backstory.recall.embed.model import Model
from backstory.recall.index.analyzer import Analyzer
from backstory.runtime.forks import no_fork

_BATCH_SOURCES = 32
PACK_SOURCES, LEAST_PACKED = 1000, 5000  # a smaller index loads quickly enough without packs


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


def pack(shelf: Shelf, signature: str, outdated: Iterable[str] = ()) -> Iterator[None]:
    """Pack what has its vectors and is in no pack, or in one with an `outdated` source, and yield after each."""
    with no_fork:
        from backstory.recall.index import analysis, batch

    def encode(page: Page) -> bytes:
        analyses = analysis.decoded(page.analyses)
        return batch.encode(batch.Batch.of(page.sources, [analyses[source.id] for source in page.sources]))

    packs.drop_holding(shelf, outdated)
    feed = Feed(shelf, signature)
    return feed.pack(PACK_SOURCES, encode) if feed.size >= LEAST_PACKED else iter(())


def _waiting(feed: Feed) -> Iterator[list[Source]]:
    while page := feed.next_page():
        missing = [source for source in page.sources if source.id not in page.analyses]
        yield from (missing[i : i + _BATCH_SOURCES] for i in range(0, len(missing), _BATCH_SOURCES))
