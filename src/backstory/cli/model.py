"""The model that `backstory chat` talks to, over plain HTTP so that no SDK is needed."""

import json
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx2

from backstory.briefing.learning.learners import Learner
from backstory.clients.http import answer_of, begin, drive
from backstory.clients.io import Blocking, finish
from backstory.clients.learning import learner_at
from backstory.clients.relay import Answer
from backstory.engine import Binding
from backstory.errors import BackstoryError, InvalidInput
from backstory.formats import FORMATS, sse
from backstory.records import FormatName, Json

_OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_MODEL, _ANTHROPIC_MODEL = "gpt-6-luna", "claude-haiku-5-5"
_ANTHROPIC_REPLY_TOKENS = 8192  # its API requires a cap
_TIMEOUT = httpx2.Timeout(600, connect=10)


class ModelError(BackstoryError):
    """The model's server could not be reached, or refused or broke off its answer."""


class Model:
    def __init__(
        self, format: FormatName, base_url: str, headers: dict[str, str], name: str | None, reply_tokens: int = 0
    ) -> None:
        try:
            url = httpx2.URL(base_url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise InvalidInput("The model's base URL must look like http://localhost:11434/v1.")
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise InvalidInput("The API key holds characters that no key has. Check how it was copied.")
        self.host = url.netloc.decode()
        self._wire, self._reply_tokens = FORMATS[format], reply_tokens
        self._http = httpx2.Client(
            base_url=url.copy_with(path="/v1") if url.path == "/" else url, headers=headers, timeout=_TIMEOUT
        )
        self.name = name or self._first_listed()

    def close(self) -> None:
        self._http.close()

    def reply(self, binding: Binding, text: str, system: str | None) -> Generator[str, None, None]:
        """Take a turn, and yield the answer as it comes. Closing the iterator stores the text so far."""
        body = self._wire.streamed(self._wire.ask(self.name, system, text))
        if self._reply_tokens:
            body[self._wire.cap_fields[0]] = min(self._reply_tokens, binding.scope.context_tokens // 4 + 1)
        io, fold = Blocking(), self._wire.fold()
        with self._reaching():
            trip = finish(
                begin(
                    binding, self._wire, body, {}, str(self._http.base_url), self._http.headers.values(), self._post, io
                )
            )
            with closing(finish(drive(binding.engine, trip, self._send, io)).response) as response:
                self._check(response)
                for data in filter(None, map(sse.data_of, response.iter_bytes())):
                    try:
                        piece = fold.feed(data)
                    except (ValueError, LookupError, TypeError, AttributeError):
                        raise ModelError(f"{self.host} sent an event that could not be read.") from None
                    yield piece
        if fold.error or not fold.whole:
            raise ModelError(f"The answer broke off: {_message(fold.error or 'the stream ended early')}")

    def learner(self, binding: Binding) -> Learner:
        def post(request: Json) -> Any:
            with self._reaching():
                return self._post(request, {})

        return learner_at(binding, self._wire, str(self._http.base_url), self.name, post)

    async def _send(self, request: Json) -> Answer:
        return Answer(self._http.send(self._http.build_request("POST", self._wire.path, json=request), stream=True))

    def _post(self, request: Json, headers: Json) -> Any:
        return answer_of(self._http.post(self._wire.path, json=request, headers=headers))

    def _first_listed(self) -> str:
        with self._reaching():
            response = self._http.get("/models", timeout=10)
        with suppress(ValueError, LookupError, TypeError):
            return str(response.json()["data"][0]["id"])
        status = "" if response.is_success else f" (HTTP {response.status_code})"
        raise ModelError(f"{self.host} lists no model{status}. Check its URL and key, or name one with --model.")

    def _check(self, response: httpx2.Response) -> None:
        if not response.is_success:
            raise ModelError(f"{self.host} answered {response.status_code}: {_message(response.text)}")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise ModelError(f"The connection to {self.host} failed: {error or type(error).__name__}") from None


def choose(name: str | None, base_url: str | None) -> Model | None:
    """A provider's key goes only to that provider, or to the URL that its own variable names."""
    openai_key, openai_url, anthropic_key, anthropic_url, own_key = (
        os.environ.get(variable, "").strip()
        for variable in (
            "OPENAI_API_KEY",
            "OPENAI_BASE_URL",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "BACKSTORY_MODEL_KEY",
        )
    )
    if base_url is not None:
        return Model("chat", base_url, _bearer(own_key), name)
    if anthropic_key and (not openai_key or (name or "").startswith("claude")):
        headers = {"x-api-key": anthropic_key, "anthropic-version": "2023-06-01"}
        url = (anthropic_url or "https://api.anthropic.com").rstrip("/") + "/v1"
        return Model("anthropic", url, headers, name or _ANTHROPIC_MODEL, _ANTHROPIC_REPLY_TOKENS)
    if openai_key or openai_url:
        hosted = not openai_url or openai_url.rstrip("/") == _OPENAI_URL
        return Model(
            "chat", openai_url or _OPENAI_URL, _bearer(openai_key), name or (_OPENAI_MODEL if hosted else None)
        )
    if name:
        raise InvalidInput("--model needs OPENAI_API_KEY, ANTHROPIC_API_KEY or --base-url.")
    return None


def _bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _message(error: Any) -> str:
    """Return the sentence in a provider's error, which is JSON or its text."""
    with suppress(ValueError, TypeError):
        error = json.loads(error)
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        error = inner
    return " ".join(str(error).split())[:500]
