"""Writes to the terminal. Text from a store, a file or a model is shown, and never obeyed."""

import re
import sys

# Control characters but for tab and newline, line separators, what reorders text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out each character that a terminal would act on."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    """Print a result."""
    print(inert(text), flush=True)


def tell(text: str) -> None:
    """Print a remark that is no part of the result."""
    print(inert(text), file=sys.stderr, flush=True)
