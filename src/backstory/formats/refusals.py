"""Tells what a provider's error says of the prompt. Hosts have their own words, whatever the format."""

import re
from typing import Any, NamedTuple

from msgspec import Struct

_OVERFLOW = re.compile(
    r"(?i)context_length_exceeded|exceed_context_size_error|prompt is too long|input is too long"
    r"|maximum (?:context|prompt) length|exceeds the maximum number of tokens|reduce the length of the messages"
    r"|exceeds? (?:the )?context (?:window|limit)|exceeds the available context size"
    r"|request too large for[^\n]{0,200}?tokens per min"
)
_LIMIT = re.compile(
    r"n_ctx\W+(\d+)|> (\d+) maximum|tokens allowed \((\d+)\)|maximum (?:context|prompt) length is (\d+)"
    r"|limit of (\d+) tokens|context size \((\d+)|\+ \d+ > (\d+)|Limit (\d+), Requested"
)
_SENT = re.compile(
    r"n_prompt_tokens\W+(\d+)|too long: (\d+) tokens|token count \((\d+)\)|resulted in (\d+) tokens"
    r"|(\d+) in the messages|has (\d+) input tokens|request \((\d+) tokens"
)
_CROWDED = re.compile("Context size has been exceeded")
_TOO_LARGE = re.compile(r"(?i)(?:request|payload|prompt|input)[\w ]{0,20} too (?:large|big|long)")
_TEMPLATE = re.compile(r"(?i)must alternate|chat template|jinja")  # servers that run one answer 500 for these
_NOT_OF_THE_PROMPT = re.compile(
    r"(?i)content[ _-]?(?:filter|policy|management)|moderation|invalid_prompt|safety|guardrail|usage polic"
    r"|api[ _-]?key|authenticat|unauthori[sz]ed|permission|credit balance|billing|quota|model_not_found|tool_use_failed"
    r"|models/\S+ is not found|\bmodel: |[\"']param[\"']: ?[\"'](?!messages|input|stream_options)\w"
)
_PASSING = re.compile(r"(?i)rate.?limit|overloaded|server_error|api_error|time(?:d )?out|connection|unavailable")
_OUR_MARKS = re.compile("stream_options|include_usage|cache_control")
_OF_A_BAD_REQUEST = (400, 404, 410, 413, 415, 422)


class Failure(NamedTuple):
    """A call that failed. An error inside a stream has no status, nor do many exceptions."""

    text: str
    status: int | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        status: Any = getattr(error, "status_code", None) or getattr(error.__cause__, "status_code", None)
        status = status or getattr(error, "code", None)  # as Google's SDK has it
        return cls(f"{type(error).__name__}: {error}", status if isinstance(status, int) else None)

    @property
    def may_pass(self) -> bool:
        """Tell whether the same call may well succeed later."""
        return self.status in (408, 409, 429) or (self.status or 0) >= 500


class Overflow(Struct, frozen=True):
    """The prompt is too large. These are the limit and the prompt's size in tokens, where the error gives them."""

    limit: int | None = None
    sent: int | None = None


class Crowded(Struct, frozen=True):
    """llama.cpp failed all its running requests, because together they filled its window."""


class StaleSignature(Struct, frozen=True):
    """The prompt holds thinking that was signed over another prefix."""


class Marked(Struct, frozen=True):
    """It names something that Backstory adds to a request."""


class Unexplained(Struct, frozen=True):
    """The request was bad in some other way, perhaps for what is in its prompt."""


Refusal = Overflow | Crowded | StaleSignature | Marked | Unexplained


class Words(NamedTuple):
    """An error's text, read without what it may have echoed from the request."""

    error: str
    request: str

    def find(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        error = self.error.replace("\\u003e", ">")  # how some servers spell it in JSON
        return next((found for found in pattern.finditer(error) if found[0] not in self.request), None)

    def number(self, pattern: re.Pattern[str]) -> int | None:
        found = self.find(pattern)
        return int(found[found.lastindex]) if found and found.lastindex else None


def classify(failure: Failure, request: str) -> Refusal | None:
    """Return what a changed prompt would have to cure. None is for credentials, content, rate limits and outages."""
    words, status = Words(failure.text, request), failure.status
    if status in (401, 402, 403, 407):
        return None
    if words.find(_CROWDED):
        return Crowded()
    if named := overflow(failure.text, request):
        return named
    if status == 429:
        return Overflow() if words.find(_TOO_LARGE) else None
    if words.find(_TEMPLATE):
        return Unexplained()
    is_bad = status in _OF_A_BAD_REQUEST if status else not words.find(_PASSING)
    if not is_bad or words.find(_NOT_OF_THE_PROMPT):
        return None
    return Marked() if _OUR_MARKS.search(failure.text) else Unexplained()


def overflow(error: str, request: str) -> Overflow | None:
    words = Words(error, request)
    return Overflow(words.number(_LIMIT), words.number(_SENT)) if words.find(_OVERFLOW) else None
