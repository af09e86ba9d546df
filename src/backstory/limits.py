"""The stated limits, and the checks that refuse bad input before anything is sent or written."""

import inspect
import os
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from backstory.errors import InvalidInput

T = TypeVar("T")

ID_CHARACTERS = 512
MESSAGE_BYTES = 32 * 2**20
RECORD_BYTES = 64 * 2**20  # one line of an imported file, or one item of its array
IMPORTED_MESSAGES, IMPORTED_BYTES = 200_000, 256 * 2**20  # of one conversation, which is held in memory whole
JSON_DEPTH = 100
NOTE_CHARACTERS = 20_000
FACT_CHARACTERS = 400
PINNED_CHARACTERS = 2_000
PINNED_NOTES = 50
TAGS = 100
TITLE_CHARACTERS = 2_000
METADATA_BYTES = 64 * 2**10

_TOO_DEEP = f"is nested more than {JSON_DEPTH} levels deep"
_HALF_A_CHARACTER = "holds half of a surrogate pair, which is not valid Unicode"


def checked_text(value: Any, what: str, most: int = ID_CHARACTERS) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"The {what} must be a string, not {type(value).__name__}.")
    if not value.strip():
        raise InvalidInput(f"The {what} must not be empty.")
    if len(value) > most:
        raise InvalidInput(f"The {what} has {len(value):,} characters; the limit is {most:,}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"The {what} {_HALF_A_CHARACTER}.") from None
    return value


def optional_text(value: Any, what: str, most: int = ID_CHARACTERS) -> str | None:
    return None if value is None else checked_text(value, what, most)


def checked_tags(tags: Any) -> tuple[str, ...]:
    listed = (tags,) if isinstance(tags, str) else tuple(tags)
    if len(listed) > TAGS:
        raise InvalidInput(f"There are {len(listed):,} tags; the limit is {TAGS}.")
    return tuple(checked_text(tag, "tag") for tag in listed)


def checked_count(value: Any, what: str, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 10**10:
        raise InvalidInput(f"`{what}` must be a whole number from {least} to 9,999,999,999, not {value!r}.")
    return value


def optional_count(value: Any, what: str, least: int = 0) -> int | None:
    return None if value is None else checked_count(value, what, least)


def optional_time(value: Any, what: str) -> float | None:
    """Return seconds since 1970. A datetime without a zone is local time, as everywhere in Python."""
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise InvalidInput(f"`{what}` must be a datetime, not {type(value).__name__}.")
    if not 1 < value.year < 9999:
        raise InvalidInput(f"`{what}` must be between the years 2 and 9998.")
    return value.timestamp()


def checked_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fsdecode(value):
        raise InvalidInput(f"Expected the path of a file, not {value!r}.")
    return Path(os.path.expanduser(os.fsdecode(value)))


def check_not_async(function: Any, what: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise InvalidInput(f"`{what}` is called from background threads, so it must be a plain function, not async.")


def plain_json(value: Any) -> Any:
    """Return messages as plain JSON. The SDKs' objects become the JSON that they stand for."""
    return msgspec.json.decode(_encoded(value, "message"))


def _encoded(value: Any, what: str) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=sdk_json)
    except UnicodeEncodeError:
        raise InvalidInput(f"The {what} {_HALF_A_CHARACTER}.") from None
    except RecursionError:
        raise InvalidInput(f"The {what} {_TOO_DEEP}.") from None
    except TypeError as error:
        raise InvalidInput(f"The {what} is not JSON: {error}.") from None


def checked_json(value: Any, what: str, most_bytes: int = MESSAGE_BYTES) -> Any:
    """Return a private copy of the value as plain JSON, if it is within the limits."""
    encoded = _encoded(value, what)
    if len(encoded) > most_bytes:
        raise InvalidInput(f"The {what} takes {len(encoded):,} bytes as JSON; the limit is {most_bytes:,}.")
    copy = msgspec.json.decode(encoded)
    check_depth(copy, what)
    return copy


def check_depth(value: Any, what: str) -> None:
    level = [value]
    for _ in range(JSON_DEPTH + 1):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return
    raise InvalidInput(f"The {what} {_TOO_DEEP}.")


def sdk_json(value: Any) -> Any:
    """Return the JSON that an object of a provider's SDK stands for."""
    if not hasattr(value, "model_dump"):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    left_out = getattr(value, "__api_exclude__", None)
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=left_out)


def copy_of(value: T) -> T:
    """Return a deep copy of plain JSON."""
    copy: T = msgspec.to_builtins(value)
    return copy
