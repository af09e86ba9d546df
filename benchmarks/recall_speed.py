"""Times indexing, search and a cold start for one user as their history grows, and measures the index's memory.

Give it a file in the format of docs/recall-quality.md to use real messages and questions, repeated as needed.
"""

import argparse
import gc
import resource
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path

from backstory import Memory
from benchmarks.recall_quality import records
from benchmarks.timing import header, history, milliseconds, row, sentences

PER_CONVERSATION = 20
COLD_START = """
import sys, time
from backstory import Memory
user = Memory(sys.argv[1]).user("alex")
began = time.perf_counter()
status = user.recall("Which shelf holds the walrus figurine?").status
print(f"{(time.perf_counter() - began) * 1000:.0f} ({status})")
"""


def texts(path):
    """Return an endless run of messages, and 200 questions."""
    if path is None:
        return cycle(history(10_000)), list(islice(sentences("questions", 50), 200))
    users = list(records(path, 20))
    said = [message for user in users for chat in user["conversations"] for message in chat]
    questions = [question["text"] for user in users for question in user["questions"]]
    return cycle({"role": m["role"], "content": m["text"]} for m in said), list(islice(cycle(questions), 0, 600, 3))


def held_bytes(path):
    """Return how much more memory a process holds once the user's index is loaded."""
    with Memory(path) as memory:
        memory.user("nobody").search("warm up")
        tracemalloc.start()
        memory.user("alex").search("anything")
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return held


def grow(path, sizes, messages, questions):
    header(
        *("Messages", "Indexed per second", "Search, median ms", "Search, p95 ms", "Recall, median ms"),
        *("Append and search, ms", "First recall of a process, ms", "Bytes per message"),
    )
    with Memory(path, recall_timeout=60) as memory:
        user, numbers, stored = memory.user("alex"), count(), 0
        user.remember("The walrus figurine is on the top shelf.")
        memory.flush()

        def add(many):
            for start in range(0, many, PER_CONVERSATION):
                batch = list(islice(messages, min(PER_CONVERSATION, many - start)))
                # Numbered, so that no message is a repeat that could share another's work.
                batch = [message | {"content": f"{next(numbers)} {message['content']}"} for message in batch]
                user.conversation(f"chat-{next(numbers)}").append(batch)

        for size in sizes:
            spent = milliseconds(partial(add, size - stored)) + milliseconds(memory.flush)
            rate, stored = (size - stored) / spent * 1000, size
            searches = [milliseconds(partial(user.search, question)) for question in questions]
            recalls = [milliseconds(partial(user.recall, question)) for question in questions]
            fresh = [milliseconds(partial(add, 1)) + milliseconds(partial(user.search, q)) for q in questions[:20]]
            memory.flush()
            cold = subprocess.run([sys.executable, "-c", COLD_START, path], capture_output=True, text=True, check=True)
            times = statistics.median(searches), statistics.quantiles(searches, n=20)[-1]
            medians = statistics.median(recalls), statistics.median(fresh)
            row(f"{size:,}", round(rate), *times, *medians, cold.stdout.strip(), held_bytes(path) // size)


def many_users(path, users, messages):
    """Show how the process grows as more and more users search."""
    header("Users who have searched", "Peak resident MiB")
    with Memory(path, embedder=None) as memory:
        for number in range(1, users + 1):
            user = memory.user(f"user-{number}")
            user.conversation(f"chat-{number}").append(list(islice(messages, PER_CONVERSATION)))
            user.search("dinner")
            if number % max(users // 4, 1) == 0:
                memory.flush()
                row(f"{number:,}", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)  # KiB on Linux


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--sizes", nargs="*", type=int, default=[1_000, 10_000, 100_000])
    parser.add_argument("--users", type=int, default=10_000, help="how many users share the cache, 0 to skip that")
    arguments = parser.parse_args()
    messages, questions = texts(arguments.file)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.users:
            many_users(Path(folder, "many.db"), arguments.users, messages)
        if arguments.sizes:
            grow(Path(folder, "one.db"), arguments.sizes, messages, questions)


if __name__ == "__main__":
    main()
