"""What the rest of Backstory needs from a wire format, and the parts that the formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from backstory import tokens
from backstory.errors import InvalidInput
from backstory.formats import refusals
from backstory.formats.hosts import Host
from backstory.formats.reading import IMAGE_TOKENS, LOCAL_ID, Content, Reading, Result, Role, fingerprint
from backstory.limits import sdk_json
from backstory.records import FormatName, Json

THINKING = "Thinking"
_BASE64_CHARACTERS = 2000
_BASE64 = re.compile(rf"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{_BASE64_CHARACTERS},}}+")


class Reply(Struct, frozen=True):
    """What a model answered."""

    messages: list[Json]
    prompt_tokens: int | None = None  # None too if the provider ran tools, whose tokens it adds
    continued_by: tuple[str, ...] = ()  # the ids by which a later request can continue from it
    capped: bool = False  # the model stopped at its token limit
    interrupted: bool = False
    reply_tokens: int = 0  # set where a server may stop at the limit without saying so
    resumed_by: str | None = None  # it is unfinished, and a request with this token gets the rest


class Fold(ABC):
    """Builds a reply from the events of a stream."""

    started = False  # some of the answer has come
    whole = False  # all of the answer has come, though maybe not the terminal event
    ended = False  # the terminal event has come
    is_at_usage = False  # the last event gave the usage, and nothing else
    error: Any = None

    @abstractmethod
    def feed(self, data: str) -> str:
        """Take the data of one server-sent event, and return the text that it adds to the answer."""

    @abstractmethod
    def body(self) -> Json:
        """Return the answer so far, shaped like the body of a call that was not streamed."""


class Format(ABC):
    """One provider API's JSON. The defaults are what most of them do."""

    name: ClassVar[FormatName]
    path: ClassVar[str]
    fold: ClassVar[type[Fold]]
    messages_field: ClassVar[str] = "messages"
    prompt_fields: ClassVar[tuple[str, ...]]  # the other fields of a request that the model reads
    cap_fields: ClassVar[tuple[str, ...]]
    text_part: ClassVar[str] = "text"
    one_message_per_reply: ClassVar[bool] = True

    # Messages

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

    def unsaid(self, message: Json) -> list[tuple[str, str]]:
        """Return, for a reader, what a reading leaves out: thinking and the provider's own tools, each with a label."""
        return []

    def role(self, message: Json) -> Role:
        return self.read(message).role

    def text_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def as_text_part(self, part: Json) -> Json:
        return part | {"type": self.text_part}

    def tidied(self, messages: list[Any]) -> list[Any]:
        """Return a caller's messages in one spelling, where the API has several that cannot be compared."""
        return messages

    def with_standard_fields(self, message: Json, *, signed: bool = False) -> Json:
        """Return the message without hosts' own fields. With `signed`, those stay that a tool loop must bring back."""
        return message

    def unnamed(self, message: Json) -> Json:
        """Return a user's message with its speaker's name in the text, if the format has a field for it."""
        return message

    def is_instruction(self, message: Json) -> bool:
        """Tell whether a message that follows others still belongs to its request, and not to the history."""
        return message.get("role") in ("system", "developer")

    def join_results(self, messages: list[Json]) -> list[Json]:
        return messages

    def spelled_out(self, messages: list[Json]) -> list[Json]:
        """Add the fields that the API treats as optional, and some servers do not."""
        return messages

    def as_message(self, answer: Json) -> Json:
        """Return the message in an SDK's answer object, without the fields that the API does not take back."""
        return answer

    def without_summary(self, message: Json) -> Json | None:
        """Return what is left of a message without the provider's summary in it, if anything is."""
        return None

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
        label = f"{' '.join(speaker.split())}: "
        return self.with_first_text(message, lambda text: label + text.removeprefix(label))

    # Thinking that the provider signs, and refuses once anything before it has changed

    def is_signed(self, message: Json) -> bool:
        return False

    def unsigned(self, messages: list[Json]) -> list[Json]:
        """Return the messages without signed thinking."""
        return messages

    def signed_prefix(self, body: Json, messages: list[Json]) -> str:
        """Identify what a signature made after these messages is bound to."""
        return ""

    # Requests

    def serves(self, path: str) -> bool:
        """Tell whether a POST to this path, after the API's version, calls a model."""
        return path == self.path

    def received(self, url: str, body: Json) -> Json:
        """Return the request that a call makes, with anything that its URL says of it."""
        return body

    def addressed(self, url: str, request: Json) -> tuple[str, Json]:
        """Return the URL and the body with which to send a request the way that a call to `url` went."""
        return url, request

    def messages(self, body: Json) -> list[Any]:
        messages = body.get(self.messages_field)
        if not isinstance(messages, list):
            raise InvalidInput(f"`{self.messages_field}` must be a list of messages.")
        return messages

    def with_messages(self, body: Json, messages: list[Json]) -> Json:
        return body | {self.messages_field: messages}

    def with_cache_marks(self, body: Json, prompt: list[Json]) -> list[Json]:
        """Return a prompt for the request with what makes the provider cache it."""
        return prompt

    def asking_for_usage(self, body: Json) -> Json:
        """Return a request whose answer tells the prompt's size. It is the same object if that needs no change."""
        return body

    def asking_for_json(self, schema: Json) -> Json:
        """Return the fields that hold an answer to a schema, where servers for small models take such."""
        return {}

    def model(self, body: Json) -> str:
        return str(body.get("model") or "")

    def is_streamed(self, body: Json) -> bool:
        return bool(body.get("stream"))

    def streamed(self, body: Json) -> Json:
        return body | {"stream": True}

    def is_stateless(self, body: Json) -> bool:
        """Tell whether the provider keeps none of its earlier answers, so that a prompt cannot refer to them."""
        return False

    def provider_has_history(self, body: Json) -> bool:
        """Tell whether the request continues a history that the provider keeps."""
        return False

    def continues(self, body: Json) -> str | None:
        """Return the id in `Reply.continued_by` that the request continues from, if it names one."""
        return None

    def resumes(self, body: Json) -> str | None:
        """Return the token in `Reply.resumed_by` with which the request asks for the rest of a reply."""
        return None

    def resumed(self, begun: list[Json], rest: list[Json]) -> list[Json]:
        return begun + rest

    def declined(self, body: Json) -> Json | None:
        """Return the body of a 400 answer, if Backstory cannot keep the history of such a request."""
        return None

    def reply_cap(self, body: Json) -> int | None:
        return next((body[field] for field in self.cap_fields if isinstance(body.get(field), int)), None)

    def with_cap(self, request: Json, name: str, most_tokens: int) -> Json:
        return request | {name: most_tokens}

    def cap_names(self, like: Json, host: Host) -> list[str]:
        """Return the names for a cap on a reply, the likeliest first: the one that the request `like` uses."""
        names = self.cap_fields if host.takes_the_new_cap else self.cap_fields[::-1]
        return sorted(names, key=lambda name: name not in like)

    def fixed_tokens(self, body: Json) -> int:
        """Estimate the system text and tool schemas that stand outside the messages."""
        return sum(json_tokens(_loaded(body[field])) for field in self.prompt_fields if body.get(field))

    @abstractmethod
    def ask(self, model: str, instructions: str | None, text: str) -> Json:
        """Return a request for one plain answer."""

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Json) -> Json:
        """Return the definition of a function that the model may call. `parameters` is a JSON Schema."""

    # Answers

    @abstractmethod
    def reply(self, body: Json) -> Reply | None:
        """Read the body of a successful HTTP response. None means that the call failed all the same."""

    def refusal(self, failure: refusals.Failure, request: Json) -> refusals.Refusal | None:
        """Tell from a provider's error what a changed prompt would have to cure, if one can."""
        return refusals.classify(failure, json_text(request))

    def error_body(self, error: Json, status: int) -> Json:
        """Wrap an error's `type`, `code` and `message` as this format's SDK expects them."""
        return {"error": error | {"param": None}}

    def error_event(self, error: Json, status: int) -> tuple[str | None, Json]:
        """Return the name and the data of the event that ends a stream with this error."""
        return None, self.error_body(error, status)


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=sdk_json).decode()


def json_tokens(value: Any) -> int:
    """A long run of base64 is a file or an image, which costs far less than its text would."""
    text, files = json_text(value), 0
    if len(text) > _BASE64_CHARACTERS:
        text, files = _BASE64.subn("", text)
    return tokens.estimate(text) + files * IMAGE_TOKENS


def _loaded(value: Any) -> Any:
    """Leave out the tools that the model sees only once it has searched for them."""
    if not isinstance(value, list):
        return value
    return [
        item | {"tools": _loaded(item["tools"])} if isinstance(item, dict) and "tools" in item else item
        for item in value
        if not (isinstance(item, dict) and item.get("defer_loading"))
    ]


def readable(value: Any) -> str:
    """Return JSON laid out, without the ciphers that only a provider can read."""

    def plain(each: Any) -> Any:
        if isinstance(each, dict):
            return {key: plain(item) for key, item in each.items() if not key.startswith(("encrypted", "signature"))}
        return list(map(plain, each)) if isinstance(each, list) else each

    return value if isinstance(value, str) else msgspec.json.format(json_text(plain(value)), indent=2)


def without(value: Json, *fields: str) -> Json:
    return {key: item for key, item in value.items() if key not in fields}


def portable_id(call_id: str, step: int) -> str:
    """Return a call id that every provider accepts: the same one, where it can be."""
    call_id += str(step) * call_id.startswith(LOCAL_ID)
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
