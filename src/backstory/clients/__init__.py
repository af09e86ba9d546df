"""Attaches a scope to a client of the OpenAI or Anthropic SDK. Neither SDK is imported unless the caller has."""

import sys
from typing import Any, TypeVar

from backstory.clients.sdks import check_version
from backstory.engine import Binding
from backstory.errors import InvalidInput

Client = TypeVar("Client")

_PLAIN = "_backstory_plain"


def wrap(client: Client, binding: Binding) -> Client:
    """Return a copy of the client, of the same class and on the same connections, whose calls are turns."""
    plain: Any = getattr(client, _PLAIN, client)
    if _is_from("openai", plain):
        check_version("openai")
        from backstory.clients.openai import attach
    elif _is_from("anthropic", plain):
        check_version("anthropic")
        from backstory.clients.anthropic import attach
    else:
        kind = f"the class {client.__name__} itself" if isinstance(client, type) else f"a {type(client).__name__}"
        raise InvalidInput(
            f"wrap takes a client of the openai or anthropic SDK, not {kind}. "
            "For any other way to call a model, use `with conversation.turn(messages)`."
        )
    wrapped: Any = attach(plain, binding)
    setattr(wrapped, _PLAIN, plain)
    wrapped.copy = wrapped.with_options = lambda **options: wrap(plain.copy(**_without_ours(options)), binding)
    result: Client = wrapped
    return result


def _is_from(sdk: str, client: object) -> bool:
    base = sys.modules.get(f"{sdk}._base_client")
    return base is not None and isinstance(client, base.SyncAPIClient | base.AsyncAPIClient)


def _without_ours(options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(options.get("middleware"), list | tuple):
        return options
    return options | {"middleware": [m for m in options["middleware"] if not type(m).__module__.startswith(__name__)]}
