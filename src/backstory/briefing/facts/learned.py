"""Learned facts take the place of the sentences that they quote, and replace older ones."""

from collections import defaultdict

import numpy as np

from backstory.briefing.facts.groups import Group
from backstory.briefing.facts.statement import Statement
from backstory.ledger.rows import Passage
from backstory.recall.text import related

_TELLING = 0.55  # the rarity of "fish" or "milk", and not of "by the way"


def in_place_of_quoted(groups: list[Group]) -> list[Group]:
    """Fold each quoted fact into the newest learned one that quotes it."""
    quoting: dict[str, list[tuple[Passage, Statement, int]]] = defaultdict(list)
    for position, group in enumerate(groups):
        for each in group.statements:
            if each.basis:
                quoting[each.basis.id].append((each.basis, each, position))
    kept = dict(enumerate(groups))
    for position, group in enumerate(groups if quoting else ()):
        for said in group.statements:
            start, end = said.passage.start, said.passage.end
            over = [each for each in quoting.get(said.passage.id, ()) if each[0].overlap(start, end)]
            if over and not (group.kind in ("health", "diet") and _says_more(said, over)):
                heir = over[-1][2]
                kept[heir] = kept[heir]._replace(statements=kept[heir].statements + kept.pop(position).statements)
                break
    return list(kept.values())


def _says_more(said: Statement, over: list[tuple[Passage, Statement, int]]) -> bool:
    """A sentence may hold two facts, of which the learner kept one. An allergy must not be lost so."""
    covered = np.frombuffer(b"".join(each.covers for _, each, _ in over), "<u4")
    return bool((related.rarity(np.setdiff1d(np.frombuffer(said.terms, "<u4"), covered)) >= _TELLING).any())


def without_replaced(groups: list[Group]) -> tuple[list[Group], dict[str, tuple[Passage, ...]]]:
    """Return the groups that no learned fact made untrue, and by each one's id the passages that it replaced.

    Only a later fact of the same speaker does so, and only the user retires a note.
    """
    holders: dict[str, list[tuple[Passage, int]]] = defaultdict(list)
    for position, group in enumerate(groups if any(each.replaces for g in groups for each in g.statements) else ()):
        for passage in () if group.is_note else group.passages:
            holders[passage.id].append((passage, position))
    replaced: dict[str, tuple[Passage, ...]] = {}
    gone: set[int] = set()
    for position, group in enumerate(groups):
        named = (passage for each in group.statements for passage in each.replaces)
        older = {i for p in named for own, i in holders.get(p.id, ()) if i < position and own.overlap(p.start, p.end)}
        older = {i for i in older if groups[i].newest.speaker == group.newest.speaker}
        if older:
            passages = (
                p for i in sorted(older, reverse=True) for p in groups[i].passages + replaced.get(groups[i].id, ())
            )
            replaced[group.id], gone = tuple(dict.fromkeys(passages)), gone | older
    return [group for position, group in enumerate(groups) if position not in gone], replaced
