"""A request's messages, read only as far back as they are needed."""

import time
from collections.abc import Iterator

from backstory.formats.base import Format
from backstory.formats.reading import MARK_LENGTH, Reading
from backstory.ledger.conversations.append import draft
from backstory.ledger.rows import TRAIL_MESSAGES, Line
from backstory.records import Json
from backstory.turn import rider
from backstory.turn.prompt import summary


class Incoming:
    def __init__(self, wire: Format, body: Json) -> None:
        self.wire = wire
        given = wire.messages(body)
        first = next((i for i, message in enumerate(given) if wire.read(message).role != "system"), len(given))
        self.instructions: list[Json] = given[:first]
        self.messages: list[Json] = given[first:]
        self._readings: dict[int, Reading] = {}
        self._marks: dict[int, str] = {}

    def reading(self, i: int) -> Reading:
        if i not in self._readings:
            reading = self.wire.read(self.messages[i])
            if reading.role == "user" and _without_ours(reading.content.text) != reading.content.text:
                self.messages[i] = self.wire.with_first_text(self.messages[i], _without_ours)
                reading = self.wire.read(self.messages[i])
            self._readings[i] = reading
        return self._readings[i]

    def mark(self, i: int) -> str:
        if i not in self._marks:
            self._marks[i] = self.reading(i).mark()
        return self._marks[i]

    def trail(self, i: int) -> str:
        """Return the marks that end with message `i`."""
        marks = ""
        while i >= 0 and len(marks) < TRAIL_MESSAGES * MARK_LENGTH:
            marks, i = self.mark(i) + marks, i - 1
        return marks

    def mark_before(self, i: int) -> str:
        return next(filter(None, map(self.mark, reversed(range(i)))), "")

    def assistants(self) -> Iterator[int]:
        """Yield the positions of the assistant's messages, last first."""
        for i in reversed(range(len(self.messages))):
            if self.reading(i).role == "assistant" and self.mark(i):
                yield i

    def after_reply(self, i: int) -> int:
        """Return the position after message `i` and the silent items that end its reply."""
        end = i + 1
        while end < len(self.messages) and self.reading(end).role == "assistant" and self.reading(end).silent:
            end += 1
        return end

    def last_prompting(self) -> int:
        """Return the position of the last message that is not the assistant's, or -1. What follows it is a prefill."""
        return next((i for i in reversed(range(len(self.messages))) if self.reading(i).role != "assistant"), -1)

    def drafts(self, start: int, speaker: str | None) -> list[Line]:
        now = time.time()
        for i in range(start, len(self.messages)):
            self.reading(i)
        return [draft(self.wire, message, now, speaker) for message in self.messages[start:]]


def _without_ours(text: str) -> str:
    """Remove what Backstory put before a message, which a client that echoes its prompts sends back."""
    return rider.strip(summary.strip(text))
