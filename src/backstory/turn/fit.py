"""The third step: the tail and the new messages as a prompt that fits the window, with room for a rider."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from backstory import tokens
from backstory.compaction.windows import Window
from backstory.errors import InvalidInput
from backstory.ledger.rows import Line
from backstory.recall.values import Allowance
from backstory.turn.lessons import Terms
from backstory.turn.passing import Passing
from backstory.turn.prompt.assembly import Prompt, summary_text
from backstory.turn.prompt.budget import Budget, briefing_share, paced, recall_share, scale_of
from backstory.turn.prompt.step import Style
from backstory.turn.request import Request
from backstory.turn.tail import Tail

_KEPT_BY_TRIM = 0.3  # of the room: a big step, so that the next turns extend this prompt
_LEAST_RESULT_TOKENS = 64


class Shares(NamedTuple):
    """The settings for a rider's two blocks, in tokens."""

    recall: int
    briefing: int
    expects_briefing: bool


@dataclass(frozen=True, slots=True)
class Fitted:
    prompt: Prompt
    allowance: Allowance  # for recall
    spare: int  # the tokens that are left after that
    briefing_share: int
    for_briefing: int  # the tokens that are kept for one: its share, if the user has anything to brief from
    is_bare: bool  # nothing at all may be added to it


def budget_for(request: Request, tail: Tail, window: Window, terms: Terms, passing: Passing) -> Budget:
    wire, body = request.wire, request.body
    instructions = sum(wire.read(message).estimate() for message in (*request.incoming.instructions, *passing.messages))
    scale, lent = max(scale_of(tail.view.head.usage, request.model), terms.least_scale), window.lent(terms.limit)
    return Budget(terms.limit, wire.reply_cap(body), wire.fixed_tokens(body) + instructions, scale, lent, terms.most)


def fit(request: Request, tail: Tail, new: list[Line], budget: Budget, shares: Shares, fills: bool) -> Fitted:
    """The new lines are numbered. If the prompt must be cut, that is a big step, unless it `fills` the room."""
    wire, last = request.wire, tail.view.head.last
    steps = tail.steps_with(new, {})
    takes_fields_of = None if request.host.refuses_other_fields else request.provider
    style = Style(
        wire, budget.result_tokens, wire.is_stateless(request.body), request.origin.framework, takes_fields_of
    )
    whole = Prompt(style, summary_text(tail.digest, budget), tail.start, tail.opening, steps, tail.sums)
    asks = any(line.reading.role == "user" for line in new)
    share = recall_share(budget.limit_shown, shares.recall) if asks else 0
    new_steps = sum(step.last_seq > last for step in steps[-len(new) :]) if new else 0
    reserved = paced(share, budget.limit_shown, whole.sum.user_messages, whole.sum.recalled).tokens
    briefing = briefing_share(budget.limit_shown, shares.briefing)
    for_briefing = briefing if shares.expects_briefing else 0
    reserved += 0 if whole.sum.is_briefed else for_briefing
    keep_tokens = budget.room_now - reserved if fills else budget.kept(_KEPT_BY_TRIM, for_briefing)
    prompt = _within(whole, budget.room_now - reserved, keep_tokens, new_steps)
    size, ceiling = prompt.size(), request.scope.context_tokens
    if (needed := int((size + budget.fixed) * min(budget.scale, 1))) > ceiling:
        raise InvalidInput(
            f"The instructions, tools and newest message take about {needed:,} tokens, and context_tokens is "
            f"{ceiling:,}. Shorten them, or raise context_tokens."
        )
    share = min(share, budget.room_now - size)
    allowance = paced(share, budget.limit_shown, prompt.sum.user_messages, prompt.sum.recalled)
    return Fitted(
        prompt, allowance, budget.room_now - size - max(allowance.tokens, 0), briefing, for_briefing, not budget.most
    )


def _within(prompt: Prompt, room: int, keep_tokens: float, new_steps: int) -> Prompt:
    """Return the prompt, or if it is over the room, one cut down in a big step."""
    if prompt.size() <= room:
        return prompt
    keep_tokens -= tokens.estimate(prompt.summary)
    cut = prompt.cut(keep_tokens, max(new_steps, 1))
    if cut.size() > room:
        cut = cut.cut(keep_tokens)
    if cut.size() > room:  # the user's message that is kept is a long one
        cut = cut.cut(0)
    while cut.size() > room and cut.style.result_tokens > _LEAST_RESULT_TOKENS:
        cut = replace(cut, style=cut.style._replace(result_tokens=cut.style.result_tokens // 2))
    return replace(cut, summary="") if cut.size() > room else cut
