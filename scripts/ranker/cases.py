"""Runs every question against its user's index, and scores a model on the outcome."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backstory.recall.block import render
from backstory.recall.index.table import Index
from backstory.recall.rank.evidence import Evidence
from backstory.recall.rank.features import Description
from backstory.recall.rank.parsing import focus_of, parse, to_embed
from backstory.recall.rank.ranking import Ranking
from backstory.recall.rank.search import examine
from backstory.recall.rank.selection import select
from backstory.recall.text.detection import language_of
from backstory.recall.values import Query

BUDGET = 500


@dataclass
class Case:
    """One question, by words alone or with vectors."""

    set: str
    home: str  # the set that the user came from
    fold: int
    by_meaning: bool
    wanted: list[set[str]]
    evidence: Evidence
    described: Description

    @cached_property
    def labels(self):
        """For each candidate, the number of the piece of evidence that it meets, or 0."""
        ids = [self.evidence.index.ids[row] for row in self.described.rows]
        met = [group for group in self.wanted if not group.isdisjoint(ids)]
        numbers = {id: number for number, group in enumerate(met, 1) for id in group}
        return np.array([numbers.get(id, 0) for id in ids], np.float32)


def run(user, analyzer):
    """Yield the user's cases."""
    growing, held = Index("en"), 0
    asked = [(q.known or len(user.sources), name, q) for name, questions in user.questions.items() for q in questions]
    for known, name, question in sorted(asked, key=lambda each: each[0]):
        if known > held:
            growing.add(user.sources[held:known], {})
            pending = list(growing.pending.values())
            growing.attach(
                analyzer.derive(pending, growing.boilerplate, lambda model: model.load(download=True)).analyses
            )
            index, held = copy.copy(growing), known
            index.ids, index.vectors = list(index.ids), copy.copy(index.vectors)  # enough, since rows are only added
        language = language_of(focus_of(question.text), "en")
        evidence = Evidence(
            index, parse(Query(text=question.text, now=question.now), focus_of(question.text), language)
        )
        model = analyzer.models.of(language)
        sense = model and model.meaning.of_query(to_embed(evidence.parsed, index.speakers, is_built_in=True))
        for each in (evidence.with_sense(sense), evidence):
            described = examine(each)
            if each is evidence or described.embedded:
                yield Case(name, user.set, user.fold, each is not evidence, question.evidence, each, described)


def measure(case, models):
    """Return one question's figures."""
    ranking = Ranking(case.evidence, case.described, models)
    chosen = select([ranking], ranking.parsed, BUDGET)
    if not case.wanted:
        return {"silent": not chosen}
    hits = [each.source for each in ranking.best(50)]
    lists = {"R@3": hits[:3], "R@10": hits[:10], "in_prompt": [match.source for match in chosen]}
    found = {name: [not group.isdisjoint(s.id for s in each) for group in case.wanted] for name, each in lists.items()}
    leading = list(dict.fromkeys(source.conversation for source in hits))[:5]
    return {name: np.mean(met) for name, met in found.items()} | {
        "all@5": all(ranking.index.sources[min(group)].conversation in leading for group in case.wanted),
        "chars": len(render(chosen, "UTC")),
    }
