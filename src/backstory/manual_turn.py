"""A turn for any way to call a model: take `messages`, call it yourself, and hand back the reply."""

from collections.abc import Sequence
from typing import Any, Self

from backstory import formats, limits
from backstory.engine import Binding, Handle
from backstory.errors import BackstoryError, InvalidInput
from backstory.formats.base import Format, Reply
from backstory.formats.reading import Content, Reading
from backstory.formats.refusals import Failure
from backstory.records import Entry, Json, Recall
from backstory.turn import Origin

Messages = str | Any | Sequence[Any]


class Turn(Handle):
    """One round trip. Nothing is stored unless `finish` is called."""

    def __init__(self, binding: Binding, messages: Messages, format: str, request: Json | None, origin: Origin) -> None:
        super().__init__(binding)
        wire = self._wire = formats.named(format)
        body = wire.with_messages(request or {}, wire.tidied(limits.plain_json(listed(wire, messages))))
        self._trip = binding.begin(wire, body, origin)
        self._finished = False
        self.messages: list[Json] = self._prompt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finished = True

    @property
    def recall(self) -> Recall:
        """What was recalled into this turn."""
        return self._trip.attached.recollection.public(self._binding.scope.zone)

    @property
    def briefing(self) -> Recall:
        """The briefing that this turn added to the prompt, or what it added to an earlier one."""
        return self._trip.attached.briefing.public()

    def recover(self, error: BaseException) -> bool:
        """Return True if `messages` has been changed so that calling the model again may cure its error."""
        if changed := self._trip.recover(Failure.of(error)):
            self.messages = self._prompt()
        return changed

    def finish(self, reply: Messages, *, interrupted: bool = False, prompt_tokens: int | None = None) -> list[Entry]:
        """Store the new messages and the reply: a string, a message or a list of messages."""
        if self._finished:
            raise InvalidInput("This turn is over: call finish once, inside its `with` block.")
        wire = self._wire
        said = wire.write(Reading("assistant", Content(reply))) if isinstance(reply, str) else reply
        try:
            messages = wire.tidied([limits.checked_json(each, "reply") for each in listed(wire, said)])
            for message in messages:
                wire.read(message)
            if not self._trip.request.origin.framework:  # a framework's messages hold fields of its own
                messages = list(map(wire.as_message, messages))
            entries = self._trip.finish(Reply(messages, prompt_tokens, interrupted=interrupted)).entries()
        except BackstoryError as error:
            error.reply = reply
            raise
        self._finished = True
        return entries

    def _prompt(self) -> list[Json]:
        prompt: list[Json] = limits.copy_of(self._wire.messages(self._trip.outgoing))
        return prompt


def listed(wire: Format, messages: Messages) -> list[Any]:
    """Return a string, one message or several as a list of messages."""
    if isinstance(messages, str):
        return [wire.text_message("user", messages)]
    return list(messages) if isinstance(messages, list | tuple) else [messages]
