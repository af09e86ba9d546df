"""One budget for the whole prompt, and what a provider's reports teach about it."""

from dataclasses import dataclass

from backstory.compaction.windows import Window
from backstory.formats.refusals import Overflow
from backstory.ledger.rows import Usage
from backstory.recall.values import Allowance

_COMPACT_AT = 0.8
_MARGIN = 0.93  # for the estimate's error
_MOST_DEFAULT_REPLY = 4096
_SMOOTHING = 300  # keeps a chat template's fixed tokens from skewing the scale of a short prompt
_LEAST_WINDOW = 256
_LEAST_BLOCK = 120
_SURE = 0.5  # a hit with this score is recalled however much has been already


@dataclass(frozen=True, slots=True)
class Budget:
    limit: int  # in the provider's tokens, as are `reply_cap` and `lent`; all else is in estimated tokens
    reply_cap: int | None
    fixed: int  # instructions and tool schemas
    scale: float
    lent: int = 0  # to a summary that is running on the same server

    @property
    def reply(self) -> int:
        if self.reply_cap is None or self.reply_cap >= self.limit:
            return min(self.limit // 8, _MOST_DEFAULT_REPLY)
        return min(self.reply_cap, self.limit * 3 // 4)

    @property
    def room(self) -> int:
        """What the summary, the history and recall share."""
        return int((self.limit - self.reply) * _MARGIN / self.scale) - self.fixed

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
    return min(max((usage.reported + _SMOOTHING) / (usage.estimated + _SMOOTHING), 0.7), 4.0)


def observe(window: Window, earlier: Usage | None, usage: Usage, at_least: int, opaque: bool) -> Usage | None:
    """Learn from a report of a prompt's size. Return it if the scale may be taken from it."""
    window.largest = max(window.largest, usage.reported)
    short = usage.reported < at_least
    stalled = (
        earlier is not None
        and earlier.model == usage.model
        and not opaque
        and usage.reported <= earlier.reported
        and usage.estimated > earlier.estimated
    )
    far_short = short or (stalled and earlier is not None and usage.estimated > earlier.estimated * 1.15)
    # A server that cuts silently still fills most of its window, so a much smaller figure is something else.
    if far_short and usage.reported >= max(_LEAST_WINDOW, window.largest // 2):
        window.learn(window.largest)
    return None if short or stalled else usage


def learn_from_overflow(window: Window, overflow: Overflow, estimated: int, budget: Budget) -> float:
    """Learn the model's limit from a refusal of a prompt of `estimated` tokens, and return the scale to use."""
    scale = max(budget.scale, overflow.sent / estimated) if overflow.sent else budget.scale
    if overflow.limit is None:
        window.learn(max(int(estimated * scale * 0.9), window.largest, _LEAST_WINDOW))
        return scale
    window.learn(overflow.limit)
    return scale if overflow.sent else max(scale, (overflow.limit - budget.reply) * 1.1 / estimated)
