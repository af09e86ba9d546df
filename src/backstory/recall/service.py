"""Searches and recalls. A search waits and raises; a recall keeps to its deadline and fails open."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.errors import StoreError
from backstory.events import Events
from backstory.ledger import sources
from backstory.ledger.rows import NoteRow
from backstory.ledger.shelf import Shelf
from backstory.recall import block
from backstory.recall.embed.encoder import Encoder
from backstory.recall.index.analysis import Analyzer
from backstory.recall.index.background import Indexer
from backstory.recall.index.synced import SyncedIndex
from backstory.recall.text.language import is_small_talk
from backstory.recall.values import Allowance, Match, Query, ShelfAt, Shown
from backstory.records import Recall
from backstory.runtime.breaker import Breaker
from backstory.runtime.forks import no_fork
from backstory.runtime.workers import Workers
from backstory.tracing import traced

if TYPE_CHECKING:
    from backstory.recall.arrays import Floats
    from backstory.recall.index.table import Index
    from backstory.recall.rank.parsing import Parsed

_FRESH_SOURCES = 16  # this many of the newest sources get their vectors during a search, if they have none yet
_SEARCH_SECONDS = 30  # how long a plain search waits for an embedder
# Shares of the deadline by which each stage must be over, so that the later ones still have time.
_INDEX_BY, _ENCODER_BY, _VECTORS_BY = 0.8, 0.7, 0.85


class Recollection(NamedTuple):
    """What one turn recalls."""

    matches: list[Match]
    status: Literal["found", "nothing", "skipped", "failed"]
    vector: "Floats | None" = None  # the query's, if the default encoder made one

    def public(self, zone: str) -> Recall:
        return Recall(block.render(self.matches, zone), [block.hit(match) for match in self.matches], self.status)


SKIPPED = Recollection([], "skipped")


class Recaller:
    def __init__(self, analyzer: Analyzer, timeout: float, events: Events) -> None:
        self._analyzer, self._model, self._timeout, self._events = analyzer, analyzer.model, timeout, events
        self._indexer = indexer = Indexer(analyzer, events, self._new_index)
        self.has_default_encoder = self._model.default_encoder is not None
        self._workers, self._breaker = Workers("recall", 8), Breaker()
        self.watch, self.index, self.refresh, self.flush = (
            indexer.watch,
            indexer.schedule,
            indexer.refresh,
            indexer.flush,
        )

    def search(self, shelf: Shelf, query: Query, limit: int) -> list[Match]:
        synced = self._indexer.index_of(shelf)
        self._indexer.start_encoder(shelf)
        self._indexer.sync(synced, None)
        self._indexer.looked_locally.wait(_SEARCH_SECONDS)
        parsed = self._parse([synced], query, time.monotonic() + _SEARCH_SECONDS)
        with _locked([synced], None) as indexes:
            from backstory.recall.rank.search import search

            return search(indexes, parsed, limit)

    def recall(
        self,
        shelves: Sequence[ShelfAt],
        query: Query,
        allowance: Allowance,
        pinned: Sequence[NoteRow],
        shown: Shown,
        began: float,
    ) -> Recollection:
        """Return the pinned notes that the prompt lacks, and the best of the rest.

        The user's own shelf comes first. The deadline counts from `began`, on the monotonic clock.
        """
        lacking = (sources.of_note(note) for note in pinned if note.id not in shown.ids)
        matches = [Match(source, 0, len(source.text), 1.0, "pinned") for source in lacking]
        if not self.is_searched(query.text):
            return Recollection(matches, "found" if matches else "skipped")
        query = replace(query, exclude={*shown.ids, *(note.id for note in pinned)} if matches else shown.ids)
        budget = allowance.tokens - (tokens.estimate(block.render(matches, query.zone)) if matches else 0)
        chosen = self._guarded(shelves[0].shelf, partial(self._choose, shelves, query, budget, began))
        if chosen is None:
            return Recollection(matches, "failed")
        matches += filter(None, (shown.rest(match) for match in chosen.matches if match.score >= allowance.least_score))
        return Recollection(matches, "found" if matches else "nothing", chosen.vector)

    def is_searched(self, text: str) -> bool:
        return bool(text.strip()) and not is_small_talk(text, self._analyzer.language)

    def default_encoder(self, shelf: Shelf, patience: float) -> Encoder | None:
        """Return the default encoder, if that is the embedder and it is loaded from this machine in time."""
        if self._model.default_encoder:
            self._indexer.start_encoder(shelf)
            self._indexer.looked_locally.wait(patience)
        return self._model.default_encoder if self._model.ready else None

    def is_loading_encoder(self) -> bool:
        return self.has_default_encoder and not self._indexer.looked_locally.is_set()

    def close(self, timeout: float) -> None:
        self._indexer.close(timeout)
        self._workers.close(timeout)

    def _new_index(self) -> "Index":
        # All that needs NumPy is imported here: off the turn's thread, and where no fork can cut an import in half.
        with no_fork:
            from backstory.recall.index.table import Index
            from backstory.recall.rank import search  # noqa: F401

        return Index(self._analyzer.words)

    def _guarded(self, shelf: Shelf, choose: Callable[[], Recollection]) -> Recollection | None:
        if not self._breaker.allows():
            return None
        try:
            with traced("recall"):
                chosen = choose()
        except Exception as error:
            self._breaker.failed()
            self._events.degraded("recall", error, shelf.user)
            return None
        self._breaker.succeeded()
        return chosen

    def _choose(self, shelves: Sequence[ShelfAt], query: Query, budget: int, began: float) -> Recollection:
        own = shelves[0].shelf
        synced = self._synced(shelves, began + self._timeout * _INDEX_BY)
        self._indexer.start_encoder(own)  # only now, since keywords can serve without it
        with _locked(synced, began + self._timeout) as indexes:
            if budget <= 0 or all(_all_excluded(index, query) for index in indexes):
                return SKIPPED
        self._indexer.looked_locally.wait(_left(began + self._timeout * _ENCODER_BY))
        parsed = self._parse(synced, query, began + self._timeout * _VECTORS_BY)
        with _locked(synced, began + self._timeout) as indexes:
            from backstory.recall.rank.search import choose

            others = [each for each in synced if each.shelf.name != own.name]
            matches = [_with_shelf(match, others) for match in choose(indexes, parsed, budget)]
        vector = parsed.embed(parsed.focus) if parsed.embed and self._model.default_encoder else None
        return Recollection(matches, "found", vector)

    def _synced(self, shelves: Sequence[ShelfAt], deadline: float) -> list[SyncedIndex]:
        """Return the indexes that can be searched. One that is still loading serves what it has."""
        synced = [self._indexer.index_of(shelf) for shelf, _ in shelves]
        behind = {
            self._workers.submit(partial(self._indexer.sync, each, version)): (each, version)
            for each, (_, version) in zip(synced, shelves, strict=True)
            if not each.reaches_quickly(version)
        }
        done, late = wait(behind, _left(deadline)) if behind else (set(), set())
        for future in done:
            future.result()
        for each, version in map(behind.__getitem__, late):
            if each.loaded:
                raise StoreError(f"The index could not be brought up to date within {self._timeout} s.")
            if each.version < (version or 0):  # it may hold what was erased since
                synced.remove(each)
        return synced

    def _parse(self, synced: Sequence[SyncedIndex], query: Query, deadline: float) -> "Parsed":
        """Read the query, with its meaning if the embedder answers in time, and give the newest sources theirs."""
        from backstory.recall.rank import parsing

        words, breaker, parsed = self._analyzer.words, self._indexer.embedder_breaker, None
        if self._model.ready and breaker.allows():
            try:
                embedding = partial(parsing.with_meaning, words, self._model.meaning, query)
                parsed = self._workers.submit(embedding).result(_left(deadline))
            except Exception as error:
                breaker.failed()
                self._events.degraded("encoder", error, synced[0].shelf.user)
            else:
                breaker.succeeded()
                with suppress(Exception):  # keywords find these sources until the background has their vectors
                    self._embed_newest(synced, query, deadline)
        for each in synced:
            if each.has_work:
                self._indexer.schedule(each.shelf)
        return parsed or parsing.by_words(words, query)

    def _embed_newest(self, synced: Sequence[SyncedIndex], query: Query, deadline: float) -> None:
        for each in synced:
            with each.locked(_left(deadline)):
                newest = islice(reversed(each.index.pending.values()), _FRESH_SOURCES)
                fresh = [s for s in newest if s.id not in query.exclude and s.id not in each.refused]
            if fresh:
                self._workers.submit(partial(self._indexer.derive, each, fresh)).result(_left(deadline))


def _with_shelf(match: Match, others: Sequence[SyncedIndex]) -> Match:
    holder = next((each for each in reversed(others) if match.source.id in each.index.sources), None)
    return replace(match, shelf=holder.shelf.name) if holder else match


def _all_excluded(index: "Index", query: Query) -> bool:
    return len(index.sources) <= len(query.exclude) and index.sources.keys() <= query.exclude


@contextmanager
def _locked(synced: Sequence[SyncedIndex], deadline: float | None) -> Iterator[list["Index"]]:
    with ExitStack() as stack:
        for each in sorted(synced, key=lambda each: each.shelf.name):  # one order, so that two callers cannot deadlock
            stack.enter_context(each.locked(-1 if deadline is None else max(_left(deadline), 0.1)))
        yield [each.index for each in synced]


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
