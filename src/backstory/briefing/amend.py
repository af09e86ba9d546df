"""Mends what a search recalled. It adds the facts that a request needs by their kind, and any fact's newer version."""

from collections.abc import Iterator, Sequence

from backstory.briefing.compose import lacking, quote_of, quoted
from backstory.briefing.profile import Known, Profile
from backstory.ledger import ids
from backstory.ledger.rows import Passage
from backstory.ledger.shelf import Shelf
from backstory.recall import block
from backstory.recall.service import Understood
from backstory.recall.values import Allowance, Match, Shown

_NEEDED = 0.05  # the chance, from which a fact is recalled by its kind
_NEEDED_SHARE = 0.45  # of recall's tokens, at most
_WORTH_BESIDE_A_FACT = 0.1  # of the likeliest fact's score, under which a search's match is left out
_DATED_TOKENS = 13  # of a line's date and label
_SURE_AT = 4  # a chance is that of being the one fact that a request was written for, so it is scaled up


def needed(
    profile: Profile, request: Understood, speaker: str | None, briefed: Sequence[Known], shown: Shown, room: int
) -> list[tuple[Known, float]]:
    """Return the facts that the request needs and the prompt lacks, likeliest first, with their scores."""
    known = profile.known
    if len(known) <= len(briefed) or not (request.is_english or request.vector is not None):
        return []
    skipped, chosen, room = set(map(id, briefed)), [], int(room * _NEEDED_SHARE)
    for chance, i in profile.needs.likeliest(request.text if request.is_english else "", request.vector, _NEEDED):
        said = known[i].statement
        if said.tokens + _DATED_TOKENS > room or said.pinned or id(known[i]) in skipped:
            continue
        is_asker = speaker is None or said.speaker in (speaker, None)
        is_pasted = any(said.passage.overlap(*each) for each in request.boilerplate.get(said.passage.id, ()))
        if is_asker and not is_pasted and lacking([known[i]], shown):
            chosen.append((known[i], min(chance * _SURE_AT, 1)))
            room -= said.tokens + _DATED_TOKENS
    return chosen


def without_repeats(profile: Profile, matches: list[Match], shown: Shown) -> list[Match]:
    """Return the matches less the passages that say again a fact which the prompt has."""
    pairs = (pair for match in matches if match.why != "pinned" for pair in profile.repeated.get(match.source.id, ()))
    if not (again := [passage for passage, known in pairs if shown.has_any(known.passages)]):
        return matches
    shown = shown.plus(passages=again)
    return [rest for match in matches for rest in ([match] if match.why == "pinned" else shown.rest(match))]


def amended(
    shelf: Shelf,
    profile: Profile,
    matches: list[Match],
    facts: Sequence[tuple[Known, float]],
    shown: Shown,
    allowance: Allowance,
    zone: str,
) -> list[Match]:
    """Return pinned notes, the needed facts and then the search's matches, as far as they fit with their successors."""
    searched = Shown().plus(matches)
    facts = [(known, score) for known, score in facts if score >= allowance.least_score and lacking([known], searched)]
    least = _WORTH_BESIDE_A_FACT * max((score for _, score in facts), default=0)
    matches = [match for match in matches if match.score >= least]
    passages = [*(known.statement.passage for known, _ in facts), *(p for match in matches for p in _passages(match))]
    newer = [known for passage in passages for known in _successors(profile, passage, shown)]
    if not (facts or newer):
        return matches
    reasons = {quote_of(known, "recalled"): "a later word on the same" for known in newer}
    reasons |= {quote_of(known, "recalled", score): f"a lasting fact: {known.kind}" for known, score in facts}
    added = {_passage(match): match for match in quoted(shelf, reasons)}
    pinned = [match for match in matches if match.why == "pinned"]
    chosen, room = list(pinned), block.Room(allowance.tokens, zone)
    room.take(pinned, anyway=True)
    for match in [*filter(None, (added.get(known.statement.passage) for known, _ in facts)), *matches[len(pinned) :]]:
        if not (rest := [piece for part in shown.rest(match) for piece in Shown.of((), chosen).rest(part)]):
            continue
        successors = [known for passage in _passages(match) for known in _successors(profile, passage, shown)]
        wanted = {known.statement.passage for known in lacking(successors, Shown.of((), [*chosen, *rest]))}
        later = [added[passage] for passage in added if passage in wanted]
        # Where there is no room for both, the newer alone is what is true.
        if wanted <= added.keys():
            chosen += next((together for together in ([*rest, *later], later) if room.take(together)), [])
    return chosen


def _passage(match: Match) -> Passage:
    return Passage(match.source.id, match.start, match.end)


def _passages(match: Match) -> list[Passage]:
    """Return what a match tells of. An answer is taken to echo all of the message before it."""
    if match.source.role == "assistant" and (entry := ids.parse_entry_id(match.source.id)):
        return [Passage(ids.entry_id(entry[0], entry[1] - 1), 0, 2**31)]
    return [_passage(match)]


def _successors(profile: Profile, passage: Passage, shown: Shown) -> Iterator[Known]:
    for newer in profile.newer_than(passage):
        yield from lacking(profile.with_newer(newer), shown)
