"""A row's body is the JSON of a value in `rows`."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from backstory.errors import Damaged
from backstory.stores.protocol import Row

T = TypeVar("T")

encode = msgspec.json.encode


def decode(row: Row, kind: type[T]) -> T:
    try:
        value: T = _decoder(kind).decode(row[2])  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Damaged(f"The stored row {row[0]} cannot be read: {error}") from None
    return value


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)
