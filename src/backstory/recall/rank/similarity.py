"""The features that come from vectors. Cosines are on the default encoder's scale."""

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints, ranges, rank
from backstory.recall.embed.meaning import Sense
from backstory.recall.rank.candidates import Candidates
from backstory.recall.rank.evidence import Evidence
from backstory.recall.text import cues

_STEPS = (0, -1, 1, -2, 2)
_CAUSE_BY_COSINE = 0.6  # about what it comes to, for where it cannot be measured


def features(evidence: Evidence, sense: Sense, candidates: Candidates) -> dict[str, Array]:
    near, query = candidates.near, sense.vector
    rows, positions = np.unique(np.concatenate([near[step] for step in _STEPS]), return_inverse=True)
    positions = positions.reshape(len(_STEPS), -1)
    best, whole, cause, directions = _compare(evidence, sense, rows)
    best, whole, own = best[positions], whole[positions], directions[positions[0]]
    has, cause = evidence.index["vectors"][near[0]] > 0, cause[positions[0]]
    both_have = has & (evidence.index["vectors"][near[-1]] > 0)

    promise = best[0] + whole[0] + evidence.cover[near[0]]
    leaders = np.exp(6 * (promise - promise.max())).astype(np.float32)
    lead = np.einsum("i,ij->j", leaders / leaders.sum(), own)
    like_leaders = _dots(own, lead)
    # What all the candidates have in common tells none of them apart.
    common = own.sum(0) / (len(own) + 20)
    typical = _dots(own, common)
    apart = (query - common) / np.linalg.norm(query - common).clip(1e-6)
    distinct = (_dots(own, apart) - common @ apart) / np.sqrt((1 - 2 * typical + common @ common).clip(0.01))
    distinct = np.where(has, distinct, whole[0] - 0.1)
    in_conversation = candidates.best_in_conversation(best[0])
    # What a conversation was about: its candidates and their neighbours together.
    order = np.argsort(evidence.index["conversation"][rows], kind="stable")
    numbers, starts = np.unique(evidence.index["conversation"][rows[order]], return_index=True)
    subjects = np.add.reduceat(directions[order], starts)[numbers.searchsorted(candidates.conversations)]
    subjects /= np.sqrt(np.einsum("ij,ij->i", subjects, subjects)).clip(1e-6)[:, None]
    on_subject, same_project = (
        _scaled(sense, _dots(subjects, each))[candidates.conversation] for each in (query, lead)
    )
    return {
        "subject_cosine": on_subject,
        "subject_gap": on_subject - on_subject.max(),
        "same_project": same_project - same_project.max(),
        "cause": cause,
        "cause_gap": cause - cause.max(),
        "cause_rank": rank(cause),
        "cosine": best[0],
        "cosine_gap": best[0] - best[0].max(),
        "cosine_rank": rank(best[0]),
        "whole": whole[0],
        "whole_gap": whole[0] - whole[0].max(),
        "distinct": distinct - distinct.max(),
        "typical": _scaled(sense, typical).clip(0),
        "cosine_before": best[1],
        "cosine_after": best[2],
        "cosine_two_before": best[3],
        "cosine_two_after": best[4],
        "cosine_answers": best[1] * (evidence.index["cues"][near[-1]] & cues.BIT["asks"] > 0),
        "cosine_window": whole.max(0) - whole.max(),
        "cosine_conversation": in_conversation - best[0].max(),
        "cosine_in_conversation": best[0] - in_conversation,
        "like_the_best": np.where(has, _scaled(sense, like_leaders), best[0]),
        "continues": _scaled(sense, np.einsum("ij,ij->i", own, directions[positions[1]])).clip(0) * both_have,
    }


def passage_cosines(evidence: Evidence, row: int) -> list[float]:
    """Return the cosine of each of a row's vectors."""
    index = evidence.index
    if (sense := evidence.sense) is None:
        return []
    wanted = sense.vector if sense.cause is None else (sense.vector + sense.cause) / 2
    vectors = index.vectors.get(index["first_vector"][row] + np.arange(index["vectors"][row]))
    return list(_scaled(sense, _dots(vectors, wanted)).tolist())


def _compare(evidence: Evidence, sense: Sense, rows: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each row's best passage cosine, its cosine as a whole, its best with the cause, and its unit vector."""
    index, query = evidence.index, sense.vector
    counts = index["vectors"][rows]
    has = counts > 0
    vectors = index.vectors.get(ranges(index["first_vector"][rows], counts))
    starts = counts.cumsum() - counts
    directions = vectors.take(starts, 0, mode="clip")
    directions[~has] = 0
    for extra in range(1, counts.max()):
        longer = np.flatnonzero(counts > extra)
        directions[longer] += vectors[starts[longer] + extra]
    directions /= np.sqrt(np.einsum("ij,ij->i", directions, directions)).clip(1e-6)[:, None]
    # A row without vectors, such as one stored a moment ago, gets the cosine that its words would suggest.
    best = (0.05 + 0.65 * evidence.cover[rows]) * (rows > 0)
    whole = np.where(has, _scaled(sense, _dots(directions, query)), best)
    best[has] = _scaled(sense, np.maximum.reduceat(_dots(vectors, query), starts[has]))
    cause = best * _CAUSE_BY_COSINE
    if sense.cause is not None:
        cause[has] = np.maximum.reduceat(_dots(vectors, sense.cause), starts[has])
    return best, whole, cause, directions


def _scaled(sense: Sense, cosines: Floats) -> Floats:
    factor, offset = sense.scale
    return (cosines * factor + offset).clip(-0.2, 1)


def _dots(matrix: Floats, vector: Floats) -> Floats:
    # Not `@`: BLAS would wake its threads for this, and round a row differently by where it stands.
    return np.einsum("ij,j->i", matrix, vector)  # type: ignore[no-any-return]
