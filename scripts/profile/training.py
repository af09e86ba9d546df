"""The networks in PyTorch, and their training. backstory/briefing/facts/networks.py runs the same ones in NumPy."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from backstory.briefing.facts import wording
from backstory.briefing.facts.networks import FOLDER, OUTPUTS, VECTOR_SIZE
from backstory.briefing.facts.topics import TOPICS

BAG, WIDTH, STATES = 24, 96, 2 * VECTOR_SIZE

torch.set_flush_denormal(True)  # decayed weights would otherwise slow training several times over


class Bag(nn.EmbeddingBag):
    def __init__(self):
        super().__init__(wording.BUCKETS, BAG, mode="sum")
        nn.init.zeros_(self.weight)  # unseen words then add nothing

    def forward(self, texts):
        hashed = list(map(wording.hashed_words, texts))
        sizes = torch.tensor(list(map(len, hashed)))
        scales = functional.dropout(sizes.float().rsqrt().repeat_interleave(sizes), 0.3, self.training)
        return super().forward(
            torch.tensor([bucket for each in hashed for bucket in each]), sizes.cumsum(0) - sizes, scales
        )


class Tokens(nn.Module):
    """Tags the tokens that state a fact, and sums a sentence up with the stress on those."""

    def __init__(self):
        super().__init__()
        self.narrow, self.mix, self.tag = nn.Linear(STATES, WIDTH), nn.Linear(4 * WIDTH, WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, states):
        lengths = torch.tensor(list(map(len, states)))
        owner = torch.arange(len(states)).repeat_interleave(lengths)
        tokens = self.narrow(functional.dropout(torch.cat(states).float(), 0.15, self.training)).relu()
        pool = lambda values: torch.zeros(len(states), values.shape[1]).index_add(0, owner, values)  # noqa: E731
        mean = pool(tokens) / lengths[:, None]
        before = tokens.roll(1, 0) * (owner == owner.roll(1))[:, None]
        after = tokens.roll(-1, 0) * (owner == owner.roll(-1))[:, None]
        around = functional.dropout(torch.cat([before, tokens, after, mean[owner]], 1), 0.1, self.training)
        tokens = tokens + self.mix(around).relu()
        tags = self.tag(tokens)
        stress = tags.sigmoid() + 0.02
        most = torch.zeros(len(states), WIDTH).scatter_reduce(0, owner[:, None].expand_as(tokens), tokens, "amax")
        return torch.cat([mean, most, pool(tokens * stress) / pool(stress)], 1), tags[:, 0]


class Reader(nn.Module):
    """Judges each sentence of a message, by itself and by those around it."""

    def __init__(self, by_meaning):
        super().__init__()
        self.tokens, self.bag = (Tokens(), None) if by_meaning else (None, Bag())
        self.own = nn.Linear((3 * WIDTH if by_meaning else BAG) + wording.LAYOUT_SIZE, WIDTH)
        self.frame, self.context = nn.Linear(WIDTH, BAG), nn.Linear(WIDTH + 4 * BAG, WIDTH // 2)
        self.out = nn.Linear(WIDTH + WIDTH // 2, len(OUTPUTS) + len(TOPICS))

    def forward(self, messages, states):
        texts = [sentence for message in messages for sentence in message.sentences]
        summed, tags = self.tokens([states[text] for text in texts]) if self.tokens else (self.bag(texts), None)
        layout = torch.tensor([row for m in messages for row in wording.layouts(m.text, m.bounds)], dtype=torch.float)
        own = self.own(torch.cat([functional.dropout(summed, 0.2, self.training), layout], 1)).relu()
        sizes = [len(message.bounds) for message in messages]
        frames = pad_sequence(self.frame(own).relu().split(sizes), batch_first=True)
        before, after = functional.pad(frames, (0, 0, 1, -1)), functional.pad(frames, (0, 0, -1, 1))
        around = torch.cat([before, after, before.cummax(1)[0], after.flip(1).cummax(1)[0].flip(1)], 2)
        around = around[torch.arange(frames.shape[1]) < torch.tensor(sizes)[:, None]]
        context = self.context(functional.dropout(torch.cat([own, around], 1), 0.1, self.training)).relu()
        return self.out(torch.cat([functional.dropout(own, 0.2, self.training), context], 1)), tags


class Topics(nn.Module):
    """Tells which topics of fact a request needs, and whether any, and gives a vector that is near those facts."""

    def __init__(self):
        super().__init__()
        self.bag, self.hidden = Bag(), nn.Linear(BAG + VECTOR_SIZE, 3 * WIDTH)
        self.out, self.wanted = nn.Linear(3 * WIDTH, len(TOPICS)), nn.Linear(3 * WIDTH, VECTOR_SIZE)
        self.any = nn.Linear(3 * WIDTH, 1)

    def forward(self, texts, vectors):
        if self.training:  # it must also do without the encoder
            vectors = functional.dropout(vectors, 0.2) * (torch.rand(len(texts), 1) > 0.25)
        hidden = self.hidden(torch.cat([self.bag(texts), vectors], 1)).relu()
        hidden = functional.dropout(hidden, 0.3, self.training)
        return self.out(hidden), self.wanted(hidden), self.any(hidden)[:, 0]


class Judge(nn.Module):
    """Answers yes or no for a row of numbers."""

    def __init__(self, inputs, units):
        super().__init__()
        self.hidden, self.out = nn.Linear(inputs, units), nn.Linear(units, 1)

    def forward(self, rows):
        return self.out(functional.dropout(self.hidden(rows).relu(), 0.1, self.training))[:, 0]


def fit_judge(rows, targets, weights, units):
    rows, targets, weights = (torch.tensor(np.array(each), dtype=torch.float) for each in (rows, targets, weights))

    def loss(judge, picks):
        return functional.binary_cross_entropy_with_logits(judge(rows[picks]), targets[picks], weights[picks])

    return train(Judge(rows.shape[1], units), lambda: list(range(len(rows))), loss, epochs=30, batch=256, rate=1e-2)


def known_loss(loss, outputs, targets, weights):
    """Sum a loss over the rows whose target is not None."""
    rows = [row for row, target in enumerate(targets) if target is not None]
    if not rows:
        return 0
    kind = torch.long if outputs.dim() == 2 else torch.float
    return (
        loss(outputs[rows], torch.tensor([targets[row] for row in rows], dtype=kind), reduction="none") * weights[rows]
    ).sum()


def reader_loss(reader, messages, states):
    outputs, tags = reader(messages, states)
    labels = [label for message in messages for label in message.labels]
    weights = torch.tensor([message.weight for message in messages for _ in message.labels])
    yes_or_no, column = functional.binary_cross_entropy_with_logits, dict(zip(OUTPUTS, outputs.T, strict=False))
    loss = 2 * known_loss(yes_or_no, column["fact"], [label.fact for label in labels], weights)
    for name in ("foreign", "change", "adds"):
        loss += known_loss(yes_or_no, column[name], [getattr(label, name) for label in labels], weights)
    loss += known_loss(yes_or_no, column["cost"], [label.cost and (label.cost - 1) / 2 for label in labels], weights)
    loss += 1.5 * known_loss(
        functional.cross_entropy, outputs[:, len(OUTPUTS) :], [label.topic for label in labels], weights
    )
    for name in ("opens", "closes"):
        most = torch.stack([each.max() for each in column[name].split([len(m.bounds) for m in messages])])
        loss += known_loss(
            yes_or_no, most, [m.pretence and m.pretence == name for m in messages], torch.ones(len(messages))
        )
    if tags is not None:
        wanted = torch.cat(
            [states.tags(s, label) for m in messages for s, label in zip(m.sentences, m.labels, strict=True)]
        )
        loss += 0.15 * yes_or_no(tags[wanted >= 0], wanted[wanted >= 0], reduction="sum")
    return loss / len(messages)


def train(network, epoch, loss, *, epochs, batch, rate=2e-3, decay=0.05):
    """Fit the network to the examples that each call of `epoch` returns, and return it."""
    tables = [value for name, value in network.named_parameters() if name.startswith("bag")]
    dense = [value for name, value in network.named_parameters() if not name.startswith("bag")]
    optimizer = torch.optim.AdamW([{"params": dense}, {"params": tables}], weight_decay=decay, fused=True)
    network.train()
    for number in range(epochs):
        examples = epoch()
        random.shuffle(examples)
        for start in range(0, len(examples), batch):
            done = (number + start / len(examples)) / epochs
            for group, scale in zip(optimizer.param_groups, (1, 5), strict=True):
                group["lr"] = scale * rate * min(20 * done + 0.05, 1 - done)
            optimizer.zero_grad()
            loss(network, examples[start : start + batch]).backward()
            optimizer.step()
    return network.eval()


def save(name, network):
    FOLDER.mkdir(exist_ok=True)
    np.savez_compressed(FOLDER / name, **{key: value.half().numpy() for key, value in network.state_dict().items()})
