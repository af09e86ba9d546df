"""Works a profile out from all of a user's statements. The same statements give the same profile, in any order."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from backstory.briefing.facts import changes, learned, statement
from backstory.briefing.facts.groups import Group, grouped, split
from backstory.briefing.facts.statement import Statement
from backstory.briefing.facts.table import Table
from backstory.briefing.profile import Known, Profile
from backstory.ledger import ids
from backstory.ledger.facts import Stored
from backstory.ledger.rows import Passage
from backstory.recall.arrays import Array
from backstory.recall.text.boilerplate import LEAST_MESSAGES

MOST_FACTS = 1000  # quoted ones; the least important of any more are left to search

SURE = 0.7
_NEWS = 0.4  # how much more a fact is worth that tells of a change, since the model may know the old one
_SAYS_THE_SAME = 0.72  # a cosine
_WEIGHTS = {"health": 2.6, "diet": 2.2, "limit": 1.7, "identity": 1.7, "home": 1.6, "household": 1.6, "work": 1.5}
_WEIGHTS |= {"style": 1.7, "tools": 1.1, "taste": 0.8, "other": 0.7}
_CROWDING = {"health": 0.93, "diet": 0.85, "style": 0.85}  # what each fact leaves of the worth of the next of its topic
_USUAL_CROWDING = 0.7
_YEAR = 365 * 86400


def build(stored: Stored) -> Profile:
    now = time.time()
    statements = [each for body in stored.facts.values() for each in statement.decode(body)]
    groups = learned.in_place_of_quoted(grouped(_without_boilerplate(sorted(statements, key=_order))))
    groups = [group for group in groups if group.newest.expires is None or group.newest.expires > now]
    expires = min((group.newest.expires for group in groups if group.newest.expires is not None), default=math.inf)
    groups, dismissed = split(groups, stored.dismissed)
    groups, corrected = _corrected(groups)
    groups, untrue = learned.without_replaced(groups)
    groups = _most_important(groups)
    table = Table([group.newest for group in groups])
    cosines, sureness = table.vectors @ table.vectors.T, [group.sureness for group in groups]
    successors, maybe, doubted = changes.links(table, cosines, np.array(sureness) / SURE)
    replaced, doubts = _outdated(groups, successors.items()), _outdated(groups, maybe)
    for earlier, later in successors.items():
        replaced[later] += untrue.get(groups[earlier].id, ())
    for earlier, later in successors.items():  # it is shown in the other's stead
        sureness[later] = max(sureness[later], sureness[earlier])
    known = [
        Known(
            statement=groups[i].newest,
            topic=groups[i].topic,
            is_sure=sureness[i] >= SURE,
            is_request=groups[i].is_request,
            is_doubted=i in doubted,
            repeats=groups[i].passages[1:],
            replaced=(*corrected.get(groups[i].id, ()), *untrue.get(groups[i].id, ()), *replaced.get(i, ())),
            doubts=doubts.get(i, ()),
        )
        for i in _ranked(groups, sureness, cosines, [i for i in range(len(groups)) if i not in successors])
    ]
    return Profile(stored.version, stored.epoch, known, [p for group in dismissed for p in group.passages], expires)


def _without_boilerplate(statements: list[Statement]) -> list[Statement]:
    """What stands amid the same text in many messages was put there by an application, as a line of a FAQ is."""
    messages = defaultdict(set)
    for each in statements:
        for setting in each.settings:
            messages[setting].add(each.message)
    return [each for each in statements if all(len(messages[setting]) < LEAST_MESSAGES for setting in each.settings)]


def _order(each: Statement) -> tuple[float, int, int, bytes]:
    entry = ids.parse_entry_id(each.passage.id)
    return each.at, entry[1] if entry else 0, each.passage.start, each.terms


def _corrected(groups: list[Group]) -> tuple[list[Group], dict[str, tuple[Passage, ...]]]:
    """Put each correction in the stead of the fact that it corrects, and return what each replaced, by its id."""
    replaced = {}
    for note in [group for group in groups if group.newest.corrects]:
        said = note.newest
        groups, wrong = split(groups, said.corrects)
        replaced[said.passage.id] = tuple(passage for group in wrong for passage in group.passages) or said.corrects
        if wrong:
            like = wrong[0].newest
            correction = Group(
                [replace(said, speaker=like.speaker, cost=max(said.cost, like.cost), topic=like.topic)], like.topic, 1.0
            )
            groups = [correction if group is note else group for group in groups]
    return groups, replaced


def _worth(group: Group, sureness: float, newest: float) -> float:
    said = group.newest
    likeness = said.sureness if group.is_note and not said.corrects else 1.0  # a note may be about anything
    recency = 0.75 + 0.25 * 0.5 ** ((newest - said.at) / _YEAR)
    brevity = (30 / (10 + max(said.tokens, 12))) ** 0.5
    return float(
        sureness**3
        * (0.5 + 0.5 * likeness)
        * _WEIGHTS[group.kind]
        * (0.6 + said.cost)
        * recency
        * brevity
        * (1 + _NEWS * said.change)
    )


def _most_important(groups: list[Group]) -> list[Group]:
    if len(groups) <= MOST_FACTS:
        return groups
    worths = [_worth(group, group.sureness, groups[-1].newest.at) for group in groups]
    kept = set(np.argsort(worths, kind="stable")[-MOST_FACTS:].tolist())
    return [group for i, group in enumerate(groups) if i in kept]


def _outdated(groups: list[Group], links: Iterable[tuple[int, int]]) -> dict[int, tuple[Passage, ...]]:
    by_newer: dict[int, tuple[Passage, ...]] = defaultdict(tuple)
    for old, new in sorted(set(links), reverse=True):
        by_newer[new] += groups[old].passages
    return by_newer


def _ranked(groups: list[Group], sureness: list[float], cosines: Array, current: list[int]) -> list[int]:
    """Order by worth, less for each better fact of the same topic and much less for one that says the same."""
    worth = {i: _worth(groups[i], sureness[i], groups[-1].newest.at) for i in current}
    best_first = sorted(current, key=lambda i: (-worth[i], -i))
    alike = np.tril(cosines[np.ix_(best_first, best_first)] >= _SAYS_THE_SAME, -1).sum(1)
    crowd = Counter[tuple[str | None, int]]()
    for i, is_alike in zip(best_first, alike, strict=True):
        rivals = groups[i].newest.speaker, groups[i].topic
        worth[i] *= _CROWDING.get(groups[i].kind, _USUAL_CROWDING) ** crowd[rivals] * (0.5 if is_alike else 1)
        crowd[rivals] += 1
    return sorted(current, key=lambda i: (-worth[i], -i))
