"""The wire formats: a folder for each, behind the one interface in `base`.

Everything here is pure: read a message, fold a stream, translate, repair. Code outside this package takes a `Format`
and never asks which one it has.
"""

from backstory.errors import InvalidInput
from backstory.formats.anthropic.format import Anthropic
from backstory.formats.base import Format
from backstory.formats.chat.format import ChatCompletions
from backstory.formats.gemini.format import Gemini
from backstory.formats.responses.format import Responses

FORMATS: dict[str, Format] = {wire.name: wire for wire in (ChatCompletions(), Responses(), Anthropic(), Gemini())}


def named(name: str) -> Format:
    if name not in FORMATS:
        raise InvalidInput(f"The format must be one of {', '.join(FORMATS)}, not {name!r}.")
    return FORMATS[name]
