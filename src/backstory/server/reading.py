"""Reads what a request brings: its `Backstory-*` headers, and a body within the limits."""

from typing import Any

import msgspec
from starlette.requests import Request

from backstory import limits
from backstory.clients.headers import Asked, asked_in
from backstory.errors import InvalidInput
from backstory.server.errors import HttpError

BODY_BYTES = limits.MESSAGE_BYTES


def headers_of(request: Request) -> Asked:
    return asked_in((name.decode("latin-1"), value) for name, value in request.headers.raw)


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
