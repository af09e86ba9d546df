"""Turns features into scores, with the weights in weights.json (made by scripts/ranker/fit.py).

One small network orders the candidates, and a second spreads the best over conversations where the query wants that. A
third, the gate, says how likely it is that any of them is wanted. There is a set for each kind of search: with vectors
or by words alone, in English or in another language.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from backstory.recall.arrays import Array, Floats, better_in_group
from backstory.recall.index.batch import NOTE, TOOL
from backstory.recall.rank.features import Description
from backstory.runtime.cached import cached_property

FILE = Path(__file__).parent / "weights.json"

# The fitted sets hold no notes and no tool output, so these two are set by judgement.
_NOTE_BONUS, _TOOL_PENALTY = 0.7, 1.0
# What the gate reads off the leading candidates: features that mean the same in any history.
_ABSOLUTE = (
    *("cover", "exact", "exact_terms", "specific", "most_specific", "related", "passage", "window", "near_period"),
    *("assistant", "first_person", "taste", "limit", "identity", "asks", "request", "advice_standing"),
    *(
        "identity_identity",
        "code",
        "keywords_exact",
        "cosine",
        "whole",
        "cause",
        "subject_cosine",
        "last_time_newest",
        "recent",
    ),
)


@dataclass(frozen=True)
class Network:
    """A weighted sum of named inputs, plus one hidden layer for what depends on their combination."""

    weights: dict[str, list[float]]  # for each input: its own weight, then its weight in each hidden unit
    biases: list[float]
    hidden: list[float]

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        return np.array(list(self.weights.values()), np.float32), np.array(self.biases), np.array(self.hidden)

    def __call__(self, inputs: Mapping[str, Array | float], count: int = 1) -> Floats:
        weights, biases, hidden = self._arrays
        table = np.empty((len(weights), count), np.float32)
        for row, name in enumerate(self.weights):
            table[row] = inputs[name]
        # Not `@`: BLAS would wake its threads for this, and they spin for longer than the whole search takes.
        units = np.einsum("fu,fc->uc", weights, table) + biases[:, None]
        return units[0] + np.einsum("u,uc->c", hidden, units[1:].clip(0))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Model:
    """The networks, and the curve that maps a candidate's share to the log-odds that it is wanted."""

    order: Network
    spread: Network
    gate: Network
    calibration: Network


Models = Mapping[str, Model]


@cache
def fitted() -> Models:
    """Return the shipped models, by `Description.kind`."""
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, Model])


def first_logits(described: Description, order: Network) -> Floats:
    role = described.roles
    logits = (
        order(described.features | described.asked, len(role))
        + _NOTE_BONUS * (role == NOTE)
        - _TOOL_PENALTY * (role == TOOL)
    )
    return (logits - logits.max()).clip(-50).round(5)  # type: ignore[no-any-return]  # equal candidates tie exactly


def spread_inputs(described: Description, logits: Floats) -> dict[str, Array]:
    """Return what tells how much a candidate loses by the better ones of its own conversation."""
    repeats = np.log1p(better_in_group(described.conversations[::-1], logits[::-1])[::-1].clip(max=6))
    asked = described.asked
    breadth = {name: asked[name] for name in ("resumes", "last_time", "sums_up", "date_share")}
    # A request of several sentences that is no question about the past opens a piece of work.
    breadth |= {
        "resumes_at_length": asked["sentences"] * asked["resumes"],
        "opens": asked["sentences"] * (1 - asked["past"]),
    }
    return {name: repeats * value for name, value in breadth.items()}


def shares(described: Description, order: Network, spread: Network) -> Floats:
    """Return each candidate's share of being the best one. They add up to 1."""
    logits = first_logits(described, order)
    odds = np.exp(logits + spread(spread_inputs(described, logits), len(logits)).clip(max=0))
    return odds / odds.sum()  # type: ignore[no-any-return]


def gate_inputs(described: Description, share: Floats) -> dict[str, float]:
    """Return what the gate decides by: the kind of query, and what its leading candidates are like."""
    features, lead = described.features, share**2 / (share**2).sum()
    return (
        described.asked
        | {name: float(features[name] @ lead) for name in _ABSOLUTE if name in features}
        | {f"best_{name}": float(features[name].max()) for name in ("cover", "cosine", "cause") if name in features}
        | {"history": float(np.log(min(described.history, 1000))) / 5, "needs_past": described.needs_past}
    )


def calibration_inputs(share: Floats) -> dict[str, Floats]:
    """Return what a score is made from. Each rises with the share, so scores keep the order."""
    return {"log_share": np.log(share), "share": share}


def judge(described: Description, models: Models) -> tuple[float, Floats, Floats]:
    """Return the chance that anything is wanted, each candidate's share, and the chance that each is wanted."""
    model = models[described.kind]
    share = shares(described, model.order, model.spread)
    gate = float(_sigmoid(model.gate(gate_inputs(described, share)))[0])
    return gate, share, gate * _sigmoid(model.calibration(calibration_inputs(share), len(share)))


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits.clip(-50, 50)))  # type: ignore[no-any-return]
