"""Looks after a store: reports its health, and makes the vectors that are missing."""

from collections import deque
from collections.abc import Callable, Sequence

from backstory.engine.lifecycle import Engine
from backstory.errors import BackstoryError, Damaged
from backstory.ledger import faults, salvage
from backstory.ledger.shelf import Shelf
from backstory.recall.embed.model import Model
from backstory.recall.index import backlog
from backstory.records import Health
from backstory.stores.sqlite import SQLiteStore


def report(engine: Engine, shelves: Sequence[Shelf]) -> Health:
    faults.clear(engine.store, [])  # a write, which a store that can only be read refuses
    analyzer = engine.analyzer
    model = analyzer.models.first if analyzer else None
    return Health(
        store=str(engine.store),
        users=len(shelves),
        encoder=model.name if model else None,
        encoder_ready=analyzer is not None and (model is None or _loads(model, download=False)),
        backlog=sum(backlog.count(shelf, analyzer) for shelf in shelves) if analyzer else 0,
        last_fault=faults.last(engine.store),
    )


def problems(engine: Engine, progress: Callable[[float], object]) -> list[str]:
    found = []
    try:
        found += engine.raw_store.check() if isinstance(engine.raw_store, SQLiteStore) else []
        shelves = [Shelf(engine.store, name, label.decode() or None) for name, label in engine.store.shelves("")]
    except Damaged as error:
        return [*found, str(error)]
    for number, shelf in enumerate(shelves, 1):
        whose = f"User {shelf.user!r}: " if shelf.user else ""
        found += (whose + problem for problem in salvage.problems_on(shelf))
        progress(number / len(shelves))
    return found


def reindex(engine: Engine, shelves: Sequence[Shelf], progress: Callable[[float], object] | None) -> int:
    if (analyzer := engine.analyzer) is None:
        return 0
    if analyzer.models.first:
        _fetch(analyzer.models.first)
    done, total = 0, sum(backlog.count(shelf, analyzer) for shelf in shelves)
    for made in (made for shelf in shelves for made in backlog.work_off(shelf, analyzer, _fetch)):
        done += made
        if progress:
            progress(done / max(total, done, 1))
    for shelf in shelves:
        deque(backlog.pack(shelf, analyzer.signature), 0)
    if briefer := engine.services.briefer:
        for shelf in shelves:
            briefer.profile(shelf)
    faults.clear(engine.store, ["encoder", "indexing"] if done >= total else [])
    return done


def _fetch(model: Model) -> None:
    if not _loads(model, download=True):
        raise BackstoryError(
            f"The encoder could not be downloaded or loaded ({model.name}), so vectors are missing. "
            "Search works by keywords."
        )


def _loads(model: Model, download: bool) -> bool:
    try:
        return model.load(download)
    except Exception:  # the hub and the runtime have many errors of their own
        return False
