"""A request's messages. Those that the request before it had too are not read again."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from backstory import limits
from backstory.formats import context
from backstory.formats.base import Format
from backstory.formats.reading import MARK_LENGTH, Reading
from backstory.ledger.conversations.append import line_of
from backstory.ledger.rows import TRAIL_MESSAGES, Line
from backstory.records import Json
from backstory.runtime.cached import cached_property
from backstory.turn import rider
from backstory.turn.prompt import summary

_BLOCK = 64  # messages that are compared in one go
_MESSAGE_BYTES = 800


class Sent(NamedTuple):
    """One message. Its JSON is a private copy, which nothing changes."""

    message: Json  # as it would be stored
    reading: Reading
    mark: str
    with_context: Json | None  # as its own turn shows it, if it has any
    is_passing: bool  # an instruction, or context alone: it is no part of the history


class Incoming:
    """A *position* counts only the messages of the history."""

    def __init__(self, wire: Format, body: Json, earlier: "Incoming | None" = None) -> None:
        self.wire, given = wire, wire.messages(body)
        first = instructions_in(wire, given)
        self.instructions = [context.as_text(wire, message) for message in given[:first]]
        self.given, self.sent, self.nbytes = list[Json](), list[Sent](), 0
        self.reused = range(0)  # the positions in the earlier request of this one's first messages
        if earlier and earlier.wire is wire and len(given) > first:
            self._reuse(earlier, given[first:])
        for message in given[first + len(self.sent) :]:
            self.given.append(copy := limits.checked_json(message, "message"))
            self.sent.append(sent := _read(wire, copy))
            self.nbytes += _MESSAGE_BYTES + sent.reading.nbytes()
        self.history = [sent for sent in self.sent if not sent.is_passing]

    def reading(self, i: int) -> Reading:
        return self.history[i].reading

    def mark(self, i: int) -> str:
        return self.history[i].mark

    def trail(self, i: int) -> str:
        """Return the marks that end with message `i`."""
        marks = ""
        while i >= 0 and len(marks) < TRAIL_MESSAGES * MARK_LENGTH:
            marks, i = self.mark(i) + marks, i - 1
        return marks

    def mark_before(self, i: int) -> str:
        return next(filter(None, map(self.mark, reversed(range(i)))), "")

    def assistants(self, before: int | None = None) -> Iterator[int]:
        """Yield the positions of the assistant's messages, last first."""
        for i in reversed(range(len(self.history) if before is None else before)):
            if self.reading(i).role == "assistant" and self.mark(i):
                yield i

    def after_reply(self, i: int) -> int:
        """Return the position after message `i` and the silent items that end its reply."""
        end = i + 1
        while end < len(self.history) and self.reading(end).role == "assistant" and self.reading(end).silent:
            end += 1
        return end

    def last_prompting(self, before: int | None = None) -> int:
        """Return the position of the last message that is not the assistant's, or -1. What follows it is a prefill."""
        positions = reversed(range(len(self.history) if before is None else before))
        return next((i for i in positions if self.reading(i).role != "assistant"), -1)

    def last_of_user(self, before: int) -> int:
        return next((i for i in reversed(range(before)) if self.reading(i).role == "user"), -1)

    @cached_property
    def turn_start(self) -> int:
        """The position at which the user's newest turn begins. Context from before it is not shown."""
        return next(self.assistants(max(self.last_of_user(len(self.history)), 0)), -1) + 1

    def drafts(self, start: int, speaker: str | None) -> list[Line]:
        now = time.time()
        return [line_of(self.wire, sent.message, sent.reading, now, speaker) for sent in self.history[start:]]

    @cached_property
    def passing(self) -> list[tuple[int, Sent]]:
        """The messages to show that are no part of the history, each with the position that it stands before."""
        if len(self.sent) == len(self.history):
            return []
        numbered = enumerate((i, sent) for i, sent in enumerate(self.sent) if sent.is_passing)
        placed = ((i - earlier, sent) for earlier, (i, sent) in numbered)
        return [(at, sent) for at, sent in placed if sent.reading.role == "system" or at >= self.turn_start]

    def shown(self) -> list[Json]:
        """Return the history as the model is to get it, with the context of the newest turn only."""
        earlier, start = self.history[: self.turn_start], self.turn_start
        return [sent.message for sent in earlier] + [sent.with_context or sent.message for sent in self.history[start:]]

    def woven(self, shown: Sequence[Json]) -> list[Json]:
        """Return the instructions and a list like `shown`, with each passing message where it stood."""
        messages = list(shown)
        for position, sent in reversed(self.passing):
            messages.insert(position, sent.with_context or sent.message)
        return self.instructions + messages

    def had_context(self) -> bool:
        """Tell whether an earlier turn has context, which is now left out."""
        current = len(self.history) - self.turn_start + len(self.passing)
        return any(sent.with_context for sent in self.sent[: len(self.sent) - current])

    def _reuse(self, earlier: "Incoming", given: list[Any]) -> None:
        known = earlier.given
        start = known.index(given[0]) if given[0] in known else len(known)  # a window moves on with each turn
        count, most = 0, min(len(given), len(known) - start)
        for step in (_BLOCK, 1):
            while count + step <= most and given[count : count + step] == known[start + count : start + count + step]:
                count += step
        self.given, self.sent = known[start : start + count], earlier.sent[start : start + count]
        self.nbytes = earlier.nbytes * count // max(len(known), 1)
        skipped, kept = start, count
        if len(earlier.sent) != len(earlier.history):
            skipped, kept = (sum(not s.is_passing for s in part) for part in (earlier.sent[:start], self.sent))
        self.reused = range(skipped, skipped + kept)


def instructions_in(wire: Format, messages: Sequence[Any]) -> int:
    """Return how many instructions the messages begin with."""
    return next((i for i, message in enumerate(messages) if wire.read(message).role != "system"), len(messages))


def _read(wire: Format, given: Any) -> Sent:
    reading = wire.read(given)
    if reading.role == "user" and _without_ours(reading.content.text) != reading.content.text:
        given = wire.with_first_text(given, _without_ours)
        reading = wire.read(given)
    if (message := context.removed(given)) is given:
        return Sent(given, reading, reading.mark(), None, wire.is_instruction(given))
    is_passing, reading = wire.is_instruction(given) or context.is_all_of(given), wire.read(message)
    return Sent(message, reading, reading.mark(), context.as_text(wire, given), is_passing)


def _without_ours(text: str) -> str:
    """Remove what Backstory put before a message, which a client that echoes its prompts sends back."""
    return rider.strip(summary.strip(text))
