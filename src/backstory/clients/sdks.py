"""The versions of the SDKs that can be wrapped, and the checks that keep a change in one from going unnoticed."""

import re
import sys
from typing import Any

from backstory.errors import InvalidInput

PLAIN = "_backstory_plain"
OLDEST = {"openai": (1, 109), "anthropic": (0, 108)}  # the first Anthropic SDK with middleware


def plain_client(client: object) -> tuple[str, Any]:
    """Return the name of a client's SDK, and the client as it was before any wrapping."""
    plain = getattr(client, PLAIN, client)
    for sdk in OLDEST:
        base = sys.modules.get(f"{sdk}._base_client")
        if base is not None and isinstance(plain, base.SyncAPIClient | base.AsyncAPIClient):
            _check_version(sdk)
            return sdk, plain
    kind = f"the class {client.__name__} itself" if isinstance(client, type) else f"a {type(client).__name__}"
    raise InvalidInput(
        f"Backstory takes a client of the openai or anthropic SDK, not {kind}. "
        "For any other way to call a model, use `with conversation.turn(messages)`."
    )


def _check_version(sdk: str) -> None:
    installed = sys.modules[sdk].__version__
    if tuple(map(int, re.findall(r"\d+", installed)[:2])) < OLDEST[sdk]:
        needed = ".".join(map(str, OLDEST[sdk]))
        raise InvalidInput(f"wrap needs {sdk} {needed} or later, and this is {installed}. Run: pip install -U {sdk}")


def check_names(sdk: str, client: object, *names: str) -> None:
    """These are private, and are used only because the SDK has no public way to do the same."""
    if missing := [name for name in names if not callable(getattr(client, name, None))]:
        raise unsupported(sdk, f"has no `{missing[0]}`")


def unsupported(sdk: str, why: str) -> InvalidInput:
    version = sys.modules[sdk].__version__
    return InvalidInput(f"{sdk} {version} {why}, which wrap needs. Upgrade Backstory, or use `conversation.turn`.")
