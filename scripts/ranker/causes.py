"""Fit what is read off a query's vector: what it may follow from, and whether it needs the past. It needs PyTorch.

    python scripts/ranker/causes.py FOLDER

It learns to pass over the messages of the folder's users. None of its examples is one that the ranker is fitted on.
"""

import random
import re
import sys
from pathlib import Path

import generated
import histories
import numpy as np
import torch
from fit import NEVER_FITTED
from torch import nn
from torch.nn import functional

from backstory.recall.embed.encoder import DEFAULT, Encoder
from backstory.recall.embed.meaning import CAUSES
from backstory.recall.index.cutting import worth_embedding

RANK, EPOCHS, BATCH, OTHERS_OF_A_SET = 32, 6, 128, 2500
RECALLS = re.compile(r"(?i)\b(?:did (?:i|we|you)|my|our|remind|last time|earlier|you (?:said|gave|\w+ed))\b")


def fit_needs_past(personal, general):
    line = nn.Linear(personal.shape[1], 1)
    optimizer = torch.optim.Adam(line.parameters(), 0.05)
    for _ in range(500):
        optimizer.zero_grad()
        loss = functional.softplus(-line(personal)).mean() + functional.softplus(line(general)).mean()
        (loss + 5e-4 * line.weight.square().sum()).backward()
        optimizer.step()
    return torch.cat([line.weight[0], line.bias])


def main(folder):
    torch.manual_seed(0)
    encoder, others = Encoder(DEFAULT), []
    encoder.load(download=True)
    for users in (list(histories.public(path)) for path in sorted(Path(folder).glob("*.jsonl.xz"))):
        if users[0].set not in NEVER_FITTED and users[0].language == "en":
            said = [source for user in users for source in user.sources if source.role == "user" and source.text]
            others += [worth_embedding(source, ())[0] for source in random.Random(0).choices(said, k=OTHERS_OF_A_SET)]
    pairs = 4 * generated.remarks()[1] + generated.facts()[1]
    causes, queries, others = (
        functional.normalize(torch.tensor(np.array(encoder.embed(texts))))
        for texts in (*zip(*pairs, strict=True), others)
    )
    narrow, widen = nn.Linear(causes.shape[1], RANK, bias=False), nn.Linear(RANK, causes.shape[1])
    for value in widen.parameters():
        nn.init.zeros_(value)
    optimizer = torch.optim.AdamW([narrow.weight, *widen.parameters()], 3e-3, weight_decay=3)
    for picks in (picks for _ in range(EPOCHS) for picks in torch.randperm(len(pairs)).split(BATCH)):
        asked = functional.dropout(queries[picks], 0.1)
        rivals = torch.cat([causes[picks], others[torch.randint(len(others), [2 * BATCH])]])
        cosines = functional.normalize(asked + widen(narrow(asked))) @ rivals.T
        optimizer.zero_grad()
        functional.cross_entropy(20 * cosines, torch.arange(len(picks))).backward()
        optimizer.step()
    weights = {"narrow": narrow.weight, "widen": widen.weight, "shift": widen.bias}
    asked = histories.rows("../../profile/examples/requests.txt") + histories.rows(
        "../../profile/examples/others-plain.txt"
    )
    asked = [text for sort, text in asked if sort in ("none", "general")]
    recalling, general = (
        functional.normalize(
            torch.tensor(np.array(encoder.embed([t for t in asked if bool(RECALLS.search(t)) == does])))
        )
        for does in (True, False)
    )
    weights["needs_past"] = fit_needs_past(torch.cat([queries, *10 * [recalling]]), general)
    np.savez_compressed(CAUSES, **{name: value.detach().half().numpy() for name, value in weights.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
