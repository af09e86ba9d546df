"""Reads what a request brings: its `Backstory-*` headers, and a body within the limits."""

from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from starlette.requests import Request

from backstory import limits
from backstory.errors import InvalidInput
from backstory.server.errors import HttpError

BODY_BYTES = limits.MESSAGE_BYTES


class Asked(msgspec.Struct, frozen=True):
    """One field for each header."""

    key: str | None = None
    namespace: str | None = None
    user: str | None = None
    conversation: str | None = None
    speaker: str | None = None
    save: bool = True
    after: int | None = None
    context_tokens: int | None = None
    timezone: str | None = None


_FIELDS = {b"backstory-" + field.replace("_", "-").encode(): field for field in Asked.__struct_fields__}
_NAMES = ", ".join(name.decode().title() for name in _FIELDS)


def asked_in(request: Request) -> Asked:
    """A value is taken as it stands: if escapes were read in it, the user "%61lex" would be "alex"."""
    given: dict[str, str] = {}
    for name, value in request.headers.raw:
        if not name.startswith(b"backstory-"):
            continue
        title, field = name.decode("latin-1").title(), _FIELDS.get(name.removesuffix(b"-encoded"))
        if field is None:
            raise InvalidInput(f"There is no header {title}. There are {_NAMES}.")
        if field in given:
            raise InvalidInput(f"The header {title} was sent twice.")
        try:
            given[field] = (unquote_to_bytes(value) if name.endswith(b"-encoded") else value).decode()
        except UnicodeDecodeError:
            raise InvalidInput(f"The header {title} is not UTF-8.") from None
    try:
        return msgspec.convert(given, Asked, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"A Backstory header has the wrong kind of value: {error}") from None


async def body_of(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    return bytes(body)


def json_object(body: bytes) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"The body must be a JSON object in valid Unicode: {error}") from None
    except RecursionError:
        raise InvalidInput(f"The body is nested more than {limits.JSON_DEPTH} levels deep.") from None
    limits.check_depth(value, "body")
    return value


def _check_size(size: int) -> None:
    if size > BODY_BYTES:
        raise HttpError(413, "too_large", f"The body is over the limit of {BODY_BYTES:,} bytes.")
