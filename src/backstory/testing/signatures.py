"""Signed thinking, bound as Claude binds it: to the system prompt, the tools and everything said before.

A signature is `<all that came before, thinking aside>.<the thinking block before this one>`. The second half is
checked only while an earlier block is in the prompt, so thinking may be dropped from the start but not the middle.
It holds no secret and no state, so one fake accepts what another signed.
"""

from .script import Json
from .wire import fingerprint, require

SIGNED_FIELD = {"thinking": "signature", "redacted_thinking": "data"}


def sign(prompt: list[Json]) -> str:
    """Return the signature for the thinking block that ends the prompt."""
    before = [unit for unit in prompt if not _is_thinking(unit)]
    earlier = [unit["block"] for unit in prompt[:-1] if _is_thinking(unit)]
    chain = ""
    for unit in before:
        chain = fingerprint(chain, unit)
    return f"{fingerprint(chain, prompt[-1]['block'].get('thinking'))}.{fingerprint(earlier[-1:])}"


def verify(prompt: list[Json]) -> None:
    """Refuse the prompt if any thinking in it is not where and what it was when signed."""
    last = max((index for index, unit in enumerate(prompt) if _is_thinking(unit)), default=-1)
    chain = ""
    previous: list[Json] = []
    for unit in prompt[: last + 1]:
        if not _is_thinking(unit):
            chain = fingerprint(chain, unit)
            continue
        block = unit["block"]
        key = SIGNED_FIELD[block["type"]]
        context, _, link = block.get(key, "").partition(".")
        require(
            context == fingerprint(chain, block.get("thinking")) and (not previous or link == fingerprint(previous)),
            f"Invalid `{key}` in `{block['type']}` block",
        )
        previous = [block]


def _is_thinking(unit: Json) -> bool:
    return "block" in unit and unit["block"]["type"] in SIGNED_FIELD
