"""Decides, after a turn, whether a summary is due, how far it should reach, and who writes it."""

from collections.abc import Sequence
from dataclasses import replace

from backstory.compaction.compactor import Backlog
from backstory.compaction.summarizers import FunctionSummarizer, ModelSummarizer, Summarizer
from backstory.ledger.rows import Line
from backstory.turn.prompt.assembly import Prompt
from backstory.turn.prompt.budget import Budget
from backstory.turn.prompt.step import extended
from backstory.turn.request import Request
from backstory.turn.services import Services
from backstory.turn.tail import Tail

# The share of the room that stays verbatim. A small one makes cuts rare, and each cut empties the provider's cache.
_KEPT = 0.2


def compact_if_due(
    services: Services,
    request: Request,
    tail: Tail,
    prompt: Prompt,
    budget: Budget,
    answer: Sequence[Line],
    briefing: int,
) -> None:
    """`briefing` tokens are kept free for one, so a trim would come that much sooner."""
    log, head, origin = tail.log, tail.view.head, request.origin
    size = prompt.size() + (0 if prompt.sum.is_briefed else briefing)
    full = size + sum(line.reading.estimate() for line in answer) >= budget.compact_at
    behind = prompt.start > head.digest and not prompt.provider_summarised
    if not (full or behind) or (summarizer := _summarizer(services, request)) is None:
        return
    if full:
        prompt = replace(prompt, steps=extended(log.key, prompt.steps, answer, {}))
        prompt = prompt.cut(budget.kept(_KEPT, briefing), protected=2)
    by_model = not isinstance(summarizer, FunctionSummarizer)
    window = services.window(request, summarizer.model) if by_model else services.windows.of("", "", summarizer.model)
    ceiling = budget.limit_shown if by_model and summarizer.model == request.model else request.scope.context_tokens
    backlog = Backlog(log, prompt.start, head, summarizer, window, ceiling, budget.scale)
    services.compactor.schedule(backlog, origin.loop_thread if by_model else None)


def _summarizer(services: Services, request: Request) -> Summarizer | None:
    setting = services.summarize
    if callable(setting):
        return FunctionSummarizer(setting)
    if setting is False:
        return None
    scribe = services.scribe(request, setting)
    return ModelSummarizer(scribe) if scribe else request.origin.summarizer
