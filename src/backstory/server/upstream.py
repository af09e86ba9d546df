"""The provider behind the proxy: its address, and which headers cross in each direction."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import httpx2
from starlette.requests import Request

from backstory.errors import AccessDenied, InvalidInput
from backstory.server.errors import HttpError
from backstory.server.keys import PREFIX, SECRET

Headers = list[tuple[bytes, bytes]]
Dialect = Literal["chat", "anthropic", "gemini"]  # whose way a caller has with keys, paths and errors

VERSION = re.compile(r"\A/v1(?:alpha|beta1?)?/")

_OF_ONE_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"content-length"}
_NOT_SENT = _OF_ONE_HOP | {b"host", b"expect", b"accept-encoding", b"cookie", b"origin", b"referer", b"forwarded"}
_NOT_SENT_PREFIXES = (b"backstory-", b"proxy-", b"sec-", b"x-forwarded-", b"x-real-ip")
_KEY_HEADERS = {"chat": b"authorization", "anthropic": b"x-api-key", "gemini": b"x-goog-api-key"}
_ACCOUNT = {*_KEY_HEADERS.values(), b"api-key", b"openai-organization", b"openai-project", b"x-goog-user-project"}
_OF_A_GEMINI_MODEL = re.compile(
    r"(?:/publishers/google)?/models/[\w.@-]+:(?:(?:g|streamG)enerateContent|countTokens|embedContent|batchEmbedContents)"
)
_NOT_RETURNED = _OF_ONE_HOP | {b"content-encoding", b"date", b"set-cookie", b"alt-svc", b"strict-transport-security"}
_NOT_RETURNED_PREFIXES = (b"access-control-", b"proxy-")
# These reach nothing that the provider keeps for an account, such as files, batches and stored responses.
_STATELESS = {
    "GET": ("/models",),
    "POST": (
        *("/chat/completions", "/responses", "/messages", "/responses/input_tokens", "/messages/count_tokens"),
        *("/completions", "/embeddings", "/moderations", "/images/generations"),
        *("/audio/speech", "/audio/transcriptions", "/audio/translations"),
    ),
}


@dataclass(frozen=True)
class Upstream:
    """`url` stands for this server's /v1. A `key` is the operator's, and is sent in place of the callers' own."""

    url: str
    key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment or url.userinfo:
            raise InvalidInput("An upstream is a base URL with no password or query, like https://api.openai.com/v1.")
        if self.key and not (self.key.isascii() and self.key.isprintable() and " " not in self.key):
            raise InvalidInput("The upstream's key holds a space, a line break or a character that is not ASCII.")

    @cached_property
    def base(self) -> str:
        return self.url.rstrip("/") + ("/v1" if httpx2.URL(self.url).path == "/" else "")

    def address(self, request: Request, dialect: Dialect) -> httpx2.URL:
        path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
        if "\\" in path or not {".", ".."}.isdisjoint(path.split("/")):
            raise InvalidInput("The path must stay under /v1.")
        if SECRET.search(path + query):
            raise InvalidInput("A Backstory key belongs in a header, not in the URL.")
        raw, base = request.scope["raw_path"].decode("latin-1"), self.base
        if dialect == "gemini":  # its callers choose among versions
            base, rest = re.sub(r"/v1\w*\Z", "", base), raw.removeprefix("/")
        else:
            rest = raw.partition("/v1/")[2]
        try:
            return httpx2.URL(f"{base}/{rest}" + (f"?{query}" if query else ""))
        except httpx2.InvalidURL:
            raise InvalidInput("The path or the query is not valid in a URL.") from None

    def check_shared(self, method: str, path: str) -> None:
        """Keep the holders of our keys out of each other's data in the operator's account."""
        listed = "/models" if path.startswith("/models/") else path
        is_stateless = listed in _STATELESS.get(method, ()) or (method == "POST" and _OF_A_GEMINI_MODEL.fullmatch(path))
        if self.key and not is_stateless:
            raise AccessDenied("This server holds the provider's key, so it passes on only calls to a model.")

    def headers(self, request: Request, dialect: Dialect) -> Headers:
        dropped = _NOT_SENT | _ACCOUNT if self.key else _NOT_SENT
        headers = [
            (name, value)
            for name, value in _without(request.headers.raw, dropped, _NOT_SENT_PREFIXES)
            if not (value.rpartition(b" ")[2].startswith(PREFIX.encode()) or SECRET.search(value.decode("latin-1")))
        ]
        if self.key:
            headers.append((_KEY_HEADERS[dialect], b"Bearer " * (dialect == "chat") + self.key.encode()))
        return headers


def returned_headers(response: httpx2.Response) -> Headers:
    if response.has_redirect_location:  # a client would follow it, and take its Backstory-Key header along
        raise HttpError(
            502, "upstream_error", "The upstream answered with a redirect. Give --upstream the final address."
        )
    lowered = [(name.lower(), value) for name, value in response.headers.raw]
    # The sandbox keeps a page from the upstream from running as this server's own.
    return [*_without(lowered, _NOT_RETURNED, _NOT_RETURNED_PREFIXES), (b"content-security-policy", b"sandbox")]


def _without(headers: Headers, names: set[bytes], prefixes: tuple[bytes, ...]) -> Headers:
    named = {word.strip() for name, value in headers if name == b"connection" for word in value.lower().split(b",")}
    return [pair for pair in headers if not (pair[0] in names or pair[0] in named or pair[0].startswith(prefixes))]
