"""Fit the ranker to a folder of labelled conversations, or measure how it does on what it was not fitted to.

    python scripts/ranker/fit.py FOLDER [--check users sets] [--keywords]

Without --check it rewrites the shipped weights. docs/recall-quality.md describes the folder.
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import mean

import examples
import numpy as np
from training import logistic_gradient, softmax_gradient, train

from backstory.recall.block import render
from backstory.recall.embed.model import Model
from backstory.recall.index.analysis import Analyzer
from backstory.recall.index.table import Index
from backstory.recall.rank import networks
from backstory.recall.rank.evidence import Evidence
from backstory.recall.rank.features import Description
from backstory.recall.rank.parsing import by_words, with_meaning
from backstory.recall.rank.ranking import Ranking
from backstory.recall.rank.search import examine
from backstory.recall.rank.selection import select
from backstory.recall.text import cues
from backstory.recall.values import Query

BUDGET = 500
ORDER_WEIGHTS = {
    "everyday": 0.5,
    "look-up": 0.4,
    "pinpoint": 0.25,
}  # any other set weighs 1, times the root of its size
GATE_WEIGHTS = {"everyday": 4, "look-up": 1, "pinpoint": 1, "unrelated": 4, "never-said": 0.3}

ENGLISH_ONLY = {
    *(*cues.MESSAGE, *cues.COUNTED, *cues.QUERY.keys() - {"personal"}, "rarity", "rare_words", "related", "specific"),
    *("most_specific", "advice_standing", "identity_identity", "when_time", "amount_number", "assistant_asked"),
    "mentions_date",
}


@dataclass
class Case:
    """One question, run against its user's index."""

    set: str
    home: str  # the set that the user came from
    fold: int
    evidence: set[str]
    conversations: set[str]
    examined: tuple[Evidence, Description] | None

    @property
    def described(self):
        return self.examined and self.examined[1]

    @cached_property
    def labels(self):
        ids = self.examined[0].index.ids
        return np.array([ids[row] in self.evidence for row in self.described.rows], np.float32)


def run(users, analyzer):
    """Return the cases by kind of search. English ones also stand in for other languages, without the English help."""
    cases = defaultdict(list)
    for user in users:
        index = Index(analyzer.words)
        index.add(user.sources, analyzer.derive(user.sources))
        for name, questions in user.questions.items():
            for question in questions:
                conversations = {index.sources[id].conversation for id in question.evidence}
                query = Query(text=question.text, now=question.now)
                embedded = with_meaning(analyzer.words, analyzer.model.meaning, query)
                for means, parsed in (("meaning", embedded), ("words", by_words(analyzer.words, query))):
                    for language, each in (("english", parsed), ("other", replace(parsed, english=False))):
                        case = Case(name, user.set, user.fold, question.evidence, conversations, examine(index, each))
                        cases[f"{language} {means}"].append(case)
    return cases


def usable(names, kind):
    return [name for name in names if kind.startswith("english") or name not in ENGLISH_ONLY]


def fit_order(cases):
    cases = [case for case in cases if case.labels.any() and not case.labels.all()]
    names = usable([*cases[0].described.features, *cases[0].described.asked], cases[0].described.kind)
    sizes = Counter(case.set for case in cases)
    groups = []
    for case in cases:
        inputs = case.described.features | case.described.asked
        table = np.stack([np.broadcast_to(inputs[name], len(case.labels)) for name in names], 1, dtype=np.float32)
        weight = ORDER_WEIGHTS.get(case.set, 1) / sizes[case.set] ** 0.7
        groups.append((table, case.labels / len(case.evidence), weight))
    return train(names, groups, softmax_gradient, units=12, members=3, steps=3000, decay=0.004, noise=0.15)


def fit(cases, kind):
    """Return the `Model` of one kind."""
    cases = [case for case in cases if case.described and case.described.kind == kind]
    order, sizes = fit_order(cases), Counter(case.set for case in cases)
    gate_rows, share_rows = [], []
    for case in cases:
        share = networks.shares(case.described, order)
        if case.evidence and not case.labels[np.argsort(-share)[:10]].any():
            continue  # there was something to say, but speaking would not have said it
        inputs = networks.gate_inputs(case.described, share)
        names, weight = usable(inputs, kind), GATE_WEIGHTS.get(case.set, 1) / sizes[case.set]
        gate_rows.append(
            (np.array([[inputs[name] for name in names]]), np.array([1.0 if case.evidence else -1.0]), weight)
        )
        if case.evidence:
            curve = networks.calibration_inputs(share)
            share_rows.append((np.stack(list(curve.values()), 1), 2 * case.labels - 1, weight))
    gate = train(names, gate_rows, logistic_gradient, units=6, members=3, steps=1500, decay=0.004, batch=128)
    calibration = train(list(curve), share_rows, logistic_gradient, units=0, members=1, steps=1500, decay=0)
    return networks.Model(order, gate, calibration)


def measure(case, models):
    """Return one question's figures."""
    rankings = [Ranking(*case.examined, models)] if case.described else []
    chosen = select(rankings, rankings[0].parsed, BUDGET) if rankings else []
    if not case.evidence:
        return {"silent": not chosen}
    hits = [each.source for ranking in rankings for each in ranking.best(50)]
    lists = {"R@3": hits[:3], "R@10": hits[:10], "in_prompt": [match.source for match in chosen]}
    return {name: len(case.evidence & {s.id for s in found}) / len(case.evidence) for name, found in lists.items()} | {
        "all@5": case.conversations <= set(list(dict.fromkeys(source.conversation for source in hits))[:5]),
        "chars": len(render(chosen, "UTC")),
    }


def check(cases, by, means):
    """Print each set's figures, every question scored by models that were fitted without its user or its set."""
    part = (lambda case: case.fold) if by == "users" else (lambda case: case.home)
    rows, asked = defaultdict(list), cases[f"english {means}"]
    for held in sorted(set(map(part, asked))):
        tested = [case for case in asked if part(case) == held]
        kinds = {case.described.kind for case in tested if case.described and case.set == case.home}
        models = {kind: fit([case for case in cases[kind] if part(case) != held], kind) for kind in kinds}
        for case in tested:
            if not case.described or case.described.kind in kinds:
                rows[case.set].append(measure(case, models))
    for name, figures in sorted(rows.items()):
        averages = {key: round(mean(float(row[key]) for row in figures), 3) for key in figures[0]}
        print(json.dumps({"set": name, "questions": len(figures)} | averages), flush=True)


def save(models):
    text = json.dumps({kind: asdict(model) for kind, model in models.items()}, indent=1)
    networks.FILE.write_text(re.sub(r"\[[^]]*]", lambda found: "".join(found[0].split()), text) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--check", nargs="+", choices=("users", "sets"), default=())
    parser.add_argument("--keywords", action="store_true", help="check what embedder=None would do")
    arguments = parser.parse_args()
    analyzer = Analyzer("en", Model("default"))
    analyzer.model.load(download=True)
    cases = run(examples.load(arguments.folder), analyzer)
    for by in arguments.check:
        print(f"Holding out {by}")
        check(cases, by, "words" if arguments.keywords else "meaning")
    if not arguments.check:
        save({kind: fit(group, kind) for kind, group in cases.items()})


if __name__ == "__main__":
    main()
