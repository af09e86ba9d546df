"""Cuts a text into passages of about a sentence, which are what is matched, embedded and quoted."""

import re

MOST = 255  # a posting has one byte for the passage
_SHORTEST = 50
_LONGEST = 320
_BREAK = re.compile(r"(?<!\d)[.!?][\"')\]]*\s+|\d\d[.!?]\s+|[。！？]+|\n\s*")


def split(text: str, shortest: int = _SHORTEST, longest: int = _LONGEST, most: int = MOST) -> list[int]:
    """Return where each passage ends. Those of a very long text are longer, so that there are at most `most`."""
    shortest = max(shortest, len(text) // most + 1)
    longest = max(longest, 2 * shortest)
    ends, start = [], 0
    while len(text) - start > shortest * 1.5:
        found = _BREAK.search(text, start + shortest, start + longest)
        if found:
            start = found.end()
        elif len(text) - start <= longest:
            break
        else:
            start = text.rfind(" ", start + shortest, start + longest) + 1 or start + longest
        ends.append(start)
    if ends and len(text) - start < shortest / 2:
        ends.pop()
    return [*ends, len(text)]
