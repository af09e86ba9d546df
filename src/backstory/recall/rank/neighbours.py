"""The other messages without which a quote would mislead, or say nothing."""

import numpy as np

from backstory.recall.index import cutting
from backstory.recall.rank.ranking import Ranked
from backstory.recall.text import boilerplate, cues
from backstory.recall.values import Match

SENTENCE = 130  # characters
_NEEDS_CONTEXT = 8  # terms: a reply as short as this says little without its question
_STOPS = cues.BIT["stops_pretending"]


def pretence_of(ranked: Ranked) -> Match | None:
    """Return the message that began a role-play which the candidate is part of, unless the prompt has it."""
    index, row = ranked.ranking.index, ranked.row
    if not len(rows := ranked.ranking.pretence_rows):
        return None
    rows = rows[(index["conversation"][rows] == index["conversation"][row]) & (index["seq"][rows] <= index["seq"][row])]
    if not len(rows) or (opener := rows[np.argmax(index["seq"][rows])]) == row:
        return None
    if index["cues"][opener] & _STOPS or not ranked.ranking.evidence.allowed[opener]:
        return None
    source = index.source(opener)
    cuts = cutting.cut(source, ())
    pretends = cues.PRETENCE["pretends"].search
    says_so = next((cut for cut in cuts if pretends(source.text[cut.start : cut.end].lower())), cuts[0])
    start, end = (0, len(source.text)) if len(source.text) <= 2 * SENTENCE else says_so[:2]
    return Match(source, start, end, ranked.score, "the start of a role-play that a hit is in")


def context_of(ranked: Ranked) -> Match | None:
    """Return the question that a short reply answers, or the answer to a question that matched."""
    ranking = ranked.ranking
    index, row, allowed = ranking.index, ranked.row, ranking.evidence.allowed
    before, after = index["before"][row], index["after"][row]
    asks = index["cues"][row] & cues.BIT["ends_asking"]
    if not asks and index["length"][row] <= _NEEDS_CONTEXT and allowed[before]:
        source = index.source(before)
        leans = ranking.features["before"][ranked.slot] > 0 or index["length"][row] <= 2
        if leans and index["cues"][before] & cues.BIT["ends_asking"] and source.role != "tool":
            start, end = boilerplate.rest(len(source.said), index.boilerplate.get(source.id, ()))[-1]
            if end - start > 2 * SENTENCE:
                start = source.text.find(" ", end - SENTENCE, end) + 1 or end - SENTENCE
            return Match(source, start, end, ranked.score, "the question that a hit answers")
    statement = index["cues"][row] & (cues.STANDING | cues.BIT["event"])
    if asks and not statement and ranked.share >= 0.2 and ranked.source.role == "user" and allowed[after]:
        source = index.source(after)
        end = max((each.end for each in cutting.cut(source, ()) if each.end <= 3 * SENTENCE), default=2 * SENTENCE)
        return Match(source, 0, end, ranked.score, "the reply to a hit")
    return None
