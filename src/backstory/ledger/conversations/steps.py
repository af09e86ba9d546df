"""Says where a conversation may be cut: between steps, never between a call and its results."""

from collections.abc import Iterable, Iterator

from backstory.formats import FORMATS
from backstory.ledger.rows import Line


def continues(previous: Line, line: Line) -> bool:
    """Tell whether the line belongs to the same step as the one before it."""
    if line.reading.role == "tool":
        return True
    before, record = previous.record, line.record
    return (
        previous.reading.role == line.reading.role == "assistant"
        and before.format == record.format
        and not FORMATS[record.format].one_message_per_reply
        and (before.batch == record.batch if before.reply else not record.reply)
    )


def steps_of(lines: Iterable[Line]) -> Iterator[list[Line]]:
    step: list[Line] = []
    for line in lines:
        if step and not continues(step[-1], line):
            yield step
            step = []
        step.append(line)
    if step:
        yield step
