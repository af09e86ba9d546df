"""Fit the ranker to a folder of labelled conversations, or measure how it does on users that it was not fitted to.

    python scripts/ranker/fit.py FOLDER [--check] [--keywords]

Without --check it rewrites the shipped weights. docs/recall-quality.md describes the folder.
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import mean

import generated
import histories
import numpy as np
from cases import measure, run
from training import logistic_gradient, softmax_gradient, train

from backstory.recall.arrays import better_in_group
from backstory.recall.embed.model import Models
from backstory.recall.index.analyzer import Analyzer
from backstory.recall.rank import networks
from backstory.recall.text import cues

NEVER_FITTED = {"locomo", "prefeval", "recent"}  # the first two are not for commercial use; the third is a test
# Any other set weighs 1. In the order, that is times about the cube root of its size.
ORDER_WEIGHTS = {"everyday": 0.4, "look-up": 0.4, "pinpoint": 0.25, "period": 0.3, "remarks": 0.6, "preferences": 0.7}
GATE_WEIGHTS = {"everyday": 4, "other everyday": 3, "unrelated": 9, "never-said": 0.3, "remarks": 0.5, "period": 0.5}
ENGLISH_ONLY = {
    *(
        *cues.MESSAGE.keys() - {"first_person"},
        *cues.PRETENCE,
        *cues.COUNTED,
        *cues.QUERY.keys() - {"personal", "last_time", "sums_up"},
    ),
    *("rarity", "rare_words", "related", "specific", "most_specific", "advice_standing", "identity_identity"),
    *("when_time", "amount_number", "assistant_asked", "mentions_date"),
}


def usable(names, kind):
    return [name for name in names if kind.startswith("english") or name not in ENGLISH_ONLY]


def table(inputs, names, count):
    return np.stack([np.broadcast_to(inputs[name], count) for name in names], 1, dtype=np.float32)


def order_weights(cases):
    sizes = Counter(case.set for case in cases)
    return [ORDER_WEIGHTS.get(case.set, 1) / sizes[case.set] ** 0.7 for case in cases]


def fit_order(cases, kind):
    names = usable([*cases[0].described.features, *cases[0].described.asked], kind)
    tables = (table(case.described.features | case.described.asked, names, len(case.labels)) for case in cases)
    groups = list(zip(tables, (case.labels for case in cases), order_weights(cases), strict=True))
    return train(names, groups, softmax_gradient, units=10, members=4, steps=1500, decay=0.008, noise=0.25)


def fit_spread(cases, kind, order):
    """Once a piece of evidence is met, the other candidates that would meet it are as good as unwanted."""
    given, groups = [networks.first_logits(case.described, order) for case in cases], []
    for case, logits, weight in zip(cases, given, order_weights(cases), strict=True):
        inputs = networks.spread_inputs(case.described, logits)
        names, labels = usable(inputs, kind), case.labels * (better_in_group(case.labels, logits) == 0)
        groups.append((table(inputs, names, len(labels)), labels, weight))
    fitted = train(names, groups, softmax_gradient, units=0, members=1, steps=800, decay=0.002, given=given)
    return networks.Network(fitted.weights, [0.0], [])


def fit(cases, kind):
    """Return the `Model` of one kind."""
    cases = [case for case in cases if case.described.kind == kind and case.home not in NEVER_FITTED]
    ranked, sizes = (
        [case for case in cases if 0 < np.count_nonzero(case.labels) < len(case.labels)],
        Counter(case.set for case in cases),
    )
    order = fit_order(ranked, kind)
    spread, gate_rows, share_rows = fit_spread(ranked, kind, order), [], []
    for case in cases:
        share = networks.shares(case.described, order, spread)
        if case.wanted and not case.labels[np.argsort(-share)[:10]].any():
            continue  # there was something to say, but speaking would not have said it
        inputs = networks.gate_inputs(case.described, share)
        names, weight = usable(inputs, kind), GATE_WEIGHTS.get(case.set, 1) / sizes[case.set]
        gate_rows.append((table(inputs, names, 1), np.array([1.0 if case.wanted else -1.0]), weight))
        if case.wanted:
            curve, is_wanted = (
                networks.calibration_inputs(share),
                (case.labels > 0) & (better_in_group(case.labels, share) == 0),
            )
            share_rows.append((table(curve, curve, len(share)), 2.0 * is_wanted - 1, weight))
    gate = train(names, gate_rows, logistic_gradient, units=6, members=3, steps=1500, decay=0.004, batch=128)
    calibration = train(list(curve), share_rows, logistic_gradient, units=0, members=1, steps=600, decay=0)
    return networks.Model(order, spread, gate, calibration)


def report(cases, models_by_fold):
    """Print each set's figures, every question scored by the models of its fold."""
    rows = defaultdict(list)
    for case in cases:
        rows[case.set].append(measure(case, models_by_fold[case.fold]))
    for name, figures in sorted(rows.items()):
        averages = {key: round(mean(float(row[key]) for row in figures), 3) for key in figures[0]}
        print(json.dumps({"set": name, "questions": len(figures)} | averages), flush=True)


def fit_kinds(cases):
    return {kind: fit(cases, kind) for kind in sorted({case.described.kind for case in cases})}


def save(models):
    text = json.dumps({kind: asdict(model) for kind, model in models.items()}, indent=1)
    networks.FILE.write_text(re.sub(r"\[[^]]*]", lambda found: "".join(found[0].split()), text) + "\n")


def load(folder):
    analyzer = Analyzer("en", Models("default"))
    for model in analyzer.models.all:
        model.load(download=True)
    users = [user for path in sorted(Path(folder).glob("*.jsonl.xz")) for user in histories.public(path)]
    users += histories.written()
    users += generated.extend(users, hosts=[user for user in users if user.set not in NEVER_FITTED])
    return [case for user in users for case in run(user, analyzer)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--keywords", action="store_true", help="check what embedder=None would do")
    arguments = parser.parse_args()
    cases = load(arguments.folder)
    if arguments.check:
        cases = [case for case in cases if case.by_meaning != arguments.keywords]
        report(cases, [fit_kinds([case for case in cases if case.fold != fold]) for fold in range(histories.FOLDS)])
    else:
        save(fit_kinds(cases))


if __name__ == "__main__":
    main()
