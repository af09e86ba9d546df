"""The features that come from time: a period that the query names, and how recent a conversation is."""

import numpy as np

from backstory.recall.arrays import Array, Floats, Ints, share
from backstory.recall.index import analysis
from backstory.recall.rank.candidates import Candidates
from backstory.recall.rank.evidence import Evidence
from backstory.recall.text.dates import DAY


def of_period(evidence: Evidence, rows: Ints) -> dict[str, Array]:
    period, at = evidence.parsed.period, evidence.index["at"][rows]
    start, end = period[:2] if period else (np.inf, np.inf)
    first, last = _mentions(evidence, rows, start, end)
    meant = (first < end) & (last > start)
    return {
        "in_period": (at >= start) & (at < end),
        "near_period": np.exp(-np.maximum(start - at, at - end).clip(0) / (2 * DAY)),
        "after_period": (at >= end) * np.exp(-(at - end).clip(0) / (10 * DAY)),
        "mentions_period": meant,
        "mentions_date": last > 0,
        "off_period": bool(period) & ~meant & ((at < start - DAY) | (at >= end + DAY)),
    }


def of_recency(evidence: Evidence, candidates: Candidates, project: Floats) -> dict[str, Array]:
    """`project` is how surely each candidate's conversation is on the query's subject."""
    asked, newer = evidence.parsed.cues, evidence.newer[candidates.conversations]
    on_subject = np.zeros(len(newer))
    on_subject[candidates.conversation] = project
    order = np.argsort(newer, kind="stable")
    since = np.append(0, on_subject[order].cumsum())[newer[order].searchsorted(newer)][candidates.conversation]
    newer = newer[candidates.conversation]
    recent, leading = 1 / np.sqrt(1 + newer), share(project / (1 + since))
    return {
        "recent": recent,
        "last_few": np.exp(-newer / 10),
        "project": project,
        "project_since": np.log1p(since),
        "latest_of_project": leading,
        "resumes_latest": leading * max(asked["resumes"], asked["last_time"]),
        "last_time_newest": (newer == 0) & bool(asked["last_time"]),
    }


def _mentions(evidence: Evidence, rows: Ints, start: float, end: float) -> tuple[Floats, Floats]:
    """Return the times that the rows speak of. They are indexed as if said in UTC, so near ones are read again."""
    index, zone = evidence.index, evidence.parsed.query.zone
    first, last = index["mention_start"][rows], index["mention_end"][rows]
    near = (first < end + 2 * DAY) & (last > start - 2 * DAY) & (zone != "UTC")
    for slot in np.flatnonzero(near).tolist():
        source, language = index.source(rows[slot]), index.languages[index["language"][rows[slot]]]
        first[slot], last[slot] = analysis.mention(source.text, language, source.at, zone)
    return first, last
