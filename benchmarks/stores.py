"""Times turns on each durable store: from one process and from eight, and in a small store against a large one.

A turn loads, recalls and saves, with no model. Servers run on this machine, and every store syncs each commit.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path

from backstory import Memory
from benchmarks.timing import header, history, milliseconds, row, sentences

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import Postgres, Redis

SERVERS = {"sqlite": None, "postgres": Postgres, "redis": Redis}
ENTRIES_A_USER = 100
FEW_USERS = 10
forking = multiprocessing.get_context("fork")


@contextmanager
def new_store(kind):
    """Yield the URL of an empty store, on a server of its own."""
    with SERVERS[kind](fsync=True) if SERVERS[kind] else tempfile.TemporaryDirectory() as place:
        yield place.fresh_url() if SERVERS[kind] else f"{place}/memory.db"


def fill(url, users):
    messages = history(ENTRIES_A_USER)
    with Memory(url, recall=False) as memory:
        for n in range(users):
            memory.user(f"user{n}").conversation(f"past{n}").append(messages)


def open_memory(url):
    """Recall by keywords, since the encoder's time is the same on every store."""
    return Memory(url, embedder=None, summarize=False, context_tokens=8000, recall_timeout=60)


def time_turn(memory, n, question, answer):
    def take():
        with memory.user(f"user{n}").conversation(f"now{n}").turn(question) as turn:
            turn.finish(answer)

    return milliseconds(take)


def talk(url, n, seconds, start, results):
    texts = cycle(list(islice(sentences(n), 999)))
    with open_memory(url) as memory:
        time_turn(memory, n, next(texts), next(texts))
        start.wait()
        times, until = [], time.monotonic() + seconds
        while time.monotonic() < until:
            times.append(time_turn(memory, n, next(texts), next(texts)))
    results.put(times)


def p95(times):
    return statistics.quantiles(times, n=20)[-1]


def throughput(kind, processes, seconds):
    with new_store(kind) as url:
        fill(url, processes)
        start, results = forking.Barrier(processes), forking.Queue()
        for n in range(processes):
            forking.Process(target=talk, args=(url, n, seconds, start, results), daemon=True).start()
        times = [each for _ in range(processes) for each in results.get(timeout=seconds + 300)]
    row(kind, processes, round(len(times) / seconds), statistics.median(times), p95(times))


def growth(kind, users, rounds):
    """The same turns go to both stores in alternation, so that whatever else the machine does slows both alike."""
    with ExitStack() as stack:
        sides = []
        for count in (FEW_USERS, users):
            fill(url := stack.enter_context(new_store(kind)), count)
            sides.append((stack.enter_context(open_memory(url)), count // FEW_USERS, []))
        texts = sentences("growth")
        for n in list(range(FEW_USERS)) * (rounds + 1):
            said = next(texts), next(texts)
            for memory, spacing, times in sides if len(sides[0][2]) % 2 else sides[::-1]:
                times.append(time_turn(memory, n * spacing, *said))
                memory.flush()
    small, large = (statistics.median(times[FEW_USERS:]) for _, _, times in sides)
    cold = (statistics.median(times[:FEW_USERS]) for _, _, times in sides)
    row(kind, f"{users * ENTRIES_A_USER:,}", small, large, large / small, *cold)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=list(SERVERS), help=", ".join(SERVERS))
    parser.add_argument("--seconds", type=float, default=3, help="of turns, for each row of the first table")
    parser.add_argument("--users", type=int, default=500, help="in the large store; 10000 makes a million entries")
    parser.add_argument("--rounds", type=int, default=20, help="warm turns for each of ten users in each store")
    options = parser.parse_args()
    header("Store", "Processes", "Turns a second", "Median ms", "p95 ms")
    for kind in options.stores:
        for processes in (1, 8):
            throughput(kind, processes, options.seconds)
    few = f"at {FEW_USERS * ENTRIES_A_USER:,}"
    header("Store", "Entries", f"Warm turn {few}, ms", "At this size", "Ratio", f"First turn {few}", "At this size")
    for kind in options.stores:
        growth(kind, max(options.users, FEW_USERS), options.rounds)


if __name__ == "__main__":
    main()
