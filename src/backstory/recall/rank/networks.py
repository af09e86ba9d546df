"""Turns features into scores, with the weights in weights.json (made by scripts/ranker/fit.py).

One small network orders the candidates. A second, the gate, says how likely it is that any of them is wanted. There is
a pair for each kind of search: with vectors or by words alone, in English or in another language.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from backstory.recall.arrays import Array, Floats
from backstory.recall.index.table import NOTE, TOOL
from backstory.recall.rank.features import Description
from backstory.runtime.cached import cached_property

FILE = Path(__file__).parent / "weights.json"

# The fitted sets hold no notes and no tool output, so these two are set by judgement.
_NOTE_BONUS, _TOOL_PENALTY = 0.7, 1.0
# What the gate reads off the leading candidates: features that mean the same in any history.
_ABSOLUTE = (
    *("cover", "exact", "exact_terms", "specific", "most_specific", "related", "passage", "window", "near_period"),
    *("assistant", "first_person", "taste", "limit", "identity", "asks", "request", "advice_standing"),
    *("identity_identity", "code", "keywords_exact", "cosine", "whole"),
)


@dataclass(frozen=True)
class Network:
    """A weighted sum of named inputs, plus one hidden layer for what depends on their combination."""

    weights: dict[str, list[float]]  # for each input: its own weight, then its weight in each hidden unit
    biases: list[float]
    hidden: list[float]

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        return np.array(list(self.weights.values())), np.array(self.biases), np.array(self.hidden)

    def __call__(self, inputs: Mapping[str, Array | float], count: int = 1) -> Floats:
        weights, biases, hidden = self._arrays
        table = np.empty((len(weights), count))
        for row, name in enumerate(self.weights):
            table[row] = inputs[name]
        # Not `@`: BLAS would wake its threads for this, and they spin for longer than the whole search takes.
        units = np.einsum("fu,fc->uc", weights, table) + biases[:, None]
        return units[0] + np.einsum("u,uc->c", hidden, units[1:].clip(0))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Model:
    """The two networks, and the curve that maps a candidate's share to the log-odds that it is wanted."""

    order: Network
    gate: Network
    calibration: Network


Models = Mapping[str, Model]


@cache
def fitted() -> Models:
    """Return the shipped models, by `Description.kind`."""
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, Model])


def shares(described: Description, order: Network) -> Floats:
    """Return each candidate's share of being the best one. They add up to 1."""
    role = described.roles
    logits = order(described.features | described.asked, len(role))
    logits += _NOTE_BONUS * (role == NOTE) - _TOOL_PENALTY * (role == TOOL)
    odds = np.exp((logits - logits.max()).clip(-50).round(5))  # rounded, so that equal candidates tie exactly
    return odds / odds.sum()  # type: ignore[no-any-return]


def gate_inputs(described: Description, share: Floats) -> dict[str, float]:
    """Return what the gate decides by: the kind of query, and what its leading candidates are like."""
    features, lead = described.features, share**2 / (share**2).sum()
    return (
        described.asked
        | {name: float(features[name] @ lead) for name in _ABSOLUTE if name in features}
        | {f"best_{name}": float(features[name].max()) for name in ("cover", "cosine") if name in features}
        | {"history": float(np.log(min(described.history, 1000))) / 5}
    )


def calibration_inputs(share: Floats) -> dict[str, Floats]:
    """Return what a score is made from. Each rises with the share, so scores keep the order."""
    return {"log_share": np.log(share), "share": share}


def judge(described: Description, models: Models) -> tuple[float, Floats, Floats]:
    """Return the chance that anything is wanted, each candidate's share, and the chance that each is wanted."""
    model = models[described.kind]
    share = shares(described, model.order)
    gate = float(_sigmoid(model.gate(gate_inputs(described, share)))[0])
    return gate, share, gate * _sigmoid(model.calibration(calibration_inputs(share), len(share)))


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits.clip(-50, 50)))  # type: ignore[no-any-return]
