"""Tells which later statements make which earlier ones untrue.

A wrong guess must not hide what is true, so there are three degrees. An earlier fact is left out only when the case is
plain. If a change is likely it is labelled, and if one is possible it is only never shown without the later.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from backstory.briefing.facts.networks import network, sigmoid
from backstory.briefing.facts.table import Table
from backstory.briefing.facts.topics import KIND_OF, TOPICS
from backstory.ledger import ids
from backstory.recall.arrays import Array, Floats, Ints

_PLAIN, _LIKELY, _POSSIBLE = 0.5, 0.3, 0.2  # chances
_HEALTH_NEEDS_MORE = 0.3  # hiding an allergy by mistake costs more than showing a stale one
_MOST_DOUBTS = 2
_MOST_RIVALS = 32  # the closest earlier statements, which a later one is judged against
_RELATED_TOPICS, _NEAR = 0.04, 0.4  # either makes a pair worth judging
_LIKE_TOPICS, _ALIKE = 0.55, 0.3  # and either of these makes it worth a label
_SAME_TOPIC, _ONE_TOPIC, _SAYS_CHANGED, _NEARLY_SURE = 0.6, 0.85, 0.6, 0.8
_AS_LIKELY = 0.85  # of the chance of the likeliest fact that a statement replaces


class Links(NamedTuple):
    """From earlier statements to later ones, by their positions in a table."""

    successors: dict[int, int]  # the current fact that replaced it
    doubts: list[tuple[int, int]]  # those that may have
    doubted: set[int]  # the earlier ones for which that is likely


def links(table: Table, cosines: Floats, sureness: Array) -> Links:
    """The table is oldest first. A `sureness` of 1 is enough for the profile."""
    statements, linked = table.statements, Links({}, [], set())
    sources = np.unique([ids.source_of(each.passage.id) for each in statements], return_inverse=True)[1]
    speakers = np.unique([each.speaker or "" for each in statements], return_inverse=True)[1]
    topics = table.topics @ table.topics.T
    related = ((topics >= _RELATED_TOPICS) | (cosines >= _NEAR)) & (speakers[:, None] == speakers)
    pairs = np.triu(related & (sources[:, None] != sources), 1)
    if len(statements) > _MOST_RIVALS:
        closeness = np.where(pairs, topics + cosines, -np.inf)
        pairs &= closeness >= np.partition(closeness, -_MOST_RIVALS, axis=0)[-_MOST_RIVALS]
    earlier, later = np.nonzero(pairs)
    if not len(earlier):
        return linked
    chance = chances(table, earlier, later, cosines[earlier, later])
    likeliest = np.zeros(len(statements))
    np.maximum.at(likeliest, later, chance)
    by_earlier: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for pair in np.flatnonzero(chance * sureness[later].clip(max=1) ** 0.7 >= _POSSIBLE).tolist():
        by_earlier[int(earlier[pair])].append((float(chance[pair]), int(later[pair])))
    for old in sorted(by_earlier, reverse=True):
        ranked = sorted(by_earlier[old], reverse=True)
        needs_more = _HEALTH_NEEDS_MORE * (KIND_OF[TOPICS[statements[old].topic]] == "health")
        likely = [
            (each - needs_more, new)
            for each, new in ranked
            if each - needs_more >= _LIKELY and each >= _AS_LIKELY * likeliest[new] and sureness[new] >= _NEARLY_SURE
            if topics[old, new] >= _LIKE_TOPICS or cosines[old, new] >= _ALIKE
        ]
        plain = [new for each, new in likely if each >= _PLAIN and _is_plain(table, old, new, topics, cosines)]
        if plain and not ids.is_note_id(statements[old].passage.id):  # only the user retires a note
            linked.successors[old] = linked.successors.get(plain[0], plain[0])
            continue
        surest = sorted(ranked, key=lambda pair: -pair[0] * min(sureness[pair[1]], 1))
        linked.doubts.extend(
            (old, linked.successors.get(new, new)) for _, new in (likely[:1] + surest)[: _MOST_DOUBTS + bool(likely)]
        )
        if likely:
            linked.doubted.add(old)
    return linked


def _is_plain(table: Table, old: int, new: int, topics: Floats, cosines: Floats) -> bool:
    """Both are about one thing, and the later says that it changed, or says it in the same words."""
    is_alike = cosines[old, new] >= _ALIKE if table.embedded[new] else topics[old, new] >= _SAME_TOPIC
    if not (is_alike or topics[old, new] >= _ONE_TOPIC) or table.statements[old].topic != table.statements[new].topic:
        return False
    shares_a_word = is_alike and not _terms(table, old).isdisjoint(_terms(table, new))
    return bool(table.change[new] >= _SAYS_CHANGED or (shares_a_word and topics[old, new] >= _SAME_TOPIC))


def _terms(table: Table, position: int) -> set[int]:
    return set(memoryview(table.statements[position].terms).cast("I"))


def inputs(table: Table, earlier: Ints, later: Ints, cosines: Floats) -> Array:
    """Return a row for each pair."""
    terms = [_terms(table, position) for position in range(len(table.statements))]
    pairs = [(terms[a], terms[b]) for a, b in zip(earlier.tolist(), later.tolist(), strict=True)]
    shared, of_earlier, of_later = np.array([(len(a & b), len(a) or 1, len(b) or 1) for a, b in pairs]).T
    both = table.topics[earlier] * table.topics[later]
    columns = [
        both.sum(1),
        np.sqrt(both).sum(1),
        2 * cosines,
        table.embedded[earlier] & table.embedded[later],
        table.change[later],
        table.change[earlier],
        table.adds[later],
        shared > 0,
        shared / of_earlier,
        shared / of_later,
    ]
    return np.concatenate([np.sqrt(both), np.stack(columns, 1)], axis=1, dtype=np.float32)


def chances(table: Table, earlier: Ints, later: Ints, cosines: Floats) -> Floats:
    changes = network("changes")
    return sigmoid(changes.layer("out", changes.hidden("hidden", inputs(table, earlier, later, cosines))))[:, 0]
