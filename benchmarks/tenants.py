"""Times what one very large user costs: their first whole search, the others' turns meanwhile, and an erasure.

The store is built once, in the folder given. Vectors are random, since only their size matters here.
"""

import argparse
import statistics
import subprocess
import sys
import threading
import time
import zlib
from itertools import islice
from pathlib import Path

import numpy as np

from backstory import Memory
from benchmarks.recall_speed import PER_CONVERSATION, history, texts
from benchmarks.timing import header, milliseconds, row


class RandomEmbedder:
    name = "random"

    def embed(self, texts):
        return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(384) for text in texts]


def opened(path):
    return Memory(path, embedder=RandomEmbedder())


def build(path, size, messages):
    with Memory(path, recall=False) as memory:
        for name, count in (("big", size), ("small", 200)):
            for number in range(count // PER_CONVERSATION):
                batch = [m | {"content": f"{number} {m['content']}"} for m in islice(messages, PER_CONVERSATION)]
                memory.user(name).conversation(f"{name}-{number}").append(batch)
    with opened(path) as memory:
        memory.reindex()
        memory.user("big").search("dinner")
        memory.flush()


def turns(memory, user, questions, for_as_long_as):
    spent = []
    for question in questions:
        began = time.perf_counter()
        with memory.user(user).conversation(f"{user}-new").turn(question, save=False):
            spent.append((time.perf_counter() - began) * 1000)
        time.sleep(0.02)
        if not for_as_long_as():
            break
    return spent


def first_search(path):
    with opened(path) as memory:
        memory.user("small").search("dinner")
        print(milliseconds(lambda: memory.user("big").search("dinner")))


def beside(path, questions):
    """Return the small user's p95 turn, alone and while the large one takes turns from cold."""
    with opened(path) as memory:
        memory.user("small").search("dinner")
        alone, done = turns(memory, "small", questions * 2, lambda: True), threading.Event()
        large = threading.Thread(target=turns, args=(memory, "big", questions * 9, lambda: not done.is_set()))
        large.start()
        shared = turns(memory, "small", questions * 2, lambda: True)
        done.set()
        large.join()
    return [statistics.quantiles(each, n=20)[-1] for each in (alone, shared)]


def erasure(path, conversations, with_speaker):
    """Time erasing a speaker who is in so many of the conversations, beside 20 other writes a second."""
    with Memory(path, recall=False) as memory, Memory(path, recall=False) as other:
        name, done = f"group-{time.time()}", threading.Event()
        for number in range(conversations):
            memory.user(name).conversation(f"{name}-{number}").append(
                "Hi", speaker="Bo" if number < with_speaker else "Cy"
            )

        def write():
            for number in range(conversations):
                other.user(name).conversation(f"{name}-{number}").append("More", speaker="Cy")
                if done.wait(0.05):
                    return

        (writer := threading.Thread(target=write)).start()
        spent = milliseconds(lambda: memory.user(name).erase(speaker="Bo"))
        done.set()
        writer.join()
    return spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("file", nargs="?", type=Path, help="real messages, as for recall_speed")
    parser.add_argument("--messages", type=int, default=200_000)
    arguments = parser.parse_args()
    messages, questions = texts(arguments.file)
    if not (path := arguments.folder / f"tenants-{arguments.messages}.db").exists():
        # Made-up messages that came round again would be taken for boilerplate.
        build(path, arguments.messages, messages if arguments.file else iter(history(arguments.messages + 200)))
    script = f"from benchmarks.tenants import first_search; first_search({str(path)!r})"
    header("First whole search, ms", "Another user's p95 turn: alone, ms", "Beside the cold user, ms")
    row(float(subprocess.check_output([sys.executable, "-c", script])), *beside(path, questions))
    header("Of 20,000 conversations, those with the speaker", "Erasure, ms")
    for with_speaker in (200, 20_000):
        row(f"{with_speaker:,}", erasure(arguments.folder / "erasure.db", 20_000, with_speaker))


if __name__ == "__main__":
    main()
