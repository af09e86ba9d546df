"""What the networks see of a sentence without an encoder: its hashed words, and how it is laid out in its message."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from zlib import crc32

from backstory.briefing.facts.sentences import after_header

BUCKETS = 2**15
LAYOUT_SIZE = 13

_TOKEN = re.compile(r"[^\W\d_]+|\d+|[:?\"(>]")
_STEM = 5  # letters
_FENCE = re.compile(r"```|\"\"\"|^\s*[-=_*]{3,}\s*$", re.MULTILINE)
_QUOTE = re.compile('["“”«»]')


def hashed_words(sentence: str) -> list[int]:
    """Return a bucket for each word, each pair of neighbours, and each long word's start and end."""
    tokens = _TOKEN.findall(sentence.lower().replace("'", "").replace("’", ""))
    words = ["#" * min(len(token), 4) if token.isdigit() else token for token in tokens]
    pairs = map(" ".join, pairwise(["^", *words]))
    parts = (part for word in words if len(word) > _STEM for part in (word[:_STEM] + "-", "-" + word[-4:]))
    return [crc32(feature.encode()) % BUCKETS for feature in ("", *words, *pairs, *parts)]


def layouts(text: str, bounds: Sequence[tuple[int, int]]) -> Iterator[list[float]]:
    """Yield what tells a pasted or quoted sentence from the writer's own: breaks, colons, quotes and fences."""
    previous_start = previous_end = after_header(text)
    quotes = fences = 0
    introduced = paragraphs = False
    for number, (start, end) in enumerate(bounds):
        gap, before = text[previous_end:start], text[previous_start:start]
        quotes, fences = quotes + len(_QUOTE.findall(before)), fences + len(_FENCE.findall(before))
        introduced, paragraphs = introduced or ":" in before, paragraphs or gap.count("\n") > 1
        yield [
            number == 0,
            number == len(bounds) - 1,
            math.log(min(len(bounds), 12)) / 2,
            math.log(end - start) / 4,
            "\n" in gap,
            gap.count("\n") > 1,
            paragraphs,
            before.rstrip().endswith(":"),
            introduced,
            quotes % 2 or text[start] in "\"“«'‘",
            fences % 2,
            text[start] == ">",
            text[start] in "-*•" or text[start].isdigit(),
        ]
        previous_start, previous_end = start, end
