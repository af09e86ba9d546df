"""Text to store, and ways to time and print."""

import random
import statistics
import time
from itertools import accumulate, islice

_COMMON = "I my the to a and you that it for was in with have on so about what we really of"
_SUBJECTS = """
    garden train dinner project budget holiday doctor piano recipe meeting sister winter camera lease bicycle invoice
    museum server laptop coffee school mountain river novel concert kitchen dentist passport marathon puppy painting
    weekend office airport neighbour birthday insurance library harvest festival database deadline workshop island
"""
_VERBS = "planned bought visited fixed cooked missed finished started booked painted wrote lost found moved called"


def sentences(seed, characters=300):
    """Yield messages of made-up chat, whose words are as unevenly common as real ones."""
    rng = random.Random(seed)
    rare = [f"{a[:4]}{b[-3:]}" for a in _SUBJECTS.split() for b in _SUBJECTS.split()]
    words = [*_COMMON.split(), *_VERBS.split(), *_SUBJECTS.split(), *rare]
    weights = list(accumulate(1 / rank**1.3 for rank in range(3, len(words) + 3)))
    while True:
        clauses = (" ".join(rng.choices(words, cum_weights=weights, k=12)) for _ in range(characters // 25))
        yield ". ".join(clauses)[:characters]


def history(count, seed="history"):
    texts = islice(sentences(seed), count)
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def milliseconds(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def median_ms(action, times=30):
    """Return the median time of the action, after one call to warm it up."""
    action()
    return statistics.median(milliseconds(action) for _ in range(times))


def row(*cells):
    print("| " + " | ".join(f"{c:,.2f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))
