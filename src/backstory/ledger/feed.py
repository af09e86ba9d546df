"""Hands all of a shelf's sources to an index: a page at a time, and from then on as they change."""

from collections.abc import Mapping
from typing import NamedTuple

from backstory.ledger import derivations, sources
from backstory.ledger.conversations.log import Tally
from backstory.ledger.rows import Erasure
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import FIRST_PAGE, Shelf, Written, next_page_size
from backstory.ledger.sources import Source
from backstory.stores.protocol import Row


class Page(NamedTuple):
    sources: list[Source]
    analyses: dict[str, bytes]  # of the sources that have one stored


class Change(NamedTuple):
    erasures: list[Erasure]
    sources: dict[str, Source | None]  # None for one that is no longer live
    analyses: dict[str, bytes]


class Feed:
    """Has handed over every change up to `version`. Its analyses are those made under one `signature`."""

    def __init__(self, shelf: Shelf, signature: str) -> None:
        self._shelf, self._signature = shelf, signature
        snapshot = shelf.read()
        self.version, self._epoch, self._era = snapshot.version, snapshot.epoch, shelf.era
        heads = {log_key: head for log_key, (head, _) in shelf.heads().items()}
        self._conversations = {log_key: head.id for log_key, head in heads.items()}
        self._fitting = FIRST_PAGE
        self._tally = Tally(shelf, heads)
        self._unread = [keys.under("note"), keys.under("log")]

    @property
    def is_void(self) -> bool:
        """The shelf has been restored since."""
        return self._era != self._shelf.era

    def next_page(self, most: int = 2**31) -> Page | None:
        if not self._unread:
            self._tally.check()
            return None
        span, limit = self._unread[0], min(most, self._fitting)
        [rows] = self._shelf.read(spans=[span._replace(limit=limit)]).spans
        self._unread[:1] = [span._replace(start=rows[-1][0] + "!")] if len(rows) == limit else []
        self._fitting = next_page_size(self._fitting, rows) if rows else self._fitting
        self._tally.add(rows)
        live = list(filter(None, sources.in_rows(rows, self._conversations).values()))
        return Page(live, derivations.analyses(self._shelf, self._signature, [source.id for source in live]))

    def read_changes(self) -> Change | None:
        """Return all that was written since, or None if the store was restored or emptied."""
        snapshot = self._shelf.read(since=self.version)
        if self.is_void:
            return None
        change = self._change(snapshot.changes)
        self.version, self._epoch = snapshot.version, snapshot.epoch
        return change

    def take(self, written: Written) -> Change | None:
        """Return what this process's own commit changed, if it is the very next one."""
        version, commit = written
        if version != self.version + 1:
            return None
        change = self._change([(key, version, body) for key, body in commit.puts.items()])
        self.version, self._epoch = version, commit.epoch + commit.withdraws
        return change

    def to_save(self, analyses: Mapping[str, bytes]) -> derivations.Unsaved:
        """Return a write of the analyses that fails if anything is erased after the last change handed over."""
        return derivations.Unsaved(self._shelf, self._epoch, self._signature, dict(analyses))

    def _change(self, rows: list[Row]) -> Change:
        self._conversations |= sources.conversations_in(rows)
        return Change(
            [decode(row, Erasure) for row in rows if keys.kind_of(row[0]) == "erasure"],
            sources.in_rows(rows, self._conversations),
            derivations.analyses_in(rows, self._signature),
        )
