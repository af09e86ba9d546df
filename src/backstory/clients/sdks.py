"""The versions of the SDKs that can be wrapped, and the checks that keep a change in one from going unnoticed."""

import re
import sys
from types import ModuleType
from typing import Any

from backstory.errors import InvalidInput

PLAIN = "_backstory_plain"
OLDEST = {"openai": (1, 109), "anthropic": (0, 108), "google.genai": (1, 75)}  # Anthropic's first with middleware

_STAINLESS = ("_base_client", "SyncAPIClient", "AsyncAPIClient")
_CLIENTS = {"openai": _STAINLESS, "anthropic": _STAINLESS, "google.genai": ("client", "Client", "AsyncClient")}
_TO_OLLAMA = """Reach Ollama through the openai SDK:
    from openai import OpenAI
    client = memory.wrap(OpenAI(base_url="http://localhost:11434/v1", api_key="ollama"), user=..., conversation=...)"""
_ANY_OTHER = "For any other way to call a model, use `with conversation.turn(messages)`."


def plain_client(client: object) -> tuple[str, Any]:
    """Return the name of a client's SDK, and the client as it was before any wrapping."""
    plain = getattr(client, PLAIN, client)
    for sdk, (module, *classes) in _CLIENTS.items():
        base = sys.modules.get(f"{sdk}.{module}")
        if base is not None and isinstance(plain, tuple(getattr(base, name) for name in classes)):
            _check_version(sdk)
            return sdk, plain
    kind = f"the class {client.__name__} itself" if isinstance(client, type) else f"a {type(client).__name__}"
    home = client.__name__ if isinstance(client, ModuleType) else type(client).__module__
    advice = _TO_OLLAMA if home.partition(".")[0] == "ollama" else _ANY_OTHER
    raise InvalidInput(f"Backstory takes a client of the openai, anthropic or google-genai SDK, not {kind}. {advice}")


def _check_version(sdk: str) -> None:
    installed = sys.modules[sdk].__version__
    if tuple(map(int, re.findall(r"\d+", installed)[:2])) < OLDEST[sdk]:
        needed, name = ".".join(map(str, OLDEST[sdk])), sdk.replace(".", "-")
        raise InvalidInput(f"wrap needs {name} {needed} or later, and this is {installed}. Run: pip install -U {name}")


def check_names(sdk: str, client: object, *names: str) -> None:
    """These are private, and are used only because the SDK has no public way to do the same."""
    if missing := [name for name in names if not callable(getattr(client, name, None))]:
        raise unsupported(sdk, f"has no `{missing[0]}`")


def unsupported(sdk: str, why: str) -> InvalidInput:
    version = sys.modules[sdk].__version__
    return InvalidInput(f"{sdk} {version} {why}, which wrap needs. Upgrade Backstory, or use `conversation.turn`.")
