"""A summary and the steps after it: their size, where they can be cut, and their messages."""

from dataclasses import dataclass, field, replace

from backstory import tokens
from backstory.formats.plainer import FILLERS
from backstory.formats.reading import Content, Reading
from backstory.formats.repair import clip
from backstory.records import Digest, Json
from backstory.runtime.cached import cached_property
from backstory.turn.prompt import summary
from backstory.turn.prompt.budget import Budget
from backstory.turn.prompt.step import Step, Style
from backstory.turn.prompt.sums import Sum, Sums
from backstory.turn.rider import Rider


@dataclass(frozen=True)
class Prompt:
    style: Style
    summary: str
    start: int  # the steps hold the live entries after this seq
    opening: Step | None  # the user's message before `start` that the first step is still working on
    steps: list[Step]
    sums: Sums = field(default_factory=Sums)

    @cached_property
    def sum(self) -> Sum:
        return self.sums.of(self.shown, self.style)

    @property
    def provider_summarised(self) -> bool:
        """Tell whether it starts at the provider's own compaction block, which must come first."""
        lines = self.steps[0].lines if self.steps else ()
        return any(reading.summary is not None and record.format == self.style.wire.name for record, reading in lines)

    @property
    def shown(self) -> list[Step]:
        mid_turn = not (self.steps and self.steps[0].is_user) and not self.provider_summarised
        return [self.opening, *self.steps] if self.opening and mid_turn else self.steps

    def size(self) -> int:
        return self.sum.tokens + (tokens.estimate(self.summary) if self.summary else 0)

    def cut(self, keep_tokens: float, protected: int = 1) -> "Prompt":
        """Keep the newest steps within the size, from a user's message if there is one, and the last `protected`."""
        steps = self.steps
        latest = first = max(len(steps) - protected, 0)
        keep_tokens -= sum(step.render(self.style).tokens for step in steps[first:])
        while first and (keep_tokens := keep_tokens - steps[first - 1].render(self.style).tokens) >= 0:
            first -= 1
        if first:
            first = next((i for i in range(first, latest + 1) if steps[i].is_user), first)
        while first and _go_together(steps[first - 1], steps[first]):
            first -= 1
        if not first:
            return self
        opening = next((step for step in reversed(steps[:first]) if step.is_user), self.opening)
        return replace(self, start=steps[first - 1].last_seq, opening=opening, steps=steps[first:])

    def with_rider(self, log_key: str, step: Step, rider: Rider) -> "Prompt":
        """Return the prompt with more riding on one of its steps."""
        ridden = Step(log_key, step.lines, step.rider.plus(rider))
        steps = [ridden if other is step else other for other in self.steps]
        return replace(self, steps=steps, opening=ridden if step is self.opening else self.opening)

    def messages(self, steps: list[Step], unsigned_through: int) -> list[Json]:
        """Return the summary and the steps as messages, without signed thinking up to a seq."""
        wire, style = self.style.wire, self.style
        messages = (self.sum if steps == self.shown else self.sums.of(steps, style)).messages
        if unsigned_through:
            plain = sum(len(step.render(style).messages) for step in steps if step.last_seq <= unsigned_through)
            messages = wire.unsigned(messages[:plain]) + messages[plain:]
        if not self.summary or self.provider_summarised:
            if steps and steps[0].lines[0].record.muted and not (steps[0].is_user or self.provider_summarised):
                return wire.write(FILLERS["user"]) + messages  # or it would open with a reply or a call
            return messages
        # Inside the first message where possible, since some chat templates refuse two user messages in a row.
        if messages and messages[0].get("role") == "user":
            return [wire.prefixed(messages[0], self.summary), *messages[1:]]
        return wire.write(Reading("user", Content(self.summary.rstrip()))) + messages


def _go_together(earlier: Step, later: Step) -> bool:
    return earlier.last_seq == later.first_seq or (earlier.lines[-1].reading.paused and not later.is_user)


def summary_text(digest: Digest | None, budget: Budget) -> str:
    return summary.render(clip(digest.summary, budget.summary_tokens)) if digest else ""
