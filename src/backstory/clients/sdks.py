"""The versions of the SDKs that can be wrapped, and the checks that keep a change in one from going unnoticed."""

import re
import sys

from backstory.errors import InvalidInput

OLDEST = {"openai": (1, 109), "anthropic": (0, 108)}  # the first Anthropic SDK with middleware


def check_version(sdk: str) -> None:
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
