"""The first step: a conversation's tail, from a cache that one read of the store checks."""

import time
from dataclasses import dataclass

from backstory.ledger.conversations.log import Log, View
from backstory.ledger.rows import NoteRow
from backstory.ledger.shelf import FIRST_PAGE
from backstory.recall.values import ShelfAt
from backstory.runtime.lru import Lru
from backstory.turn import tail as tails
from backstory.turn.request import Scope
from backstory.turn.tail import Tail

_CACHE_BYTES = 128 * 2**20

Epochs = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class Loaded:
    tail: Tail
    pinned: list[NoteRow]
    shelves: list[ShelfAt]  # to recall from, the owner's first
    others: Epochs  # of the other shelves that the tail's quotes were read from


class Tails:
    def __init__(self) -> None:
        self._cache: Lru[str, tuple[Tail, Epochs]] = Lru(_CACHE_BYTES)

    def load(self, scope: Scope, limit: int, *, pinned: bool) -> Loaded:
        """Return enough for a window of `limit` tokens, and on request the user's pinned notes."""
        log = scope.log
        tail, known = self._cache.get(_name(log)) or (None, ())
        news = log.news(tail.view.head.last if tail else None, limit=FIRST_PAGE, pinned=pinned and bool(scope.user))
        view, others = news.view, [(shelf, shelf.read()) for shelf in scope.also]
        epochs = tuple((shelf.name, seen.epoch) for shelf, seen in others)
        if not (tail and known == epochs and _has_only_grown(tail, view, limit)):
            self.keep(tail := tails.read(log, view, limit, scope.also), epochs)
        elif tail.view[1:] != view[1:]:
            self.keep(tail := tail.with_records(view, news.records, scope.also), epochs)
        shelves = [ShelfAt(log.shelf, view.version), *(ShelfAt(shelf, seen.version) for shelf, seen in others)]
        return Loaded(tail, news.pinned, shelves, epochs)

    def keep(self, tail: Tail, others: Epochs) -> None:
        self._cache.put(_name(tail.log), (tail, others), tail.nbytes)

    def drop(self, log: Log) -> None:
        self._cache.drop(_name(log))


def _has_only_grown(cached: Tail, view: View, limit: int) -> bool:
    """Tell whether the conversation has only gained entries since it was cached, and no more than one read returns."""
    old, new = cached.view.head, view.head
    return (
        (cached.view.epoch, old.digest, old.trim) == (view.epoch, new.digest, new.trim)
        and cached.view.version <= view.version
        and 0 <= new.last - old.last <= FIRST_PAGE
        and limit <= cached.reach
        and time.time() < cached.expires
    )


def _name(log: Log) -> str:
    return log.shelf.name + log.key
