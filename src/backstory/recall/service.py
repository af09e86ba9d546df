"""Searches and recalls. A search waits and raises; a recall keeps to its deadline and fails open."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.errors import StoreError
from backstory.events import Events
from backstory.ledger import sources
from backstory.ledger.pins import Pinned
from backstory.ledger.rows import NoteRow, Pin, Quote
from backstory.ledger.shelf import Shelf
from backstory.recall import block
from backstory.recall.asking import Asker, Deadlines, left, locked
from backstory.recall.embed.model import Model
from backstory.recall.index.analyzer import Analyzer
from backstory.recall.index.background import Indexer
from backstory.recall.index.synced import SyncedIndex
from backstory.recall.text.boilerplate import Ranges
from backstory.recall.text.language import is_small_talk
from backstory.recall.values import Allowance, Match, Query, ShelfAt, Shown
from backstory.records import Recall
from backstory.runtime.breaker import PAUSED, Breakers
from backstory.runtime.forks import no_fork
from backstory.runtime.workers import Workers
from backstory.tracing import traced

if TYPE_CHECKING:
    from backstory.recall.arrays import Floats
    from backstory.recall.index.table import Index

_SEARCH_SECONDS = 30  # how long a plain search waits for an embedder
# Shares of the deadline by which each stage must be over, so that the later ones still have time.
_INDEX_BY, _ENCODER_BY, _VECTORS_BY = 0.8, 0.7, 0.85


class Understood(NamedTuple):
    """A query as it was understood."""

    text: str  # without boilerplate
    is_english: bool
    vector: "Floats | None"  # if a built-in encoder made one
    boilerplate: Mapping[str, Ranges] = {}  # in the user's messages, by id


class Recollection(NamedTuple):
    """What one turn recalls."""

    matches: list[Match]
    status: Literal["found", "nothing", "skipped", "failed"]
    understood: Understood | None = None  # if it was searched

    def public(self, zone: str) -> Recall:
        return Recall(block.render(self.matches, zone), [block.hit(match) for match in self.matches], self.status)


SKIPPED = Recollection([], "skipped")


class Recaller:
    def __init__(self, analyzer: Analyzer, timeout: float, events: Events) -> None:
        self._analyzer, self._models, self._timeout, self._events = analyzer, analyzer.models, timeout, events
        self._indexer = indexer = Indexer(analyzer, events, self._new_index)
        self._workers, self._breaker = Workers("recall", 8), Breakers(shared=False)
        self._asker = Asker(analyzer, indexer, self._workers, events)
        self.watch, self.index, self.refresh = indexer.watch, indexer.schedule, indexer.refresh
        self.fetch, self.flush, first = indexer.fetch, indexer.flush, analyzer.models.first
        self.lull = indexer.lull
        self.english_model = first if first and first.built_in else None

    def search(self, shelf: Shelf, query: Query, limit: int) -> list[Match]:
        synced = self._indexer.index_of(shelf)
        self._indexer.fetch(shelf, self._models.first)
        self._indexer.sync(synced, None)
        now = time.monotonic()
        by = Deadlines(now + _SEARCH_SECONDS, now + 2 * _SEARCH_SECONDS, None)
        with self._asker.evidence([synced], self._asker.ask([synced], query, by), by) as evidence:
            from backstory.recall.rank.search import search

            return search(evidence, limit)

    def recall(
        self,
        shelves: Sequence[ShelfAt],
        query: Query,
        allowance: Allowance,
        pinned: Sequence[Pinned],
        shown: Shown,
        began: float,
    ) -> Recollection:
        """Return what is pinned that the prompt lacks, and the best of the rest.

        The user's own shelf comes first. The deadline counts from `began`, on the monotonic clock.
        """
        matches = self._pinned(shelves[0].shelf, pinned, shown) if pinned else []
        if not self.is_searched(query.text):
            return Recollection(matches, "found" if matches else "skipped")
        shown = shown.plus(matches) if matches else shown
        query = replace(query, exclude=shown.ids)
        budget = allowance.tokens - (tokens.estimate(block.render(matches, query.zone)) if matches else 0)
        chosen = self._guarded(shelves[0].shelf, partial(self._choose, shelves, query, budget, began))
        if chosen is None:
            return Recollection(matches, "failed")
        matches += [
            rest for match in chosen.matches if match.score >= allowance.least_score for rest in shown.rest(match)
        ]
        return Recollection(matches, "found" if matches else "nothing", chosen.understood)

    def is_searched(self, text: str) -> bool:
        return bool(text.strip()) and not is_small_talk(text)

    def built_in(self, text: str) -> tuple[str, Model | None]:
        """Return the text's language, and the built-in model that reads it, if one is in use."""
        from backstory.recall.text.detection import language_of

        model = self._models.of(language := language_of(text, self._analyzer.language))
        return language, model if model and model.built_in else None

    def close(self, timeout: float) -> None:
        self._indexer.close(timeout)
        self._workers.close(timeout)

    def _pinned(self, shelf: Shelf, pinned: Sequence[Pinned], shown: Shown) -> list[Match]:
        notes = (sources.of_note(each) for each in pinned if isinstance(each, NoteRow) and each.id not in shown.ids)
        matches = [Match(source, 0, len(source.text), 1.0, "pinned") for source in notes]
        lacking = [each.passage for each in pinned if isinstance(each, Pin) and not shown.has(each.passage)]
        try:
            found = sources.resolve(shelf, (), [Quote(each.id, each.start, each.end, 1.0) for each in lacking])
        except StoreError as error:
            self._events.degraded("recall", error, shelf.user)
            return matches
        return matches + [replace(Match.of(quote, source), why="pinned") for quote, source in found.items()]

    def _new_index(self) -> "Index":
        # All that needs NumPy is imported here: off the turn's thread, and where no fork can cut an import in half.
        with no_fork:
            from backstory.recall.index.table import Index
            from backstory.recall.rank import search  # noqa: F401
            from backstory.recall.text import detection  # noqa: F401

        return Index(self._analyzer.language)

    def _guarded(self, shelf: Shelf, choose: Callable[[], Recollection]) -> Recollection | None:
        if not self._breaker.allows(shelf.name):
            self._events.degraded("recall", PAUSED, shelf.user)
            return None
        try:
            with traced("recall"), self.lull.busy(shelf.name):
                chosen = choose()
        except Exception as error:
            self._breaker.failed(shelf.name)
            self._events.degraded("recall", error, shelf.user)
            return None
        self._breaker.succeeded(shelf.name)
        return chosen

    def _choose(self, shelves: Sequence[ShelfAt], query: Query, budget: int, began: float) -> Recollection:
        own = shelves[0].shelf
        by = Deadlines(*(began + self._timeout * share for share in (_ENCODER_BY, _VECTORS_BY, 1)))
        # Where the index is loaded and has more than the prompt, the vector is made while it catches up.
        synced = [self._indexer.index_of(shelf) for shelf, _ in shelves]
        is_warm = (
            budget > 0 and all(each.loaded for each in synced) and len(synced[0].index.sources) > len(query.exclude)
        )
        early = self._asker.ask(synced, query, by) if is_warm else None
        synced = self._synced(shelves, began + self._timeout * _INDEX_BY)
        self._indexer.fetch(own, self._models.first)  # only now, since keywords can serve without it
        with locked(synced, by.indexes) as indexes:
            if budget <= 0 or all(_all_excluded(index, query) for index in indexes):
                return SKIPPED
        asked = early or self._asker.ask(synced, query, by)
        if not self.is_searched(asked.parsed.query.text):  # only its boilerplate was more than a greeting
            return SKIPPED
        with self._asker.evidence(synced, asked, by) as evidence:
            from backstory.recall.rank.search import choose

            others = [each for each in synced if each.shelf.name != own.name]
            matches = [_with_shelf(match, others) for match in choose(evidence, budget)]
        sense = evidence[0].sense if evidence and asked.model and asked.model.built_in else None
        text, is_english, vector = asked.parsed.query.text, asked.parsed.english, sense and sense.vector
        return Recollection(matches, "found", Understood(text, is_english, vector, synced[0].index.boilerplate))

    def _synced(self, shelves: Sequence[ShelfAt], deadline: float) -> list[SyncedIndex]:
        """Return the indexes that can be searched. One that is still loading serves what it has."""
        synced = [self._indexer.index_of(shelf) for shelf, _ in shelves]
        behind = {
            self._indexer.sync_soon(each, version): (each, version)
            for each, (_, version) in zip(synced, shelves, strict=True)
            if not each.reaches_quickly(version)
        }
        done, late = wait(behind, left(deadline)) if behind else (set(), set())
        for future in done:
            future.result()
        for each, version in map(behind.__getitem__, late):
            if each.loaded:
                raise StoreError(f"The index could not be brought up to date within {self._timeout} s.")
            if each.version < (version or 0):  # it may hold what was erased since
                synced.remove(each)
        return synced


def _with_shelf(match: Match, others: Sequence[SyncedIndex]) -> Match:
    holder = next((each for each in reversed(others) if match.source.id in each.index.sources), None)
    return replace(match, shelf=holder.shelf.name) if holder else match


def _all_excluded(index: "Index", query: Query) -> bool:
    return len(index.sources) <= len(query.exclude) and index.sources.keys() <= query.exclude
