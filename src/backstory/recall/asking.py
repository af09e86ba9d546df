"""Takes a query to the indexes. Its vector is made on another thread, in time, while its words are looked up."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from backstory.events import Events
from backstory.ledger.shelf import Shelf
from backstory.recall.embed.model import Model
from backstory.recall.embed.onnx import head_start
from backstory.recall.index.analyzer import Analyzer
from backstory.recall.index.background import Indexer
from backstory.recall.index.synced import SyncedIndex
from backstory.recall.text import boilerplate
from backstory.recall.values import Query
from backstory.runtime.breaker import PAUSED
from backstory.runtime.workers import Workers

if TYPE_CHECKING:
    from backstory.recall.embed.meaning import Sense
    from backstory.recall.index.table import Index
    from backstory.recall.rank.evidence import Evidence
    from backstory.recall.rank.parsing import Parsed

_FRESH_SOURCES = 16  # this many of the newest sources get their vectors during a search, if they have none yet


class Deadlines(NamedTuple):
    """On the monotonic clock."""

    encoder: float  # for one that is loading
    vectors: float
    indexes: float | None  # for their locks


class Asked(NamedTuple):
    parsed: "Parsed"
    model: Model | None
    sense: "Future[Sense] | None"


class Asker:
    def __init__(self, analyzer: Analyzer, indexer: Indexer, workers: Workers, events: Events) -> None:
        self._analyzer, self._indexer, self._workers, self._events = analyzer, indexer, workers, events

    def ask(self, synced: Sequence[SyncedIndex], query: Query, by: Deadlines) -> Asked:
        """Read the query, less the boilerplate that the first index knows, and start on its vector."""
        from backstory.recall.rank import parsing

        repeated = synced[0].index.repeated
        text, previous = (boilerplate.without(t, boilerplate.find(t, repeated)) for t in (query.text, query.previous))
        language = self._language(focus := parsing.focus_of(text), by.encoder)
        parsed = parsing.parse(replace(query, text=text, previous=previous), focus, language)
        model = self._analyzer.models.of(language)
        self._indexer.fetch(synced[0].shelf, model)
        if not (model and parsed.focus and model.looked_locally.wait(left(by.encoder))):
            return Asked(parsed, None, None)
        if not model.ready:
            return Asked(parsed, None, None)
        if not self._indexer.embedder_breaker.allows(synced[0].shelf.name):
            self._events.degraded("encoder", PAUSED, synced[0].shelf.user)
            return Asked(parsed, None, None)
        speakers = [name for each in synced for name in list(each.index.speakers)]
        embedded = parsing.to_embed(parsed, speakers, bool(model.built_in))
        with head_start() if model.is_local else nullcontext():
            return Asked(parsed, model, self._workers.submit(lambda: model.meaning.of_query(embedded)))

    @contextmanager
    def evidence(self, synced: Sequence[SyncedIndex], asked: Asked, by: Deadlines) -> Iterator[list["Evidence"]]:
        """Hold the indexes, with what each has for the query. They are not held while the embedder is waited for."""
        from backstory.recall.rank.evidence import Evidence

        with locked(synced, by.indexes) as indexes:
            by_words = {index: Evidence(index, asked.parsed) for index in indexes}
        if sense := self._sense(synced[0].shelf, asked, by.vectors):
            with suppress(Exception):  # keywords find these sources until the background has their vectors
                self._embed_newest(synced, asked.parsed.query, by.vectors)
        for each in synced:
            if each.has_work:
                self._indexer.schedule(each.shelf)
        with locked(synced, by.indexes) as indexes:
            current = {index: each for index, each in by_words.items() if each.revision == index.revision}
            found = (current.get(index) or Evidence(index, asked.parsed) for index in dict.fromkeys(indexes))
            yield [each.with_sense(sense) for each in found if each.index.sources and asked.parsed.focus]

    def _language(self, text: str, deadline: float) -> str:
        """The detector takes half a second to load, the first time that it is needed."""
        from backstory.recall.text import detection

        assumed = self._analyzer.language
        if language := detection.at_a_glance(text, assumed):
            return language
        with suppress(TimeoutError):
            return self._workers.submit(partial(detection.language_of, text, assumed)).result(left(deadline))
        return assumed

    def _sense(self, shelf: Shelf, asked: Asked, deadline: float) -> "Sense | None":
        if asked.sense is None:
            return None
        try:
            sense = asked.sense.result(left(deadline))
        except Exception as error:
            self._indexer.embedder_breaker.failed(shelf.name)
            self._events.degraded("encoder", error, shelf.user)
            return None
        self._indexer.embedder_breaker.succeeded(shelf.name)
        return sense

    def _embed_newest(self, synced: Sequence[SyncedIndex], query: Query, deadline: float) -> None:
        for each in synced:
            with each.locked(left(deadline)):
                newest = islice(reversed(each.index.pending.values()), _FRESH_SOURCES)
                fresh = [
                    source for source in newest if source.id not in query.exclude and each.can_have_vectors(source)
                ]
            if fresh:
                self._workers.submit(partial(self._indexer.derive, each, fresh)).result(left(deadline))


@contextmanager
def locked(synced: Sequence[SyncedIndex], deadline: float | None) -> Iterator[list["Index"]]:
    with ExitStack() as stack:
        for each in sorted(synced, key=lambda each: each.shelf.name):  # one order, so that two callers cannot deadlock
            stack.enter_context(each.locked(-1 if deadline is None else max(left(deadline), 0.1)))
        yield [each.index for each in synced]


def left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)
