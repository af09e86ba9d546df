"""Attaches a scope to a client of the OpenAI, Anthropic or Google SDK. None is imported unless the caller has."""

from typing import Any, TypeVar

from backstory.clients.sdks import PLAIN, plain_client
from backstory.engine import Binding

Client = TypeVar("Client")


def wrap(client: Client, binding: Binding) -> Client:
    """Return a copy of the client, of the same class and on the same connections, whose calls are turns."""
    sdk, plain = plain_client(client)
    if sdk == "openai":
        from backstory.clients.openai import attach
    elif sdk == "anthropic":
        from backstory.clients.anthropic import attach
    else:
        from backstory.clients.gemini import attach
    wrapped: Any = attach(plain, binding)
    setattr(wrapped, PLAIN, plain)
    if hasattr(plain, "with_options"):
        wrapped.copy = wrapped.with_options = lambda **options: wrap(plain.copy(**_without_ours(options)), binding)
    result: Client = wrapped
    return result


def _without_ours(options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(options.get("middleware"), list | tuple):
        return options
    return options | {"middleware": [m for m in options["middleware"] if not type(m).__module__.startswith(__name__)]}
