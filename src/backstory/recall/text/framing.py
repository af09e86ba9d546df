"""Finds the line that says whose words a part of a user's message is: "Proofread my neighbour's letter:"."""

import re
from itertools import islice

_LONGEST, _REACH = 160, 20_000  # characters: of a frame, and of the text in which it is looked for
_OPENING, _MOST_INTRODUCERS = 300, 20
_QUOTED = 70  # how far an introducer looks ahead
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*|(?<=[。！？])")
# A colon before a text, or an opening quotation mark. A colon before data or a number introduces nobody's words.
_INTRODUCER = re.compile(
    r"""(?<=[^\W\d_]|\))(?: ?:(?=\s)|：)(?!\s*(?:```json|[{\[\d]))|(?=\s(?:"{3}|[“«"][^"”»]{60})|「)"""
)
_OTHERS_WORDS = re.compile(
    r"(?i)\b(?:proofread|translat\w+|rewrite|rephrase|summari[sz]e|past(?:e|ed|ing)|forward(?:ed|ing)|wrote|sent me"
    r"|letter|e-?mail|essay|story|novel|poem|monologue|transcript|lyrics|character|imagine|suppose|pretend\w*"
    r"|role.?play\w*|act as|let['’]?s play|you are an?|you['’]re an?)\b"
)
_POINTS_BACK = re.compile(r"(?i)\b(?:above|that(?:['’]s| is| was)|this(?: is| was))\b")


def frame(text: str, start: int, end: int) -> tuple[int, int] | None:
    """Return where the line is that frames `text[start:end]`, if there is one outside it."""
    return (_before(text, start) if start else None) or _after(text, end)


def _before(text: str, start: int) -> tuple[int, int] | None:
    reach = min(start, _REACH)
    introducers = islice(_INTRODUCER.finditer(text, 0, reach + _QUOTED), _MOST_INTRODUCERS)
    introductions = [_sentence_to(text, found.end()) for found in introducers if found.end() <= start]
    opening = []
    if _OTHERS_WORDS.search(text, 0, min(reach, _OPENING)):
        opening = [_sentence_to(text, found.start()) for found in _SENTENCE_END.finditer(text, 0, min(reach, _OPENING))]
    telling = (each for each in sorted(introductions + opening) if _OTHERS_WORDS.search(text, *each))
    return next(telling, None) or next((each for each in introductions if each[0] < _OPENING), None)


def _after(text: str, end: int) -> tuple[int, int] | None:
    if not _POINTS_BACK.search(text, max(end, len(text) - _LONGEST)):
        return None
    last = _sentence_to(text, len(text.rstrip()))
    return last if last[0] >= end and _OTHERS_WORDS.search(text, *last) and _POINTS_BACK.search(text, *last) else None


def _sentence_to(text: str, end: int) -> tuple[int, int]:
    earliest = max(end - _LONGEST, 0)
    starts = [found.end() for found in _SENTENCE_END.finditer(text, earliest, end) if found.end() < end]
    return starts[-1] if starts else earliest, end
