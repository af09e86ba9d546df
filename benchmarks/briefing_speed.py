"""Times what the briefing adds to a turn, and its own calls, for one user with a long history of real chat."""

import argparse
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from backstory import Memory
from benchmarks.recall_quality import records
from benchmarks.timing import header, median_ms, milliseconds, row

PER_CONVERSATION, TURNS, PROCESSES = 50, 60, 7


def fill(path, messages, count):
    """Return how many messages a second were read for facts."""
    with Memory(path, recall=False) as memory:
        stream = islice(cycle(messages), count)
        for number in range(count // PER_CONVERSATION):
            memory.user("u").conversation(f"chat-{number}").append(list(islice(stream, PER_CONVERSATION)))
    with Memory(path) as memory:
        rate = count / milliseconds(memory.user("u").profile) * 1000
        memory.reindex()
    return round(rate)


def turn(memory, conversation, text):
    with memory.user("u").conversation(conversation).turn(text) as taken:
        taken.finish("I see.")


def first_turn(path, briefing_tokens, name):
    """A greeting is not searched, so this is not hidden behind the loading of the index."""
    with Memory(path, briefing_tokens=briefing_tokens) as memory:
        took = milliseconds(lambda: turn(memory, name, "Hi!"))
        memory.user("u").profile()
    return took


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_turn, *arguments).result()


def added(memories, conversation, texts):
    """Return the median of how much longer the same turn takes with the briefing."""
    differences = []
    for number, text in enumerate(texts):
        times = {}
        for tokens in sorted(memories, reverse=number % 2):
            for memory in memories.values():
                memory.flush()  # background work ends while a person reads
            name = f"{conversation(number)}-{tokens}"
            times[tokens] = milliseconds(lambda: turn(memories[tokens], name, text))  # noqa: B023
        differences.append(times[700] - times[0])
    return statistics.median(differences)


def measure(folder, messages, requests, count):
    paths = {tokens: Path(folder, f"{count}-{tokens}.db") for tokens in (0, 700)}
    rate = fill(paths[700], messages, count)
    paths[0].write_bytes(paths[700].read_bytes())
    cold = [
        in_new_process(paths[700], 700, f"cold-{n}") - in_new_process(paths[0], 0, f"cold-{n}")
        for n in range(PROCESSES)
    ]
    with Memory(paths[0], briefing_tokens=0) as off, Memory(paths[700]) as on:
        memories, user = {0: off, 700: on}, on.user("u")
        for memory in memories.values():
            memory.user("u").search("Load the index")
        warm, opening = added(memories, lambda _: "warm", requests), added(memories, "new-{}".format, requests)
        facts = user.profile()
        calls = median_ms(user.briefing), median_ms(user.profile, 5)
        dismissals = [milliseconds(lambda: (user.dismiss(fact.id), user.briefing())) for fact in facts[:5]]  # noqa: B023
    row(f"{count:,}", len(facts), rate, warm, opening, statistics.median(cold), *calls, statistics.median(dismissals))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a file of users, as for recall_quality")
    parser.add_argument("--messages", type=int, nargs="+", default=[1000, 10_000])
    arguments = parser.parse_args()
    users = list(records(arguments.file))
    said = (message for user in users for conversation in user["conversations"] for message in conversation)
    messages = [{"role": message["role"], "content": message["text"][:600]} for message in said]
    requests = [question["text"] for user in users for question in user["questions"]][:TURNS]
    timed = (
        "Warm turn",
        "Opening turn",
        "First turn of a process",
        "briefing()",
        "profile()",
        "dismiss, then briefing()",
    )
    header("Messages", "Facts", "Read a second", *timed)
    with tempfile.TemporaryDirectory() as folder:
        for count in arguments.messages:
            measure(folder, messages, requests, count)


if __name__ == "__main__":
    main()
