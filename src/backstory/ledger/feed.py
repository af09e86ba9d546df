"""Hands all of a shelf's sources to an index: a page at a time, and from then on as they change."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from backstory.ledger import derivations, packs, sources
from backstory.ledger.conversations.log import Tally
from backstory.ledger.rows import Erasure, Packing, Stretch
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import FIRST_PAGE, Shelf, Written, next_page_size
from backstory.ledger.sources import Source
from backstory.stores.protocol import Row, Span

_ROWS_IN_A_SPAN = 16
_PACKED = 16 * 2**20  # characters, over which entries are too large to gain from it


class Page(NamedTuple):
    sources: list[Source]
    analyses: dict[str, bytes]  # of the sources that have one stored


class Packed(NamedTuple):
    body: bytes
    packing: Packing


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
        self._heads = {log_key: head for log_key, (head, _) in shelf.heads().items()}
        self._conversations = {log_key: head.id for log_key, head in self._heads.items()}
        self.size = sum(head.last for head in self._heads.values() if head.id)
        self._packs, self._stale = packs.current(shelf, signature, self._heads)
        self._fitting, self._tally = FIRST_PAGE, Tally(shelf, self._heads)
        self._unpacked = list(packs.left_out(self._packs.values(), self._heads))
        self._unread = deque(
            [keys.under("note"), *(map(_span, self._unpacked) if self._packs else [keys.under("log")])]
        )
        self._tally.skip(stretch for packing in self._packs.values() for stretch in packing.stretches)

    @property
    def is_void(self) -> bool:
        """The shelf has been restored since."""
        return self._era != self._shelf.era

    def next_pack(self) -> Packed | None:
        """Pages leave out what packs have. A caller that takes no pack gets only what has yet to be packed."""
        while self._packs:
            name, packing = self._packs.popitem()
            if body := packs.read(self._shelf, name, packing):
                return Packed(body, packing)
            self.unpack(packing)
        return None

    def unpack(self, packing: Packing) -> None:
        """Have a pack's entries come in pages after all."""
        self._unread += map(_span, packing.stretches)

    def next_page(self, most: int = 2**31) -> Page | None:
        if not self._unread:
            self._tally.check()
            return None
        limit = min(most, self._fitting)
        spans = [self._unread.popleft() for _ in range(min(len(self._unread), limit // _ROWS_IN_A_SPAN or 1))]
        limit //= len(spans)
        found = self._shelf.read(spans=[span._replace(limit=limit) for span in spans]).spans
        more = [
            span._replace(start=each[-1][0] + "!")
            for span, each in zip(spans, found, strict=True)
            if len(each) == limit
        ]
        self._unread.extendleft(reversed(more))
        rows = list(chain.from_iterable(found))
        self._fitting = next_page_size(self._fitting, rows) if rows else self._fitting
        self._tally.add(rows)
        return self._page(rows)

    def pack(self, size: int, encode: Callable[[Page], bytes]) -> Iterator[None]:
        """Store what no pack has, in packs of `size` entries. It yields after each, and stops if a commit fails."""
        packs.drop(self._shelf, self._epoch, self._stale)
        for lot in packs.in_lots(self._unpacked, size):
            if sum(each.through - each.after for each in lot) < size:
                return
            page = self._page(list(chain.from_iterable(self._shelf.read(spans=list(map(_span, lot))).spans)))
            is_ready = len(page.analyses) == len(page.sources) > 0 and sum(len(s.text) for s in page.sources) < _PACKED
            if is_ready and not packs.save(self._shelf, self._epoch, Packing(self._signature, lot), encode(page)):
                return
            yield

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

    def _page(self, rows: list[Row]) -> Page:
        live = list(filter(None, sources.in_rows(rows, self._conversations).values()))
        return Page(live, derivations.analyses(self._shelf, self._signature, [source.id for source in live]))

    def _change(self, rows: list[Row]) -> Change:
        self._conversations |= sources.conversations_in(rows)
        return Change(
            [decode(row, Erasure) for row in rows if keys.kind_of(row[0]) == "erasure"],
            sources.in_rows(rows, self._conversations),
            derivations.analyses_in(rows, self._signature),
        )


def _span(stretch: Stretch) -> Span:
    return keys.between("log", stretch.log_key, stretch.after, stretch.through)
