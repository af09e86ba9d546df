"""Test doubles and suites for code that uses Backstory: a strict fake model provider, and the store contract."""

from typing import TYPE_CHECKING, Any

from .habits import Habits
from .provider import FakeProvider
from .request import Request
from .script import Call, Reply

if TYPE_CHECKING:
    from .conformance import StoreConformance

__all__ = ["Call", "FakeProvider", "Habits", "Reply", "Request", "StoreConformance"]


def __getattr__(name: str) -> Any:
    if name != "StoreConformance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .conformance import StoreConformance  # needs pytest, which FakeProvider does not

    return StoreConformance
