"""Which passages of a source are searched, and which of those get a vector."""

from typing import NamedTuple

from backstory.ledger.sources import Source
from backstory.recall.text import boilerplate, passages
from backstory.recall.text.boilerplate import Ranges

MOST_CHARACTERS = 1_000_000
_TOOL_EDGE = 4000  # characters at each end of an output, which is where its purpose and its outcome are
_ASSISTANT_CHARACTERS = 240
_MOST_VECTORS = 12


class Cut(NamedTuple):
    start: int
    end: int
    is_boilerplate: bool


def cut(source: Source, ranges: Ranges) -> list[Cut]:
    """Return the passages in order. `ranges` are those of the source's boilerplate."""
    length = min(len(source.text), MOST_CHARACTERS)
    if source.role == "tool" and len(source.text) > 2 * _TOOL_EDGE:
        stretches = [(0, _TOOL_EDGE), (len(source.text) - _TOOL_EDGE, len(source.text))]
    elif 0 < len(source.said) < length:
        stretches = [(0, len(source.said)), (len(source.said), length)]
    else:
        stretches = sorted([*boilerplate.rest(length, ranges), *ranges])
    found = []
    for first, last in stretches:
        ends = [first + end for end in passages.split(source.text[first:last], most=passages.MOST // len(stretches))]
        found += [Cut(start, end, (first, last) in ranges) for start, end in zip([first, *ends], ends, strict=False)]
    return found


def embedded(cuts: list[Cut]) -> list[int]:
    """Return which of a person's passages get a vector: of very many, the first and the last few."""
    own = [number for number, passage in enumerate(cuts) if not passage.is_boilerplate]
    return own if len(own) <= _MOST_VECTORS else own[: _MOST_VECTORS // 2] + own[-_MOST_VECTORS // 2 :]


def worth_embedding(source: Source, ranges: Ranges) -> list[str]:
    """Return the texts that get a vector: a person's passages, an assistant's opening, nothing of a tool's."""
    if source.role == "tool":
        return []
    if source.role == "assistant":
        return [source.said[:_ASSISTANT_CHARACTERS]]
    cuts = cut(source, ranges)
    return [source.text[cuts[number].start : cuts[number].end] for number in embedded(cuts)]
