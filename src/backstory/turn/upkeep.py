"""Looks after a store: reports its health, and makes the vectors that are missing."""

from collections.abc import Callable, Sequence

from backstory.errors import BackstoryError
from backstory.ledger import faults
from backstory.ledger.shelf import Shelf
from backstory.recall import backlog
from backstory.recall.analyzer import Analyzer
from backstory.records import Health
from backstory.turn.engine import Engine


def health(engine: Engine, shelves: Sequence[Shelf]) -> Health:
    faults.clear(engine.store, [])  # a write, which a store that can only be read refuses
    analyzer = engine.recaller.indexer.analyzer if engine.recaller else None
    return Health(
        store=str(engine.store),
        users=len(shelves),
        encoder=analyzer.embedder.name if analyzer and analyzer.embedder is not None else None,
        encoder_ready=analyzer is not None and _loaded(analyzer, download=False),
        backlog=sum(backlog.count(shelf, analyzer.signature) for shelf in shelves) if analyzer else 0,
        last_fault=faults.last(engine.store),
    )


def reindex(engine: Engine, shelves: Sequence[Shelf], progress: Callable[[float], object] | None) -> int:
    if engine.recaller is None:
        return 0
    analyzer = engine.recaller.indexer.analyzer
    if not _loaded(analyzer, download=True):
        raise BackstoryError(
            "The encoder could not be downloaded or loaded, so no vectors were made. Search works by keywords."
        )
    done, total = 0, sum(backlog.count(shelf, analyzer.signature) for shelf in shelves)
    for made in (made for shelf in shelves for made in backlog.work_off(shelf, analyzer)):
        done += made
        if progress:
            progress(done / max(total, done, 1))
    faults.clear(engine.store, ["encoder", "indexing"] if done >= total else [])
    return done


def _loaded(analyzer: Analyzer, download: bool) -> bool:
    try:
        return analyzer.load(download)
    except Exception:  # the hub and the runtime have many errors of their own
        return False
