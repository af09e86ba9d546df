"""The refusals that a changed prompt can cure. Those of size come in each host's own words, whatever the format."""

import re

from msgspec import Struct

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|prompt is too long|input is too long|maximum context length"
    r"|exceeds the maximum number of tokens|reduce the length of the messages"
    r"|exceeds? (?:the )?context (?:window|limit)|exceeds the available context size",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"n_ctx\W+(\d+)|> (\d+) maximum|tokens allowed \((\d+)\)|maximum context length is (\d+)|limit of (\d+) tokens"
    r"|context size \((\d+)|\+ \d+ > (\d+)"
)
_SENT = re.compile(
    r"n_prompt_tokens\W+(\d+)|too long: (\d+) tokens|token count \((\d+)\)|resulted in (\d+) tokens"
    r"|(\d+) in the messages|has (\d+) input tokens|request \((\d+) tokens"
)
_CROWDED = "Context size has been exceeded"


class Overflow(Struct, frozen=True):
    """The prompt is too long. These are the model's window and the prompt's size, where the error gives them."""

    limit: int | None
    sent: int | None


class Crowded(Struct, frozen=True):
    """llama.cpp failed all its running requests, because together they filled its window."""


class StaleSignature(Struct, frozen=True):
    """The prompt holds thinking that was signed over another prefix."""


Refusal = Overflow | Crowded | StaleSignature


def of_size(error: str) -> Overflow | Crowded | None:
    return Crowded() if _CROWDED in error else overflow(error)


def overflow(error: str) -> Overflow | None:
    error = error.replace("\\u003e", ">")  # how some servers spell it in JSON
    return Overflow(_number(_LIMIT, error), _number(_SENT, error)) if _OVERFLOW.search(error) else None


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex]) if found and found.lastindex else None
