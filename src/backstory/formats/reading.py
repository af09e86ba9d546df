"""What a message says, whatever its wire format."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from backstory import tokens
from backstory.records import Json

Role = Literal["user", "assistant", "tool", "system"]

MARK_LENGTH = 12
LOCAL_ID = "#"  # starts the id that stands in where a call has none, and is unique only within its step
IMAGE_TOKENS = 1200
FRAME_TOKENS = 5
_THINKING = re.compile(r"(?is)\A.*</(?:think|thinking|thought|reasoning)>")
_MOST_ARGUMENTS, _ARGUMENT_EDGE = 30, 500  # stored quotes count on these


def fingerprint(*parts: str, length: int) -> str:
    """Return `length` hex digits that depend on the parts and on where each one ends."""
    digest = hashlib.blake2b(digest_size=length // 2)
    for part in parts:
        digest.update(f"{len(part)}:{part}".encode(errors="surrogatepass"))
    return digest.hexdigest()


def without_thinking(text: str) -> str:
    """Return what follows the thinking that some models put into their text."""
    return _THINKING.sub("", text)


class Content(Struct, frozen=True):
    """Text, with images as URLs (data URLs too) and a count of the attachments that no other format can take."""

    text: str = ""
    images: tuple[str, ...] = ()
    files: int = 0

    def described(self) -> str:
        """Return the text with a placeholder for each image and file."""
        return " ".join(filter(None, [self.text, *["[image]"] * len(self.images), *["[file]"] * self.files]))

    def estimate(self) -> int:
        return tokens.estimate(self.text) + IMAGE_TOKENS * (len(self.images) + self.files)


def content_of(readings: Sequence["Reading"]) -> Content:
    """Return what several messages say, as one."""
    return Content(
        "\n\n".join(reading.content.text for reading in readings if reading.content.text),
        tuple(image for reading in readings for image in reading.content.images),
        sum(reading.content.files for reading in readings),
    )


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    plain: bool = True  # an ordinary function call, which an ordinary text result answers

    def as_object(self) -> Json:
        """Return the arguments for a format that takes only a JSON object."""
        try:
            arguments = json.loads(self.arguments or "{}")
        except ValueError:
            arguments = self.arguments
        return arguments if isinstance(arguments, dict) else {"input": arguments}

    def described(self) -> str:
        """Return the call as a line of text. Of a long value, such as a file's contents, it has the two ends."""
        try:
            given = msgspec.json.decode(self.arguments)
        except (msgspec.DecodeError, RecursionError, UnicodeError):  # a custom tool takes any text
            given = self.arguments
        named = [f"{key}={_ends(value)}" for key, value in given.items()] if isinstance(given, dict) else [_ends(given)]
        return f"{self.name}({', '.join(named[:_MOST_ARGUMENTS])})"


def _ends(value: object) -> str:
    text = str(value)
    return text if len(text) <= 2 * _ARGUMENT_EDGE else f"{text[:_ARGUMENT_EDGE]} … {text[-_ARGUMENT_EDGE:]}"


class Result(Struct, frozen=True):
    id: str
    content: Content
    name: str = ""  # its function's, which Gemini pairs by


class Reading(Struct, frozen=True):
    """One message. A message that carries tool results has the role "tool"."""

    role: Role
    content: Content = Content()
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    hidden_tokens: int = 0  # thinking and vendor-only blocks
    silent: bool = False  # an item that clients may leave out of a resend, such as reasoning
    paused: bool = False  # ends in a call that the provider runs itself, and has yet to finish
    summary: str | None = None  # set on a provider's compaction block, and empty if that is encrypted

    @property
    def contents(self) -> list[Content]:
        return [*(result.content for result in self.results), self.content]

    def mark(self) -> str:
        """Identify the message by role, text and call ids. A silent item has no mark."""
        if self.silent:
            return ""
        parts = [call.id for call in self.calls]
        for result in self.results:
            parts += [result.id, result.content.text]
        text = self.content.text.replace("\n", "").strip()  # clients join a message's parts with newlines, or without
        return fingerprint(self.role, text, *parts, length=MARK_LENGTH)

    def described(self) -> str:
        """Return what was said, or what the tools returned."""
        return "\n".join(filter(None, (content.described() for content in self.contents)))

    def estimate(self) -> int:
        calls = sum(2 * FRAME_TOKENS + tokens.estimate(call.name + call.arguments) for call in self.calls)
        results = sum(2 * FRAME_TOKENS + result.content.estimate() for result in self.results)
        return FRAME_TOKENS + self.content.estimate() + calls + results + self.hidden_tokens

    def nbytes(self) -> int:
        """Return about how much memory the message and this take."""
        media = sum(2 * sum(map(len, content.images)) + content.files * 2**20 for content in self.contents)
        return media + 2 * sum(len(content.text) for content in self.contents) + 8 * self.hidden_tokens

    def at_least(self) -> int:
        return tokens.at_least(self.content.text) + sum(tokens.at_least(r.content.text) for r in self.results)
