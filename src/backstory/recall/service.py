"""Searches and recalls. A search waits and raises; a recall keeps to its deadline and fails open."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.errors import StoreError
from backstory.events import Events
from backstory.ledger.rows import NoteRow, Quote
from backstory.ledger.shelf import Shelf
from backstory.recall import block, feed
from backstory.recall.analyzer import Analyzer
from backstory.recall.cache import ShelfIndex
from backstory.recall.indexer import Indexer
from backstory.recall.language import is_small_talk
from backstory.recall.source import Match, Query
from backstory.records import Recall
from backstory.runtime.breaker import Breaker
from backstory.runtime.workers import Workers
from backstory.tracing import traced

if TYPE_CHECKING:
    from backstory.recall.index import Index
    from backstory.recall.search import Encoded

_FRESH_SOURCES = 16  # this many of the newest sources get their vectors during a search, if they have none yet
_MOSTLY = 0.8
_SEARCH_SECONDS = 30  # how long a plain search waits for an embedder
# Shares of the deadline by which each stage must be over, so that the later ones still have time.
_INDEX_BY, _ENCODER_BY, _VECTORS_BY = 0.8, 0.7, 0.85


class Place(NamedTuple):
    """A shelf to search, with its version if the caller has just read that."""

    shelf: Shelf
    version: int | None = None


class Allowance(NamedTuple):
    tokens: int
    least_score: float = 0.0


class Shown(NamedTuple):
    """What a prompt already holds."""

    ids: set[str]  # of whole entries and notes
    passages: Sequence[Match] = ()

    @classmethod
    def of(cls, entry_ids: Iterable[str], quoted: Iterable[Match]) -> "Shown":
        ids, passages = set(entry_ids), []
        for match in quoted:
            if match.end - match.start >= len(match.source.text) * _MOSTLY:
                ids.add(match.source.id)
            else:
                passages.append(match)
        return cls(ids, passages)

    def repeats(self, match: Match) -> bool:
        """Another passage of a long message may still be recalled, if most of it is new."""
        same = (other for other in self.passages if other.source.id == match.source.id)
        overlap = sum(max(min(match.end, other.end) - max(match.start, other.start), 0) for other in same)
        return 2 * overlap > match.end - match.start


class Found(NamedTuple):
    matches: list[Match]
    quotes: tuple[Quote, ...]
    status: Literal["found", "nothing", "skipped", "failed"]

    def public(self) -> Recall:
        return Recall(block.render(self.matches), [block.hit(match) for match in self.matches], self.status)


NOTHING = Found([], (), "skipped")


class Recaller:
    def __init__(self, analyzer: Analyzer, language: str, timeout: float, events: Events) -> None:
        self.indexer = Indexer(analyzer, events)
        self.workers = Workers("recall", 8)
        self._language, self._timeout, self._events = language, timeout, events
        self._breaker = Breaker()

    def search(self, shelf: Shelf, query: Query, limit: int) -> list[Match]:
        cached = self.indexer.index_of(shelf)
        self.indexer.start_encoder(shelf)
        self.indexer.sync(cached, None)
        self.indexer.looked_locally.wait(_SEARCH_SECONDS)
        encoded = self._encoded([cached], query, time.monotonic() + _SEARCH_SECONDS)
        with _locked([cached], None) as indexes:
            from backstory.recall.search import search

            return search(indexes, encoded, limit)

    def recall(
        self, places: Sequence[Place], query: Query, allowance: Allowance, pinned: Sequence[NoteRow], shown: Shown
    ) -> Found:
        """Return the pinned notes that the prompt lacks, and the best of the rest within the budget."""
        query = replace(query, exclude=shown.ids)
        missing = (feed.of_note(note) for note in pinned if note.id not in query.exclude)
        matches = [Match(source, 0, len(source.text), 1.0, "pinned") for source in missing]
        owners: dict[str, str] = {}
        budget = allowance.tokens
        status: Literal["nothing", "skipped", "failed"] = "skipped"
        if query.text.strip() and not is_small_talk(query.text, self._language):
            if matches:
                query = replace(query, exclude={*query.exclude, *(note.id for note in pinned)})
                budget -= tokens.estimate(block.render(matches))
            chosen = self._guarded(places[0].shelf, partial(self._choose, places, query, budget, owners))
            status = "failed" if chosen is None else "nothing"
            matches += (
                match for match in chosen or () if match.score >= allowance.least_score and not shown.repeats(match)
            )
        quotes = tuple(
            Quote(m.source.id, m.start, m.end, round(m.score, 2), owners.get(m.source.id, "")) for m in matches
        )
        return Found(matches, quotes, "found" if matches and status != "failed" else status)

    def _guarded(self, shelf: Shelf, choose: Callable[[], list[Match]]) -> list[Match] | None:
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

    def _choose(self, places: Sequence[Place], query: Query, budget: int, owners: dict[str, str]) -> list[Match]:
        began = time.monotonic()
        cached = self._synced(places, began + self._timeout * _INDEX_BY)
        self.indexer.start_encoder(places[0].shelf)  # only now, since keywords can serve without it
        with _locked(cached, began + self._timeout) as indexes:
            if budget <= 0 or all(_all_excluded(index, query) for index in indexes):
                return []
        self.indexer.looked_locally.wait(_left(began + self._timeout * _ENCODER_BY))
        encoded = self._encoded(cached, query, began + self._timeout * _VECTORS_BY)
        with _locked(cached, began + self._timeout) as indexes:
            from backstory.recall.search import choose

            chosen = choose(indexes, encoded, budget)
            for other in (each for each in cached if each.shelf.name != places[0].shelf.name):
                owners |= {m.source.id: other.shelf.name for m in chosen if m.source.id in other.index.sources}
            return chosen

    def _synced(self, places: Sequence[Place], deadline: float) -> list[ShelfIndex]:
        """Return the indexes that can be searched. One that is still loading serves what it has."""
        cached = [self.indexer.index_of(place.shelf) for place in places]
        behind = {
            self.workers.submit(partial(self.indexer.sync, each, place.version)): (each, place.version)
            for each, place in zip(cached, places, strict=True)
            if not _current(each, place.version)
        }
        done, late = wait(behind, _left(deadline)) if behind else (set(), set())
        for future in done:
            future.result()
        for each, version in map(behind.__getitem__, late):
            if each.loaded:
                raise StoreError(f"The index could not be brought up to date within {self._timeout} s.")
            if each.version < (version or 0):  # it may hold what was erased since
                cached.remove(each)
        return cached

    def _encoded(self, cached: Sequence[ShelfIndex], query: Query, deadline: float) -> "Encoded":
        from backstory.recall.search import keywords_only

        analyzer, breaker = self.indexer.analyzer, self.indexer.embedder_breaker
        results: list[Encoded] = []
        if analyzer.ready and breaker.allows():
            try:
                self.workers.submit(partial(self._encode, cached, query, results)).result(_left(deadline))
            except Exception as error:
                if not results:
                    breaker.failed()
                    self._events.degraded("encoder", error, cached[0].shelf.user)
        for each in cached:
            if each.unsaved or each.index.pending:
                self.indexer.schedule(each.shelf)
        return results[0] if results else keywords_only(analyzer, query)

    def _encode(self, cached: Sequence[ShelfIndex], query: Query, results: list["Encoded"]) -> None:
        from backstory.recall.search import encode_query

        results.append(encode_query(self.indexer.analyzer, query))
        self.indexer.embedder_breaker.succeeded()
        for each in cached:
            with each.locked():
                newest = islice(reversed(each.index.pending.values()), _FRESH_SOURCES)
                fresh = [s for s in newest if s.id not in query.exclude and s.id not in each.refused]
            if fresh:
                self.indexer.derive(each, fresh)


def _current(cached: ShelfIndex, version: int | None) -> bool:
    """Bring the index to the version if that needs only a few of this process's own small commits."""
    if version is None or not cached.loaded or sum(len(commit.puts) for _, commit in list(cached.inbox)) > 100:
        return False
    try:
        with cached.locked(0.005):
            cached.take_inbox(version)
            return cached.version == version
    except TimeoutError:
        return False


def _all_excluded(index: "Index", query: Query) -> bool:
    return len(index.sources) <= len(query.exclude) and index.sources.keys() <= query.exclude


@contextmanager
def _locked(cached: Sequence[ShelfIndex], deadline: float | None) -> Iterator[list["Index"]]:
    with ExitStack() as stack:
        for each in sorted(cached, key=lambda each: each.shelf.name):  # one order, so that two callers cannot deadlock
            stack.enter_context(each.locked(-1 if deadline is None else max(_left(deadline), 0.1)))
        yield [each.index for each in cached]


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
