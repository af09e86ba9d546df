"""What recall is asked, and what it finds."""

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from msgspec import Struct

from backstory.ledger.rows import Quote
from backstory.ledger.shelf import Shelf
from backstory.ledger.sources import Source

_MOSTLY = 0.8


class Query(Struct, frozen=True, kw_only=True):
    """A search. `since` and `until` are inclusive, and a source must have every one of `tags`."""

    text: str
    now: float
    previous: str = ""  # the turn before, which a follow-up leans on
    since: float | None = None
    until: float | None = None
    tags: tuple[str, ...] = ()
    exclude: Set[str] = frozenset()  # ids that are in the prompt already
    speaker: str | None = None  # who is asking, in a group


class Match(Struct, frozen=True):
    """The passage `source.text[start:end]`, how likely it is to be wanted, and why."""

    source: Source
    start: int
    end: int
    score: float
    why: str
    shelf: str = ""  # another user's, if the source is not the asker's own

    @classmethod
    def of(cls, quote: Quote, source: Source) -> "Match":
        return cls(source, quote.start, quote.end, quote.score, "", quote.shelf)

    def quote(self) -> Quote:
        return Quote(self.source.id, self.start, self.end, round(self.score, 2), self.shelf)


class ShelfAt(NamedTuple):
    """A shelf to search, with its version if the caller has just read that."""

    shelf: Shelf
    version: int | None = None


class Allowance(NamedTuple):
    """How much may be recalled, and how sure a match must be."""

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
