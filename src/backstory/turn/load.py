"""The first step: a conversation's tail, from a cache that one read of the store checks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from backstory.ledger.conversations.log import Log, View
from backstory.ledger.shelf import FIRST_PAGE, Shelf
from backstory.ledger.standing import Standing, Wanted
from backstory.recall.values import ShelfAt
from backstory.runtime.lru import Lru
from backstory.turn import tail as tails
from backstory.turn.tail import Tail

_CACHE_BYTES = 128 * 2**20

Epochs = tuple[tuple[str, int, int], ...]  # each after its shelf's name and era


@dataclass(frozen=True, slots=True)
class Loaded:
    tail: Tail
    standing: Standing
    shelves: list[ShelfAt]  # to recall from, the owner's first
    epochs: Epochs  # of the shelves that the tail and its quotes were read from


class Tails:
    def __init__(self) -> None:
        self._cache: Lru[str, tuple[Tail, Epochs]] = Lru(_CACHE_BYTES)

    def load(self, log: Log, also: Sequence[Shelf], limit: int, wanted: Wanted) -> Loaded:
        """Return enough for a window of `limit` tokens, with what is wanted of the user's standing."""
        tail, known = self._cache.get(_name(log)) or (None, ())
        news = log.news(tail.view.head.last if tail else None, wanted, FIRST_PAGE)
        view, others = news.view, [(shelf, shelf.read()) for shelf in also]
        epochs = tuple((shelf.name, shelf.era, seen.epoch) for shelf, seen in others)
        epochs += ((log.shelf.name, log.shelf.era, view.epoch),)
        if not (tail and known == epochs and _has_only_grown(tail, view, limit)):
            self.keep(tail := tails.read(log, view, limit, also), epochs)
        elif tail.view[1:] != view[1:]:
            self.keep(tail := tail.with_records(view, news.records, also), epochs)
        shelves = [ShelfAt(log.shelf, view.version), *(ShelfAt(shelf, seen.version) for shelf, seen in others)]
        return Loaded(tail, news.standing, shelves, epochs)

    def keep(self, tail: Tail, epochs: Epochs) -> None:
        self._cache.put(_name(tail.log), (tail, epochs), tail.nbytes)


def _has_only_grown(cached: Tail, view: View, limit: int) -> bool:
    """Tell whether the conversation has only gained entries since it was cached, and no more than one read returns."""
    old, new = cached.view.head, view.head
    return (
        (old.digest, old.trim, old.amendments) == (new.digest, new.trim, new.amendments)
        and (cached.view.epoch, cached.view.version) <= (view.epoch, view.version)
        and 0 <= new.last - old.last <= FIRST_PAGE
        and limit <= cached.reach
        and time.time() < cached.expires
    )


def _name(log: Log) -> str:
    return log.shelf.name + log.key
