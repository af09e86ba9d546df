"""Picks the stretch of a long text to quote."""

from backstory.recall.rank.parsing import Parsed
from backstory.recall.text import passages


def excerpt(text: str, bounds: list[tuple[int, int]], worth: list[float], size: int, parsed: Parsed) -> tuple[int, int]:
    """Return the worthiest passage and as many around it as fit in `size` characters."""
    first = last = max(range(len(bounds)), key=worth.__getitem__)
    start, end = bounds[first]
    if end - start > size * 1.25:
        return _narrow(text, start, end, size, parsed)
    while True:
        earlier = first > 0 and end - bounds[first - 1][0] <= size
        later = last + 1 < len(bounds) and bounds[last + 1][1] - start <= size
        if later and not (earlier and worth[first - 1] > worth[last + 1]):
            last += 1
        elif earlier:
            first -= 1
        else:
            return start, end
        start, end = bounds[first][0], bounds[last][1]


def _narrow(text: str, start: int, end: int, size: int, parsed: Parsed) -> tuple[int, int]:
    """Quote from within one passage that is too long, by cutting it finer."""
    ends = [start + cut for cut in passages.split(text[start:end], size // 8 + 1, size // 4 + 2)]
    bounds = list(zip([start, *ends], ends, strict=False))
    if len(bounds) == 1:
        return start, start + size
    worth = [
        sum(parsed.terms[id].weight for id in parsed.words.ids(text[a:b]) & parsed.terms.keys()) for a, b in bounds
    ]
    return excerpt(text, bounds, worth, size, parsed)
