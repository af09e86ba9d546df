"""Trains the ranker's small networks with Adam, in plain NumPy."""

import numpy as np

from backstory.recall.rank.networks import Network


def softmax_gradient(logits, labels, sizes):
    """For lists of candidates. Those with one label, from 1 up, should together beat all that have the label 0."""
    starts, lists = sizes.cumsum() - sizes, np.repeat(np.arange(len(sizes)), sizes)
    odds = np.exp((logits - np.maximum.reduceat(logits, starts)[lists]).clip(-40))
    groups = lists * (int(labels.max()) + 1) + labels.astype(int)
    together, rest = np.bincount(groups, odds)[groups], np.add.reduceat(odds * (labels == 0), starts)[lists]
    pull = (labels > 0) * odds / together / (together + rest) / np.maximum.reduceat(labels, starts)[lists]
    return np.where(labels > 0, -pull * rest, odds * np.add.reduceat(pull, starts)[lists])


def logistic_gradient(logits, labels, sizes):
    """For yes-or-no rows. A label's sign is the answer, and its size the weight."""
    return np.abs(labels) * (1 / (1 + np.exp(-logits.clip(-30, 30))) - (labels > 0))


def train(names, groups, gradient, *, units, members, steps, decay, noise=0.0, batch=48, given=None):
    """Fit `members` networks to groups of (inputs, labels, weight), and return their average as one `Network`.

    `given` has each group's logits so far, which the network's are added to.
    """
    rng = np.random.default_rng(0)
    rows = np.concatenate([inputs for inputs, _, _ in groups])
    mean, spread = rows.mean(0), rows.std(0).clip(0.15)
    tables = [((inputs - mean) / spread).astype(np.float32) for inputs, _, _ in groups]
    chances = np.array([weight for _, _, weight in groups])
    width = units + 1
    first = rng.normal(0, 0.05, (len(names), members * width)).astype(np.float32)
    biases, second = np.zeros(members * width, np.float32), rng.normal(0, 0.1, (members, units)).astype(np.float32)
    parameters = (first, biases, second)
    moments = [(np.zeros_like(p), np.zeros_like(p)) for p in parameters]
    averages = [np.zeros_like(p) for p in parameters]
    for step, picks in enumerate(rng.choice(len(groups), (steps, batch), p=chances / chances.sum()), 1):
        sizes = np.array([len(tables[i]) for i in picks])
        inputs, labels = np.concatenate([tables[i] for i in picks]), np.concatenate([groups[i][1] for i in picks])
        if noise:  # whole features go missing for a list, so that none is leaned on alone
            inputs *= np.repeat((rng.random((batch, len(names))) > noise) / np.float32(1 - noise), sizes, 0)
        raw = (inputs @ first + biases).reshape(-1, members, width)
        hidden = raw[:, :, 1:].clip(0)
        logits = raw[:, :, 0] + np.einsum("nmu,mu->nm", hidden, second)
        logits += np.concatenate([given[i] for i in picks])[:, None] if given else 0
        error = np.stack([gradient(member, labels, sizes) for member in logits.T], 1).astype(np.float32) / batch
        back = np.concatenate([error[:, :, None], error[:, :, None] * second * (hidden > 0)], 2).reshape(len(raw), -1)
        slopes = (inputs.T @ back + decay * first, back.sum(0), np.einsum("nm,nmu->mu", error, hidden) + decay * second)
        for value, slope, (pace, size), average in zip(parameters, slopes, moments, averages, strict=True):
            pace += 0.1 * (slope - pace)
            size += 0.01 * (slope**2 - size)
            value -= 0.01 * pace / (np.sqrt(size / (1 - 0.99**step)) + 1e-8)
            average += (value - average) / max(1, step - steps // 2)
    first, biases, second = averages
    first = first / spread[:, None]
    layer = np.vstack([first, biases - mean @ first]).reshape(-1, members, width)
    used = np.abs(second.ravel()) > 0.01
    layer = np.hstack([layer[:, :, 0].mean(1, keepdims=True), layer[:, :, 1:].reshape(len(layer), -1)[:, used]])
    *weights, biases = layer.astype(float).round(3).tolist()
    hidden = (second.ravel()[used] / members).astype(float).round(4).tolist()
    return Network(dict(zip(names, weights, strict=True)), biases, hidden)
