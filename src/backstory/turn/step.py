"""A step of a conversation as it goes into prompts. Each is rendered once, so a turn pays only for what is new."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.formats import FORMATS
from backstory.formats.reading import Reading
from backstory.formats.repair import Said, repair
from backstory.ledger import keys
from backstory.ledger.log import Line
from backstory.ledger.rows import Quote
from backstory.ledger.steps import continues, steps_of
from backstory.recall import block
from backstory.recall.source import Match
from backstory.records import Json


class Style(NamedTuple):
    """All that a step's rendering depends on."""

    format: str
    result_tokens: int
    stateless: bool
    framework: str


class Rendered(NamedTuple):
    style: Style
    messages: list[Json]
    tokens: int
    recalled: int  # the tokens of its block
    at_least: int
    opaque: bool  # it has images or thinking, whose size is a guess
    thinking: bool


class Step:
    __slots__ = ("abandoned", "ids", "lines", "quoted", "rendered")

    def __init__(self, chat: str, lines: list[Line], quoted: Sequence[Match] = (), abandoned: bool = False) -> None:
        self.lines, self.quoted, self.abandoned = lines, quoted, abandoned
        self.ids = [keys.entry_id(chat, line.record.seq) for line in lines]
        self.rendered: Rendered | None = None

    @property
    def is_question(self) -> bool:
        return self.lines[0].reading.role == "user"

    @property
    def last_seq(self) -> int:
        return self.lines[-1].record.seq

    def render(self, style: Style) -> Rendered:
        rendered = self.rendered
        if rendered is None or rendered.style != style:
            rendered = self.rendered = self._render(style)
        return rendered

    def _render(self, style: Style) -> Rendered:
        wire, leader = FORMATS[style.format], self.lines[0].record
        step = [self._said(line, style) for line in self.lines]
        messages = repair(wire, step, result_tokens=style.result_tokens, stateless=style.stateless)
        if not style.framework:  # a framework expects its own items back
            messages = wire.spelled_out(messages)
        recalled = block.render(self.quoted)
        if self.is_question and messages:
            if leader.speaker:
                messages[0] = wire.attributed(messages[0], leader.speaker)
            if recalled:
                messages[0] = wire.prefixed(messages[0], recalled + "\n\n")
        readings = [wire.read(message) for message in messages]
        return Rendered(
            style,
            messages,
            sum(reading.estimate() for reading in readings),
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
        native = record.format == style.format and record.message.get("framework", style.framework) == style.framework
        return Said(record.message if native else None, reading)


def extended(chat: str, steps: list[Step], lines: Sequence[Line], quotes: Mapping[Quote, Match]) -> list[Step]:
    """Return the steps with the lines after them. Steps are shared between threads, so none is changed."""
    steps = list(steps)
    pending: Iterable[Line] = lines
    if steps and lines and continues(steps[-1].lines[-1], lines[0]):
        pending = [*steps.pop().lines, *lines]
    for group in steps_of(pending):
        step = Step(chat, group, [quotes[quote] for quote in group[0].record.quotes if quote in quotes])
        if step.is_question and steps and steps[-1].lines[-1].reading.paused:
            steps[-1] = Step(chat, steps[-1].lines, abandoned=True)
        steps.append(step)
    return steps


def _is_opaque(reading: Reading) -> bool:
    return bool(reading.hidden_tokens) or any(content.images or content.files for content in reading.contents)
