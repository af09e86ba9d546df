"""What the rest of Backstory needs from a wire format, and the parts that all three share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from backstory import tokens
from backstory.errors import InvalidInput
from backstory.formats.reading import Content, Reading, Result, fingerprint
from backstory.records import FormatName, Json


class Reply(Struct, frozen=True):
    """What a model answered."""

    messages: list[Json]
    prompt_tokens: int | None = None
    id: str | None = None  # set where a later request can continue from it
    capped: bool = False  # the model stopped at its token limit
    interrupted: bool = False


class Fold(ABC):
    """Builds a reply from the events of a stream."""

    started = False  # some of the answer has come
    whole = False  # all of the answer has come, though maybe not the terminal event
    ended = False  # the terminal event has come
    error: Any = None

    @abstractmethod
    def feed(self, data: str) -> None:
        """Take the data of one server-sent event."""

    @abstractmethod
    def body(self) -> Json:
        """Return the answer so far, shaped like the body of a call that was not streamed."""


class Format(ABC):
    name: ClassVar[FormatName]
    path: ClassVar[str]
    fold: ClassVar[type[Fold]]
    messages_field: ClassVar[str] = "messages"
    prompt_fields: ClassVar[tuple[str, ...]]  # the other fields of a request that the model reads
    cap_fields: ClassVar[tuple[str, ...]]
    text_part: ClassVar[str] = "text"
    one_message_per_reply: ClassVar[bool] = True

    def read(self, message: Any) -> Reading:
        """Return what the message says, or raise `InvalidInput` if it is no message of this format."""
        if not isinstance(message, dict):
            raise InvalidInput(f"A message must be a JSON object with a role, not {type(message).__name__}.")
        try:
            return self._read(message)
        except KeyError as error:
            raise InvalidInput(f"A message in the {self.name} format lacks its {error} field.") from None
        except (AttributeError, TypeError) as error:
            raise InvalidInput(f"A message does not have the shape of the {self.name} format: {error}.") from None

    @abstractmethod
    def _read(self, message: Json) -> Reading: ...

    @abstractmethod
    def write(self, reading: Reading) -> list[Json]:
        """Spell text, images and calls in this format."""

    @abstractmethod
    def write_result(self, result: Result) -> Json: ...

    @abstractmethod
    def replay(self, messages: Sequence[Json], *, stateless: bool) -> list[Json]:
        """Return stored messages of one step as the provider accepts them back."""

    @abstractmethod
    def reply(self, body: Json) -> Reply | None:
        """Read the body of a successful HTTP response. None means that the call failed all the same."""

    @abstractmethod
    def ask(self, model: str, instructions: str, text: str) -> Json:
        """Return a request for one plain answer."""

    def join_results(self, messages: list[Json]) -> list[Json]:
        return messages

    def spelled_out(self, messages: list[Json]) -> list[Json]:
        """Add the fields that the API treats as optional, and some servers do not."""
        return messages

    def messages(self, body: Json) -> list[Any]:
        messages = body.get(self.messages_field)
        if not isinstance(messages, list):
            raise InvalidInput(f"`{self.messages_field}` must be a list of messages.")
        return messages

    def held_by_provider(self, body: Json) -> bool:
        """Tell whether the request continues a history that the provider keeps."""
        return False

    def reply_cap(self, body: Json) -> int | None:
        return next((body[field] for field in self.cap_fields if isinstance(body.get(field), int)), None)

    def fixed_tokens(self, body: Json) -> int:
        """Estimate the system text and tool schemas that stand outside the messages."""
        return sum(json_tokens(body[field]) for field in self.prompt_fields if body.get(field))

    def prefixed(self, message: Json, prefix: str) -> Json:
        """Return a user's message with the prefix before its first text."""
        return self.with_first_text(message, lambda text: prefix + text)

    def with_first_text(self, message: Json, change: Callable[[str], str]) -> Json:
        content = message.get("content") or ""
        if isinstance(content, str):
            return message | {"content": change(content)}
        for i, part in enumerate(content):
            if part.get("type") == self.text_part:
                return message | {"content": [*content[:i], part | {"text": change(part["text"])}, *content[i + 1 :]]}
        return message | {"content": [{"type": self.text_part, "text": change("")}, *content]}

    def attributed(self, message: Json, speaker: str) -> Json:
        """Return a user's message that shows the model who is talking."""
        return self.prefixed(message, f"{' '.join(speaker.split())}: ")


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def json_tokens(value: Any) -> int:
    return tokens.estimate(json_text(value))


def without(value: Json, *fields: str) -> Json:
    return {key: item for key, item in value.items() if key not in fields}


def portable_id(call_id: str) -> str:
    """Return a call id that every provider accepts: the same one, where it can be."""
    plain = call_id.replace("_", "").replace("-", "")
    return call_id if plain.isascii() and plain.isalnum() and len(call_id) <= 40 else fingerprint(call_id, length=24)


def portable_text(content: Content) -> str:
    """Return the text, with placeholders for the files that cannot be carried to another format."""
    return Content(content.text, files=content.files).described()


def unknown_role(role: Any, roles: Sequence[str]) -> InvalidInput:
    return InvalidInput(f"A message's role must be one of {', '.join(roles)}, not {role!r}.")


def text_field(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, found {type(value).__name__}")
    return value
