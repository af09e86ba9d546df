"""What went wrong, as an HTTP status and a body in the shape that the caller's SDK reads."""

import json
import logging
import traceback
from typing import Any

import httpx2
from starlette.responses import Response

from backstory.errors import AccessDenied, BackstoryError, Conflict, InvalidInput, StoreError
from backstory.formats import FORMATS
from backstory.formats.base import Format
from backstory.records import Json
from backstory.surrogates import whole

logger = logging.getLogger("backstory")

_LIBRARY = {
    InvalidInput: (400, "invalid_input"),
    AccessDenied: (403, "access_denied"),
    Conflict: (409, "conflict"),
    StoreError: (503, "store_error"),
}
_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}


class HttpError(Exception):
    def __init__(self, status: int, code: str, message: str, reply: Any = None) -> None:
        self.status, self.code, self.message, self.reply = status, code, message, reply

    def response(self, wire: Format = FORMATS["chat"]) -> Response:
        headers = {"www-authenticate": "Bearer"} if self.status == 401 else {}
        if self.status < 500:
            headers["x-should-retry"] = "false"
        return Response(_encoded(wire.error_body(self._error(), self.status)), self.status, headers, "application/json")

    def event(self, wire: Format) -> bytes:
        """Return the error as the event that ends a stream."""
        name, body = wire.error_event(self._error(), self.status)
        return b"%bdata: %b\n\n" % (f"event: {name}\n".encode() if name else b"", _encoded(body))

    def _error(self) -> Json:
        kind = _TYPES.get(self.status, "api_error" if self.status >= 500 or self.reply else "invalid_request_error")
        paid = {"reply": self.reply} if self.reply else {}
        return {"type": kind, "code": self.code, "message": whole(self.message), **paid}


def http_error(error: Exception) -> HttpError:
    """Other libraries' messages may quote a header or a prompt, so only their types are told or logged."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, BackstoryError):
        return _of_library(error)
    name = type(error).__name__
    if isinstance(error, httpx2.RequestError):
        logger.warning("The call to the upstream failed: %s", name)
        status = 504 if isinstance(error, httpx2.TimeoutException) else 502
        return HttpError(status, "upstream_error", f"Backstory's call to its upstream failed: {name}.")
    logger.error("A request failed with %s:\n%s", name, "".join(traceback.format_tb(error.__traceback__)))
    return crash(error)


def crash(error: Exception) -> HttpError:
    return HttpError(
        500, "internal_error", f"Backstory failed with {type(error).__name__}. The server's log says where."
    )


def _of_library(error: BackstoryError) -> HttpError:
    status, code = next((pair for kind, pair in _LIBRARY.items() if isinstance(error, kind)), (500, "internal_error"))
    message = str(error)
    if isinstance(error, StoreError):
        logger.error("%s", error)
        message = "Backstory's store failed. The server's log says why."  # its address is no business of a caller
    if error.reply is None:
        return HttpError(status, code, message)
    # Clients retry a 409 or a 5xx by themselves, and would pay for the answer again.
    return HttpError(424, code, f"The model answered, but the turn was not saved. {message}", error.reply)


def _encoded(body: Json) -> bytes:
    return json.dumps(body).encode()  # a model's reply may hold half a character, which this escapes
