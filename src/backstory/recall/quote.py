"""Picks the stretch of a long text to quote."""

from backstory.recall import passages
from backstory.recall.question import Encoded


def quote(text: str, spans: list[tuple[int, int]], worth: list[float], size: int, encoded: Encoded) -> tuple[int, int]:
    """Return the worthiest passage and as many around it as fit in `size` characters."""
    first = last = max(range(len(spans)), key=worth.__getitem__)
    start, end = spans[first]
    if end - start > size * 1.25:
        return _narrow(text, start, end, size, encoded)
    while True:
        earlier = first > 0 and end - spans[first - 1][0] <= size
        later = last + 1 < len(spans) and spans[last + 1][1] - start <= size
        if later and not (earlier and worth[first - 1] > worth[last + 1]):
            last += 1
        elif earlier:
            first -= 1
        else:
            return start, end
        start, end = spans[first][0], spans[last][1]


def _narrow(text: str, start: int, end: int, size: int, encoded: Encoded) -> tuple[int, int]:
    """Quote from within one passage that is too long, by cutting it finer."""
    ends = [start + cut for cut in passages.split(text[start:end], size // 8 + 1, size // 4 + 2)]
    spans = list(zip([start, *ends], ends, strict=False))
    if len(spans) == 1:
        return start, start + size
    worth = [
        sum(encoded.terms[id].weight for id in encoded.analyzer.words.ids(text[a:b]) & encoded.terms.keys())
        for a, b in spans
    ]
    return quote(text, spans, worth, size, encoded)
