"""One budget for the whole prompt, and what a provider's reports teach about it."""

import math
from dataclasses import dataclass

from backstory.ledger.rows import Usage
from backstory.recall.values import Allowance

_COMPACT_AT = 0.8
_MARGIN = 0.93  # for the estimate's error
_MOST_DEFAULT_REPLY = 4096
_SMOOTHING = 300  # keeps a chat template's fixed tokens from skewing the scale of a short prompt
LEAST_WINDOW = 256
_LEAST_BLOCK = 120
_SURE = 0.5  # a hit with this score is recalled however much has been already


@dataclass(frozen=True, slots=True)
class Budget:
    limit: int  # in the provider's tokens, as are `reply_cap` and `lent`; all else is in estimated tokens
    reply_cap: int | None
    fixed: int  # instructions and tool schemas
    scale: float
    lent: int = 0  # to a summary that is running on the same server
    most: float = math.inf  # for the whole prompt, from a provider that refused more and named no limit

    @property
    def reply(self) -> int:
        if self.reply_cap is None or self.reply_cap >= self.limit:
            return min(self.limit // 8, _MOST_DEFAULT_REPLY)
        return min(self.reply_cap, self.limit * 3 // 4)

    @property
    def room(self) -> int:
        """What the summary, the history and recall share."""
        return int(min((self.limit - self.reply) * _MARGIN / self.scale, self.most)) - self.fixed

    @property
    def limit_shown(self) -> int:
        """The window that the model seems to have."""
        return max(int(min(self.limit, self.most * self.scale)), min(self.limit, LEAST_WINDOW))

    @property
    def room_now(self) -> int:
        return self.room - int(self.lent / self.scale)

    @property
    def compact_at(self) -> float:
        nominal = (self.limit * _COMPACT_AT - self.reply) / self.scale - self.fixed
        return max(min(nominal, self.room * 0.9), self.room * 0.6)

    def kept(self, share: float, briefing: int) -> float:
        """Return the tokens of history that a cut keeps. A briefing takes up to half, so that cuts stay as rare."""
        return max(self.room * share - briefing, self.room * share / 2)

    @property
    def _steady_room(self) -> int:
        """Clipping shapes text that later prompts repeat, so its sizes must not move with every small change."""
        return self.limit - self.fixed + self.fixed % (self.limit // 8 + 1)

    @property
    def result_tokens(self) -> int:
        return max(self._steady_room * 2 // 5, 64)

    @property
    def summary_tokens(self) -> int:
        return max(self._steady_room // 4, 32)


def recall_share(limit: int, recall_tokens: int) -> int:
    return min(recall_tokens, max(limit // 16, min(limit // 5, _LEAST_BLOCK)))


def briefing_share(limit: int, briefing_tokens: int) -> int:
    """A small window shrinks the briefing as it does recall: to seven fifths of what recall may take at most."""
    return min(briefing_tokens, recall_share(limit, limit) * 7 // 5)


def paced(share: int, limit: int, user_messages: int, spent: int) -> Allowance:
    """Return what recall may add to a prompt in which it has `spent` tokens on earlier messages.

    Blocks are replayed, so in a small window a full one on each turn would force a cut every few turns. Recall earns
    a little room with each of the user's messages; while it is short of room, it brings only what it is surer of.
    """
    credit = limit // 16 + user_messages * limit // 200 - spent
    if credit >= share:
        return Allowance(share)
    return Allowance(min(max(credit, _LEAST_BLOCK), share), _SURE * min(1 - credit / (share or 1), 1))


def scale_of(usage: Usage | None, model: str) -> float:
    """Return how many of the model's tokens one estimated token has come to in this conversation."""
    if usage is None or usage.model != model:
        return 1.0
    return min(max(ratio_of(usage), 0.7), usage.most_scale)


def ratio_of(usage: Usage) -> float:
    return (usage.reported + _SMOOTHING) / (usage.estimated + _SMOOTHING)
