"""Statements that say the same make one fact."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from backstory.briefing.facts.statement import Statement
from backstory.briefing.facts.topics import KIND_OF, TOPICS
from backstory.ledger import ids
from backstory.ledger.rows import Passage


class Group(NamedTuple):
    statements: list[Statement]  # newest first, but those that are learned before those that are quoted
    topic: int
    sureness: float

    @property
    def newest(self) -> Statement:
        return self.statements[0]

    @property
    def id(self) -> str:
        return self.newest.passage.id

    @property
    def kind(self) -> str:
        return KIND_OF[TOPICS[self.topic]]

    @property
    def passages(self) -> tuple[Passage, ...]:
        return tuple(passage for each in self.statements for passage in (each.passage, each.basis) if passage)

    @property
    def is_note(self) -> bool:
        return ids.is_note_id(self.id)

    @property
    def is_request(self) -> bool:
        """Tell whether the user asked to be answered so. A note or a learner's word alone is only data."""
        quoted = (each for each in self.statements if not ids.is_one_fact(each.passage.id))
        is_asked = self.newest.corrects or any(KIND_OF[TOPICS[each.topic]] == "style" for each in quoted)
        return self.kind == "style" and bool(is_asked)


def grouped(oldest_first: Sequence[Statement]) -> list[Group]:
    """Return the groups in the order of their newest statements. A note is the user's own word, so it is sure."""
    same: dict[object, list[Statement]] = defaultdict(list)
    for each in reversed(oldest_first):
        alone = ids.is_note_id(each.passage.id) or not each.terms
        same[each.passage if alone else (each.speaker, each.terms, each.basis is None)].append(each)
    return [
        Group(said, said[0].topic, 1.0 if ids.is_note_id(said[0].passage.id) else max(s.sureness for s in said))
        for said in reversed(same.values())
    ]


def split(groups: list[Group], passages: Sequence[Passage]) -> tuple[list[Group], list[Group]]:
    """Return the groups that have none of the passages, and those that have."""
    by_source: dict[str, list[Passage]] = defaultdict(list)
    for passage in passages:
        by_source[passage.id].append(passage)
    parts: tuple[list[Group], list[Group]] = [], []
    for group in groups:
        has_one = any(p.overlap(own.start, own.end) for own in group.passages for p in by_source.get(own.id, ()))
        parts[has_one].append(group)
    return parts
