"""Cuts a message into sentences, which are what is judged and quoted as a fact."""

import re

_ENDS = 3000  # characters: of a longer message only so many at each end are read, since its middle is a paste
_LONGEST = 400
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "St", "Prof", "vs", "e.g", "i.e", "approx")
_NO_ABBREVIATION = "".join(rf"(?<!\b{re.escape(word)})" for word in _ABBREVIATIONS)
_BREAK = re.compile(
    rf"""(?:(?<![.!?])(?:{_NO_ABBREVIATION}(?<!^\d)(?<!\b[A-HJ-Z])\.|[!?])[.!?]*+["'”’)\]*]*+(?=\s)|[。！？।؟]++|$)""",
    re.MULTILINE,
)
# What a gateway puts before a message: labelled JSON, and a time in brackets.
_HEADER = re.compile(
    r"""(?:(?:.{1,80}:\n)?(?:```json\s*\{[^`]*+```|\{".*\})\s*|\[[^\]\n]{0,40}\d:\d\d[^\]\n]{0,40}\]\s*)*"""
)
_WORDED = re.compile(r"[^\W\d_]")


def bounds(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each sentence that has a letter in it."""
    start = after_header(text)
    if len(text) <= 2 * _ENDS:
        return _within(text, start, len(text))
    return _within(text, start, _ENDS)[:-1] + _within(text, len(text) - _ENDS, len(text))[1:]


def after_header(text: str) -> int:
    return header.end() if (header := _HEADER.match(text, 0, _ENDS)) else 0


def _within(text: str, start: int, stop: int) -> list[tuple[int, int]]:
    sentences = []
    for ending in _BREAK.finditer(text, start, stop):
        while start < ending.end():
            end = ending.end()
            if end - start > _LONGEST:
                end = text.rfind(" ", start + _LONGEST // 2, start + _LONGEST) + 1 or start + _LONGEST
            piece = text[start:end]
            if _WORDED.search(piece):
                sentences.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
            start = end
    return sentences
