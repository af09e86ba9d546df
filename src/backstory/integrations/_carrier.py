"""How the messages of a framework with its own message classes travel through a turn.

They are spelled as Anthropic messages, the one format whose signed thinking a turn keeps valid. What that spelling
cannot say rides along in `native` fields, as the framework's own JSON. Such a message names its framework, and every
other caller gets it rewritten from its text and calls.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from backstory.engine import Binding
from backstory.errors import BackstoryError
from backstory.formats import FORMATS
from backstory.formats.anthropic.format import INSTRUCTION, blocks
from backstory.formats.context import context
from backstory.formats.reading import Role
from backstory.formats.refusals import Failure, Unexplained
from backstory.manual_turn import Turn
from backstory.records import Json
from backstory.turn import Origin

_WIRE = FORMATS["anthropic"]


class Image(NamedTuple):
    """An image that was stored some other way than through the framework."""

    url: str


class Attachment(NamedTuple):
    """A part that is not text, as the framework's JSON."""

    native: Any


class Context(NamedTuple):
    """Text that is for this turn only."""

    text: str


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Json


Part = str | Context | Image | Attachment


class Item(Struct, frozen=True):
    """One message, or one tool's result."""

    role: Role
    parts: Sequence[Part] = ()
    native: Any = None  # the whole item as the framework's JSON, where the other fields would lose something
    name: str | None = None  # of the speaker, or of the tool
    call_id: str = ""
    calls: Sequence[ToolCall] = ()
    thinking: str | None = None  # None if the item has no signed thinking, or must now go without it

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


class CarriedTurn:
    """A turn in items. Every method may block on the store."""

    def __init__(self, binding: Binding, origin: Origin, items: Sequence[Item], request: Json) -> None:
        self._framework = origin.framework
        self._turn = Turn(binding, [packed(item, self._framework) for item in items], "anthropic", request, origin)
        self._errors: list[Exception] = []

    def recover_or_raise(self, error: Exception) -> None:
        """Change the prompt so that another call may succeed, or raise the first error."""
        self._errors.append(error)
        failure = Failure.of(error)
        # Any code may raise inside a framework's call, so it takes a status or a provider's words to try again.
        is_providers = failure.status or _WIRE.refusal(failure, {}) != Unexplained()
        if not (is_providers and self._turn.recover(error)):
            raise error if failure.may_pass else self._errors[0]

    def prompt(self) -> Iterator[Item]:
        tools: dict[str, str] = {}
        for message in self._turn.messages:
            for item in _unpacked(message, tools):
                tools |= {call.id: call.name for call in item.calls}
                yield item

    def finish(self, reply: Item, response: Any, prompt_tokens: int | None, interrupted: bool = False) -> None:
        """Store the reply. If that fails, the error carries the framework's `response`."""
        try:
            self._turn.finish(packed(reply, self._framework), prompt_tokens=prompt_tokens, interrupted=interrupted)
        except BackstoryError as error:
            error.reply = response
            raise


def packed(item: Item, framework: str) -> Json:
    content = [_block(part) for part in item.parts]
    extras = {} if item.native is None else {"native": item.native}
    foreign = bool(extras) or not all(isinstance(part, str | Context) for part in item.parts)
    if item.role == "tool":
        message: Json = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": item.call_id, "content": content} | extras],
        }
    else:
        thinking = [] if item.thinking is None else [{"type": "thinking", "thinking": item.thinking}]
        calls = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in item.calls]
        message = {"role": item.role, "content": [*thinking, *content, *calls], **extras}
        if item.role == "system" and item.native is None:
            message[INSTRUCTION] = True
        if item.name:
            message["name"], foreign = item.name, True
    return message | {"framework": framework} if foreign else message


def _block(part: Part) -> Json:
    if isinstance(part, Context):
        marked: Json = context(part.text)
        return marked
    # A turn counts a document that it cannot read as one file.
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": "document", "native": part[0]}


def _unpacked(message: Json, tools: dict[str, str]) -> Iterator[Item]:
    content = blocks(message["content"])
    for block in content:
        if block["type"] == "tool_result":
            call_id, parts = block["tool_use_id"], _parts(blocks(block.get("content") or ""))
            yield Item("tool", parts, block.get("native"), tools.get(call_id), call_id)
    calls = [ToolCall(block["id"], block["name"], block["input"]) for block in content if block["type"] == "tool_use"]
    parts, native = _parts(content), message.get("native")
    if parts or calls or native is not None:
        thinking = "" if _WIRE.is_signed(message) else None
        yield Item(message["role"], parts, native, message.get("name"), calls=calls, thinking=thinking)


def _parts(content: list[Json]) -> list[Part]:
    parts: list[Part] = []
    for block in content:
        if block["type"] == "text":
            parts.append(block["text"])
        elif block["type"] == "document" and "native" in block:
            parts.append(Attachment(block["native"]))
        elif block["type"] in ("image", "document"):
            read = _WIRE.read({"role": "user", "content": [block]}).content
            parts.append(Image(read.images[0]) if read.images else read.described())
    return parts
