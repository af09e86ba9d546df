"""The two things asked of an index: a ranked search, and the choice of what a turn injects."""

from collections.abc import Sequence

from msgspec.structs import replace

from backstory.recall.rank import networks
from backstory.recall.rank.candidates import gather
from backstory.recall.rank.evidence import Evidence
from backstory.recall.rank.features import Description, describe
from backstory.recall.rank.neighbours import pretence_of
from backstory.recall.rank.ranking import Ranking
from backstory.recall.rank.selection import select
from backstory.recall.values import Match

_HIT_CHARACTERS = 500
_DEPTH = 50  # any limit up to this ranks the same candidates


def search(evidence: Sequence[Evidence], limit: int) -> list[Match]:
    """Return the best matches, best first. There is evidence from each index."""
    ranked = [each for ranking in _rank(evidence, -(-limit // _DEPTH)) for each in ranking.best(limit)]
    best = sorted(ranked, key=lambda each: -each.score)[:limit]
    return [replace(each.match(_HIT_CHARACTERS), in_role=pretence_of(each) is not None) for each in best]


def choose(evidence: Sequence[Evidence], budget: int) -> list[Match]:
    """Return the matches worth injecting, which render within `budget` tokens. Often there are none."""
    rankings = _rank(evidence, 1)
    return select(rankings, rankings[0].parsed, budget) if rankings else []


def examine(evidence: Evidence, depth: int = 1) -> Description | None:
    """Return what there is to rank an index's candidates by, if it has any."""
    candidates = gather(evidence, depth)
    return describe(evidence, candidates) if len(candidates.rows) else None


def _rank(evidence: Sequence[Evidence], depth: int) -> list[Ranking]:
    return [Ranking(each, described, networks.fitted()) for each in evidence if (described := examine(each, depth))]
