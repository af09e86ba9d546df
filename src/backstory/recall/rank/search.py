"""The two things asked of an index: a ranked search, and the choice of what a turn injects."""

from collections.abc import Sequence

from backstory.recall.index.table import Index
from backstory.recall.rank import networks
from backstory.recall.rank.candidates import gather
from backstory.recall.rank.evidence import Evidence
from backstory.recall.rank.features import Description, describe
from backstory.recall.rank.parsing import Parsed
from backstory.recall.rank.ranking import Ranking
from backstory.recall.rank.selection import select
from backstory.recall.values import Match

_HIT_CHARACTERS = 500
_DEPTH = 50  # any limit up to this ranks the same candidates


def search(indexes: Sequence[Index], parsed: Parsed, limit: int) -> list[Match]:
    """Return the best matches, best first."""
    ranked = [each for ranking in _rank(indexes, parsed, -(-limit // _DEPTH)) for each in ranking.best(limit)]
    return [each.match(_HIT_CHARACTERS) for each in sorted(ranked, key=lambda each: -each.score)[:limit]]


def choose(indexes: Sequence[Index], parsed: Parsed, budget: int) -> list[Match]:
    """Return the matches worth injecting, which render within `budget` tokens. Often there are none."""
    return select(_rank(indexes, parsed, 1), parsed, budget)


def examine(index: Index, parsed: Parsed, depth: int = 1) -> tuple[Evidence, Description] | None:
    """Return what there is to rank the index's candidates by, if it has any."""
    if not index.sources or not parsed.focus:
        return None
    evidence = Evidence(index, parsed)
    candidates = gather(evidence, depth)
    return (evidence, describe(evidence, candidates)) if len(candidates.rows) else None


def _rank(indexes: Sequence[Index], parsed: Parsed, depth: int) -> list[Ranking]:
    examined = (examine(index, parsed, depth) for index in dict.fromkeys(indexes))
    return [Ranking(evidence, described, networks.fitted()) for evidence, described in filter(None, examined)]
