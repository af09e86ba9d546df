"""What recall is asked, and what it finds."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from backstory.ledger.rows import NOT_SAID, Passage, Quote, Section
from backstory.ledger.shelf import Shelf
from backstory.ledger.sources import Source
from backstory.recall.text.credentials import masked
from backstory.recall.text.framing import frame
from backstory.runtime.cached import cached_property

_CUT, _IN_ROLE = "…", "[in a role-play] "
_MOSTLY = 0.8
_LEAST_PIECE = 12  # characters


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
    zone: str = "UTC"  # whose days its dates mean
    log_key: str = ""  # of the conversation that it is asked in, which is not "last time"


class Match(Struct, frozen=True, dict=True):
    """The passage `source.text[start:end]`, how likely it is to be wanted, and why."""

    source: Source
    start: int
    end: int
    score: float
    why: str
    shelf: str = ""  # another user's, if the source is not the asker's own
    section: Section = "recalled"
    in_role: bool = False  # said in a role-play, whose start does not come with it

    @classmethod
    def of(cls, quote: Quote, source: Source) -> "Match":
        return cls(source, quote.start, quote.end, quote.score, "", quote.shelf, quote.section)

    @cached_property
    def words(self) -> str:
        """The quoted words, with the line of their message that says whose they are."""
        text, own = self.source.text, (self.start, self.end)
        is_part = self.end - self.start < len(text) and self.source.role == "user" and self.section == "recalled"
        first, last = sorted([own, (frame(text, *own) if is_part else None) or own])
        apart = text[first[1] : last[0]].strip()
        stretches = [first, last] if apart else [(first[0], max(first[1], last[1]))]
        quoted = f" {_CUT} ".join(masked(text, *stretch).strip() for stretch in stretches)
        before, after = text[: first[0]].strip(), text[stretches[-1][1] :].strip()
        return _IN_ROLE * self.in_role + _CUT * bool(before) + quoted + _CUT * bool(after)

    def quote(self) -> Quote:
        return Quote(self.source.id, self.start, self.end, round(self.score, 2), self.shelf, self.section)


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

    ids: Set[str] = frozenset()  # of whole entries and notes
    passages: Mapping[str, Sequence[Passage]] = {}  # of the others, by id

    @classmethod
    def of(cls, entry_ids: Iterable[str], quoted: Iterable[Match]) -> "Shown":
        return cls().plus(quoted, entry_ids=entry_ids)

    def plus(
        self, quoted: Iterable[Match] = (), passages: Iterable[Passage] = (), entry_ids: Iterable[str] = ()
    ) -> "Shown":
        ids, parts = set(entry_ids), list(passages)
        for match in (match for match in quoted if match.section not in NOT_SAID):
            if match.end - match.start >= len(match.source.text) * _MOSTLY:
                ids.add(match.source.id)
            else:
                parts.append(Passage(match.source.id, match.start, match.end))
        by_id = dict(self.passages)
        for passage in parts:
            by_id[passage.id] = [*by_id.get(passage.id, ()), passage]
        if not ids:
            return Shown(self.ids, by_id)
        ids.update(self.ids)
        return Shown(ids, by_id)

    def has(self, passage: Passage) -> bool:
        """Tell whether most of the passage is there."""
        if passage.id in self.ids:
            return True
        start, end = passage.start, passage.end
        others = self.passages.get(passage.id)
        return bool(others and 2 * sum(other.overlap(start, end) for other in others) > end - start)

    def has_any(self, passages: Iterable[Passage]) -> bool:
        ids, parts = self
        return any(map(self.has, [passage for passage in passages if passage.id in ids or passage.id in parts]))

    def pieces(self, source_id: str, start: int, end: int) -> list[tuple[int, int]]:
        """Return the stretches of a passage that are not there, but for scraps."""
        if source_id in self.ids:
            return []
        pieces, whole = [], end - start
        for other in sorted(self.passages.get(source_id, ()), key=lambda other: other.start):
            if other.overlap(start, end):
                pieces.append((start, other.start))
                start = other.end
        return [(first, last) for first, last in (*pieces, (start, end)) if last - first >= min(whole, _LEAST_PIECE)]

    def rest(self, match: Match) -> list[Match]:
        """Return the stretches of a match that are not there, if most of the match is new."""
        if self.has(Passage(match.source.id, match.start, match.end)):
            return []
        pieces = self.pieces(match.source.id, match.start, match.end)
        return [match] if pieces == [(match.start, match.end)] else [replace(match, start=a, end=b) for a, b in pieces]
