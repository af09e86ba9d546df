"""Adds up a prompt's steps. The sum of all but the last few is kept, so a turn adds only those that are new."""

from typing import NamedTuple

from backstory.recall.values import Match
from backstory.records import Json
from backstory.turn.prompt.step import Step, Style

_UNSETTLED = 2  # the last steps may yet be replaced: by their stored form, or by one with more results


class Sum(NamedTuple):
    style: Style
    steps: list[Step]
    messages: list[Json]
    ids: list[str]
    quoted: list[Match]
    tokens: int = 0
    recalled: int = 0
    at_least: int = 0
    user_messages: int = 0
    opaque: bool = False
    signed: bool = False

    def plus(self, more: list[Step]) -> "Sum":
        style, steps, messages, ids, quoted, tokens, recalled, at_least, user_messages, opaque, signed = self
        messages, ids, quoted = list(messages), list(ids), list(quoted)
        for step in more:
            rendered = step.render(style)
            messages += rendered.messages
            ids += step.ids
            quoted += step.rider.matches
            tokens, at_least = tokens + rendered.tokens, at_least + rendered.at_least
            recalled, user_messages = recalled + rendered.recalled, user_messages + step.is_user
            opaque, signed = opaque or rendered.opaque, signed or rendered.signed
        return Sum(
            style, steps + more, messages, ids, quoted, tokens, recalled, at_least, user_messages, opaque, signed
        )


class Sums:
    """Shared by the turns of one conversation."""

    def __init__(self) -> None:
        self._settled: Sum | None = None

    def of(self, steps: list[Step], style: Style) -> Sum:
        known = self._settled
        if known is None or known.style != style or steps[: len(known.steps)] != known.steps:
            known = Sum(style, [], [], [], [])
        if settling := steps[len(known.steps) : -_UNSETTLED]:
            known = self._settled = known.plus(settling)
        return known.plus(steps[len(known.steps) :])
