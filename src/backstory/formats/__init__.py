"""The wire formats. Everything here is pure: read a message, fold a stream, translate, repair."""

from backstory.errors import InvalidInput
from backstory.formats.anthropic import Anthropic
from backstory.formats.base import Format
from backstory.formats.chat import Chat
from backstory.formats.responses import Responses

FORMATS: dict[str, Format] = {wire.name: wire for wire in (Chat(), Responses(), Anthropic())}


def named(name: str) -> Format:
    if name not in FORMATS:
        raise InvalidInput(f"The format must be one of {', '.join(FORMATS)}, not {name!r}.")
    return FORMATS[name]
