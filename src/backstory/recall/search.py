"""The two things asked of an index: a ranked search, and the choice of what a turn injects."""

from collections.abc import Sequence

from backstory.recall import ranker
from backstory.recall.candidates import gather
from backstory.recall.evidence import Evidence
from backstory.recall.features import Candidates
from backstory.recall.index import Index
from backstory.recall.question import Encoded, encode_query, keywords_only
from backstory.recall.ranking import Ranking
from backstory.recall.selection import select
from backstory.recall.source import Match

__all__ = ["Encoded", "choose", "encode_query", "keywords_only", "search"]

_HIT_CHARACTERS = 500
_DEPTH = 50  # any limit up to this ranks the same candidates


def search(indexes: Sequence[Index], encoded: Encoded, limit: int) -> list[Match]:
    """Return the best matches, best first."""
    found = [each for ranking in _rank(indexes, encoded, -(-limit // _DEPTH)) for each in ranking.found(limit)]
    return [each.match(_HIT_CHARACTERS) for each in sorted(found, key=lambda each: -each.score)[:limit]]


def choose(indexes: Sequence[Index], encoded: Encoded, budget: int) -> list[Match]:
    """Return the matches worth injecting, which render within `budget` tokens. Often there are none."""
    return select(_rank(indexes, encoded, 1), budget)


def candidates(index: Index, encoded: Encoded, depth: int = 1) -> Candidates | None:
    """Return the index's candidates for a query, if it has any."""
    if not index.sources or not encoded.focus:
        return None
    evidence = Evidence(index, encoded)
    rows = gather(evidence, depth)
    return Candidates(evidence, rows) if len(rows) else None


def _rank(indexes: Sequence[Index], encoded: Encoded, depth: int) -> list[Ranking]:
    each = (candidates(index, encoded, depth) for index in dict.fromkeys(indexes))
    return [Ranking(found, ranker.fitted()) for found in each if found]
