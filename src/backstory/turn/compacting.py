"""Decides, after a turn, whether a summary is due, how far it should reach, and who writes it."""

from collections.abc import Sequence
from dataclasses import replace

from backstory.compaction.compactor import Request
from backstory.compaction.summarizers import FunctionSummarizer, ModelSummarizer, Summarizer
from backstory.ledger.log import Line
from backstory.ledger.rows import Head
from backstory.ledger.shelf import Chat
from backstory.turn.base import Turn
from backstory.turn.budget import Budget
from backstory.turn.prompt import Prompt
from backstory.turn.step import extended

# The share of the room that stays verbatim. A small one makes cuts rare, and each cut empties the provider's cache.
_KEPT = 0.2


def compact_if_due(turn: Turn, chat: Chat, head: Head, prompt: Prompt, budget: Budget, answer: Sequence[Line]) -> None:
    full = prompt.size() + sum(line.reading.estimate() for line in answer) >= budget.compact_at
    behind = prompt.start > head.digest and not prompt.provider_summarised
    if not (full or behind) or (summarizer := _summarizer(turn)) is None:
        return
    if full:
        prompt = replace(prompt, steps=extended(chat.key, prompt.steps, answer, {}))
        prompt = prompt.cut(budget.room * _KEPT, protected=2)
    scope, origin, by_model = turn.scope, turn.origin, not isinstance(summarizer, FunctionSummarizer)
    window = scope.engine.windows.of(origin.endpoint if by_model else "", summarizer.model)
    request = Request(chat, prompt.start, head, summarizer, window, scope.context_tokens, budget.scale)
    scope.engine.compactor.schedule(request, origin.loop_thread if by_model else None)


def _summarizer(turn: Turn) -> Summarizer | None:
    setting = turn.scope.engine.settings.summarize
    if callable(setting):
        return FunctionSummarizer(setting)
    if setting is False:
        return None
    if turn.origin.post is None:
        return turn.origin.summarizer
    return ModelSummarizer(turn.wire, setting or turn.model, dict(turn.body), turn.origin.post)
