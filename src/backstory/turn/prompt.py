"""Fits a conversation into its budget, and assembles the messages that go to the model."""

from dataclasses import dataclass, field, replace

from backstory import tokens
from backstory.formats import FORMATS
from backstory.formats.reading import Content, Reading
from backstory.formats.repair import clip
from backstory.records import Digest, Json
from backstory.turn import summary
from backstory.turn.budget import Budget
from backstory.turn.step import Step, Style
from backstory.turn.sums import Sum, Sums


@dataclass(slots=True)
class Prompt:
    style: Style
    summary: str
    start: int
    opening: Step | None
    steps: list[Step]
    sums: Sums = field(default_factory=Sums)
    sum: Sum = field(init=False)

    def __post_init__(self) -> None:
        self.sum = self.sums.of(self.shown, self.style)

    @property
    def provider_summarised(self) -> bool:
        """Tell whether it starts at the provider's own compaction block, which must come first."""
        lines = self.steps[0].lines if self.steps else ()
        return any(reading.summary is not None and record.format == self.style.format for record, reading in lines)

    @property
    def shown(self) -> list[Step]:
        mid_turn = not (self.steps and self.steps[0].is_question) and not self.provider_summarised
        return [self.opening, *self.steps] if self.opening and mid_turn else self.steps

    def size(self) -> int:
        return self.sum.tokens + (tokens.estimate(self.summary) if self.summary else 0)

    def cut(self, keep_tokens: float, protected: int = 1) -> "Prompt":
        """Keep the newest steps within the size, from a question if one is among them, and the last `protected`."""
        steps = self.steps
        latest = first = max(len(steps) - protected, 0)
        keep_tokens -= sum(step.render(self.style).tokens for step in steps[first:])
        while first and (keep_tokens := keep_tokens - steps[first - 1].render(self.style).tokens) >= 0:
            first -= 1
        if first:
            first = next((i for i in range(first, latest + 1) if steps[i].is_question), first)
        while first and steps[first - 1].lines[-1].reading.paused and not steps[first].is_question:
            first -= 1
        if not first:
            return self
        opening = next((step for step in reversed(steps[:first]) if step.is_question), self.opening)
        return replace(self, start=steps[first - 1].last_seq, opening=opening, steps=steps[first:])

    def messages(self, steps: list[Step], thinking_after: int) -> list[Json]:
        """Return the summary and the steps as messages, without the thinking up to a seq."""
        wire, style = FORMATS[self.style.format], self.style
        messages = (self.sum if steps == self.shown else self.sums.of(steps, style)).messages
        if thinking_after:
            plain = sum(len(step.render(style).messages) for step in steps if step.last_seq <= thinking_after)
            messages = wire.unsigned(messages[:plain]) + messages[plain:]
        if not self.summary or self.provider_summarised:
            return messages
        # Inside the first message where possible, since some chat templates refuse two user messages in a row.
        if messages and messages[0].get("role") == "user":
            return [wire.prefixed(messages[0], self.summary), *messages[1:]]
        return wire.write(Reading("user", Content(self.summary.rstrip()))) + messages

    def valid_thinking_after(self, body: Json, disturbed: bool) -> int:
        """Return the seq up to which thinking must be left out, because what it was signed over has changed.

        The newest reply that recorded its prompt vouches for all before it: if that prompt is still the start of
        this one, the thinking that it carried is still valid.
        """
        shown = self.shown
        for i in reversed(range(len(shown))):
            record = shown[i].lines[0].record
            if record.prefix:
                before = self.messages(shown[:i], record.thinking_after)
                unchanged = FORMATS[self.style.format].signed_prefix(body, before) == record.prefix
                return record.thinking_after if unchanged else shown[-1].last_seq
        return shown[-1].last_seq if disturbed else 0


def summary_text(digest: Digest | None, budget: Budget) -> str:
    return summary.render(clip(digest.summary, budget.summary_tokens)) if digest else ""


def fit(prompt: Prompt, room: int, keep_tokens: float, fresh: int) -> Prompt:
    """Return the prompt, or if it is over the room, one cut down in a big step. `fresh` counts its new steps."""
    if prompt.size() <= room:
        return prompt
    keep_tokens -= tokens.estimate(prompt.summary)
    cut = prompt.cut(keep_tokens, max(fresh, 1))
    if cut.size() > room:
        cut = cut.cut(keep_tokens)
    if cut.size() > room:  # the question that is kept is a long one
        cut = cut.cut(0)
    while cut.size() > room and cut.style.result_tokens > 64:
        cut = replace(cut, style=cut.style._replace(result_tokens=cut.style.result_tokens // 2))
    return replace(cut, summary="") if cut.size() > room else cut
