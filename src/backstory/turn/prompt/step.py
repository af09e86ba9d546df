"""A step of a conversation as it goes into prompts. Each is rendered once, so a turn pays only for what is new."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.formats.base import Format
from backstory.formats.reading import Reading
from backstory.formats.repair import Said, repair
from backstory.ledger import ids
from backstory.ledger.conversations.steps import continues, steps_of
from backstory.ledger.rows import Line
from backstory.records import Json
from backstory.turn.rider import NO_RIDER, Rider


class Style(NamedTuple):
    """All that a step's rendering depends on."""

    wire: Format
    result_tokens: int
    stateless: bool
    framework: str
    takes_fields_of: str | None = ""  # the provider whose own fields go back with its replies; "" is any


class Rendered(NamedTuple):
    style: Style
    messages: list[Json]
    tokens: int
    briefed: int  # the tokens of its rider's two blocks
    recalled: int
    at_least: int
    opaque: bool  # it has images or thinking, whose size is a guess
    signed: bool  # it has signed thinking


class Step:
    __slots__ = ("abandoned", "ids", "lines", "rendered", "rider")

    def __init__(self, log_key: str, lines: list[Line], rider: Rider = NO_RIDER, abandoned: bool = False) -> None:
        self.lines, self.rider, self.abandoned = lines, rider, abandoned
        self.ids = [ids.entry_id(log_key, line.record.seq) for line in lines]
        self.rendered: Rendered | None = None

    @property
    def is_user(self) -> bool:
        return self.lines[0].reading.role == "user"

    @property
    def first_seq(self) -> int:
        return self.lines[0].record.seq

    @property
    def last_seq(self) -> int:
        return self.lines[-1].record.seq

    def render(self, style: Style) -> Rendered:
        rendered = self.rendered
        if rendered is None or rendered.style != style:
            rendered = self.rendered = self._render(style)
        return rendered

    def _render(self, style: Style) -> Rendered:
        wire, leader, rider = style.wire, self.lines[0].record, self.rider
        step = [self._said(line, style) for line in self.lines]
        messages = repair(wire, step, seq=leader.seq, result_tokens=style.result_tokens, stateless=style.stateless)
        if not style.framework:  # a framework expects its own items back
            messages = wire.spelled_out(messages)
        if self.is_user and messages:
            if leader.speaker:
                messages[0] = wire.attributed(messages[0], leader.speaker)
            messages[:1] = [*rider.alone(wire), messages[0]] if rider.stamp.apart else [rider.onto(wire, messages[0])]
        briefing, recalled = rider.blocks()
        readings = [wire.read(message) for message in messages]
        return Rendered(
            style,
            messages,
            sum(reading.estimate() for reading in readings),
            tokens.estimate(briefing) if briefing else 0,
            tokens.estimate(recalled) if recalled else 0,
            sum(reading.at_least() for reading in readings),
            any(map(_is_opaque, readings)),
            any(map(wire.is_signed, messages)),
        )

    def _said(self, line: Line, style: Style) -> Said:
        record, reading = line
        if reading.role == "assistant" and (record.interrupted or self.abandoned):
            answered = {result.id for other in self.lines for result in other.reading.results}
            return Said(None, replace(reading, calls=tuple(call for call in reading.calls if call.id in answered)))
        native = (
            record.format == style.wire.name and record.message.get("framework", style.framework) == style.framework
        )
        if not native:
            return Said(None, reading)
        is_foreign = style.takes_fields_of is None or (
            style.takes_fields_of and record.by not in ("", style.takes_fields_of)
        )
        return Said(style.wire.with_standard_fields(record.message) if is_foreign else record.message, reading)


def extended(log_key: str, steps: list[Step], lines: Sequence[Line], riders: Mapping[int, Rider]) -> list[Step]:
    """Return the steps with the lines after them, and riders by seq. Threads share steps, so none is changed."""
    steps = list(steps)
    pending: Iterable[Line] = lines
    if steps and lines and continues(steps[-1].lines[-1], lines[0]):
        pending = [*steps.pop().lines, *lines]
    for group in steps_of(pending):
        (record, reading), before = group[0], steps[-1].last_seq if steps else 0
        is_ridden = reading.role == "user" and record.seq != before  # an entry may be resent as several messages
        step = Step(log_key, group, riders.get(record.seq, NO_RIDER) if is_ridden else NO_RIDER)
        if step.is_user and steps and steps[-1].lines[-1].reading.paused:
            steps[-1] = Step(log_key, steps[-1].lines, abandoned=True)
        steps.append(step)
    return steps


def _is_opaque(reading: Reading) -> bool:
    return bool(reading.hidden_tokens) or any(content.images or content.files for content in reading.contents)
