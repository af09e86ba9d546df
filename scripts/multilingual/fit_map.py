"""Fit the map from the multilingual encoder's space to the default encoder's, and rewrite it. It needs PyTorch.

    python scripts/multilingual/fit_map.py

The encoder puts a sentence and its translations in one place, so the map is fitted on the project's English examples.
"""

import re
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from backstory.briefing.facts import sentences
from backstory.recall.embed.encoder import DEFAULT, Encoder
from backstory.recall.embed.multilingual import MAP, WIDTH, Multilingual

SCRIPTS = Path(__file__).parents[1]
FILES = ("profile/examples/[cfor]*.txt", "ranker/examples/*-en*.txt")
MARKUP = re.compile(r"\[\[|\]\]|\{\{|\}\}|^(?:\[\w+\] )?\w+: |^\? | ->.*")
HIDDEN, EPOCHS, BATCH = 768, 30, 256
TRANSLATION_NOISE = 0.3  # about how far a translation's unit vector lies from the original's


def texts():
    for path in (path for pattern in FILES for path in sorted(SCRIPTS.glob(pattern))):
        for line in path.read_text("utf-8").splitlines()[1:]:
            for field in MARKUP.sub("", line).replace("\\n", "\n").split(" | "):
                yield from (field[start:end] for start, end in sentences.bounds(field) if " " in field)


def fit(inputs, targets):
    """Each output should be near its own target, and relate to the other targets as that one does."""
    hidden, out = nn.Linear(WIDTH + 1, HIDDEN, bias=False), nn.Linear(HIDDEN + WIDTH + 1, WIDTH, bias=False)
    optimizer = torch.optim.AdamW([hidden.weight, out.weight], weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=EPOCHS * (len(inputs) // BATCH + 1))
    for _ in range(EPOCHS):
        for picks in torch.randperm(len(inputs)).split(BATCH):
            noise = TRANSLATION_NOISE * torch.rand(len(picks), 1) * torch.randn(len(picks), WIDTH) / WIDTH**0.5
            unit = functional.pad(functional.normalize(inputs[picks] + noise), (0, 1), value=1.0)
            mapped = functional.normalize(out(torch.cat([hidden(unit).relu(), unit], 1)))
            wanted = targets[picks]
            loss = (mapped - wanted).square().sum(1).mean() + 30 * (
                mapped @ mapped.T - wanted @ wanted.T
            ).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return {"hidden": hidden.weight, "out": out.weight}


def main():
    torch.manual_seed(0)
    english, multilingual, said = Encoder(DEFAULT), Multilingual(), list(dict.fromkeys(texts()))
    english.load(download=True)
    multilingual.load(download=True)
    means = [multilingual.token_states(text)[:, :WIDTH].mean(0) for text in said]
    weights = fit(*(functional.normalize(torch.tensor(np.array(rows))) for rows in (means, english.embed(said))))
    np.savez_compressed(MAP, **{name: weight.detach().half().numpy() for name, weight in weights.items()})


if __name__ == "__main__":
    main()
