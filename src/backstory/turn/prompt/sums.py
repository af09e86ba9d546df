"""Adds up a prompt's steps. The sum of all but the last few is kept, so a turn adds only those that are new."""

from typing import NamedTuple

from backstory.ledger.rows import Quote, Stamp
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
    quotes: list[Quote]  # the same, as they are stored
    stamps: tuple[Stamp, ...] = ()  # of the riders that gave a date
    tokens: int = 0
    briefed: int = 0
    recalled: int = 0
    at_least: int = 0
    user_messages: int = 0
    opaque: bool = False
    signed: bool = False

    def plus(self, more: list[Step]) -> "Sum":
        (
            style,
            steps,
            messages,
            ids,
            quoted,
            quotes,
            stamps,
            tokens,
            briefed,
            recalled,
            at_least,
            asked,
            opaque,
            signed,
        ) = self
        messages, ids, quoted, quotes = list(messages), list(ids), list(quoted), list(quotes)
        for step in more:
            rendered = step.render(style)
            messages += rendered.messages
            ids += step.ids
            if step.rider:
                quoted += step.rider.matches
                quotes += step.rider.quotes
                stamps += (step.rider.stamp,) if step.rider.stamp.today else ()
                briefed, recalled = briefed + rendered.briefed, recalled + rendered.recalled
            tokens, at_least, asked = tokens + rendered.tokens, at_least + rendered.at_least, asked + step.is_user
            opaque, signed = opaque or rendered.opaque, signed or rendered.signed
        counts = tokens, briefed, recalled, at_least, asked
        return Sum(style, steps + more, messages, ids, quoted, quotes, stamps, *counts, opaque, signed)

    @property
    def is_briefed(self) -> bool:
        return any(stamp.opens for stamp in self.stamps)


class Sums:
    """Shared by the turns of one conversation."""

    def __init__(self) -> None:
        self._settled: Sum | None = None

    def of(self, steps: list[Step], style: Style) -> Sum:
        known = self._settled
        if known is None or known.style != style or steps[: len(known.steps)] != known.steps:
            known = Sum(style, [], [], [], [], [])
        if settling := steps[len(known.steps) : -_UNSETTLED]:
            known = self._settled = known.plus(settling)
        return known.plus(steps[len(known.steps) :])
