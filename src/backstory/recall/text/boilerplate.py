"""Finds what an application puts into many of a user's messages: a pasted FAQ, or a gateway's header.

A message is cut into lines and sentences, each with a hash. An index counts how many messages have each.
"""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from zlib import crc32

Ranges = tuple[tuple[int, int], ...]

LEAST_MESSAGES = 4
_MOST_CHARACTERS, _MOST_PIECES, _MOST_RANGES = 100_000, 1000, 8
_LEAST_RUN = 80  # characters: a shorter sentence that comes up again and again is a habit, or matters
_BREAK = re.compile(r"[.!?\]}]\s+|[。！？\n]\s*|(?<=\d:\d\d)Z?\s+|\Z")
_FIELD = re.compile(r"""(?<=["']:) ?(?:"[^"\n]{0,60}"|'[^'\n]{0,60}'|-?\d[\d.]*)""")
_TIME = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d")
_VARYING = re.compile(
    r"(?i)\d+|\b(?:mon|tue|wed|thu|fri|sat|sun|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec|[ap]m)[a-z]*"
)
_IS_HEADER = re.compile(r"\[|<|\d|[\w -]{1,20}:").match


class Piece(NamedTuple):
    start: int
    end: int
    hash: int
    is_data: bool  # fields or a timestamp, which count as the same whatever their values


def pieces(text: str) -> list[Piece]:
    """Return the text's pieces. One that has only a single piece cannot be part boilerplate, and gives none."""
    found, start = [], 0
    for ending in _BREAK.finditer(text, 0, _MOST_CHARACTERS):
        if written := text[start : ending.end()].strip():
            shape = _shape(written) if ":" in written or "-" in written else written
            found.append(Piece(start, ending.end(), crc32(f"\n{shape}".encode(errors="replace")), shape != written))
            start = ending.end()
        if len(found) == _MOST_PIECES:
            break
    return found if len(found) > 1 else []


def find(text: str, repeated: Container[int]) -> Ranges:
    """Return the stretches of boilerplate, given the hashes of the pieces that many messages have."""
    cut = pieces(text) if repeated else []
    if cut and all(piece.hash in repeated for piece in cut):  # the user's own part is as common as "thanks"
        cut.remove(next((piece for piece in reversed(cut) if not piece.is_data), cut[-1]))
    return tuple(_runs(cut, repeated))[:_MOST_RANGES]


def without(text: str, ranges: Ranges) -> str:
    return "".join(text[start:end] for start, end in rest(len(text), ranges))


def rest(length: int, ranges: Ranges) -> list[tuple[int, int]]:
    """Return the stretches between the ranges."""
    edges = [0, *(edge for pair in ranges for edge in pair), length]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def _runs(cut: Sequence[Piece], repeated: Container[int]) -> Iterator[tuple[int, int]]:
    for is_repeated, group in groupby(cut, lambda piece: piece.hash in repeated):
        run = list(group)
        if is_repeated and (run[-1].end - run[0].start >= _LEAST_RUN or any(piece.is_data for piece in run)):
            yield run[0].start, run[-1].end


def _shape(piece: str) -> str:
    piece = _FIELD.sub("#", piece)
    return _VARYING.sub("#", piece) if _IS_HEADER(piece) and _TIME.search(piece) else piece
