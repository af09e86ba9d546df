"""Replays 1,000 turns of chat on an 8,000-token window, and times a turn against the length of the log.

Give it files in the format of docs/recall-quality.md to replay real chats; without any it uses made-up text.
"""

import argparse
import gc
import json
import lzma
import statistics
import time
from collections import Counter
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path

from backstory.testing import FakeProvider
from benchmarks.features import ask, fresh, sdk_client
from benchmarks.instant_model import instant_model
from benchmarks.timing import header, history, milliseconds, row, sentences

TURNS = 1000
WINDOW = 8000


def real_texts(path):
    with lzma.open(path, "rt", encoding="utf-8") as users:
        for user in map(json.loads, users):
            yield from (
                message["text"] for chat in user["conversations"] for message in chat if message["text"].strip()
            )


def replay(name, texts, summary_seconds):
    texts, events = list(islice(cycle(texts), 2 * TURNS)), Counter()
    fake = FakeProvider(*texts[1::2], context_tokens=WINDOW)

    def summarize(previous, transcript):
        time.sleep(summary_seconds)
        return transcript[:1200]

    settings = {"recall": True, "context_tokens": WINDOW, "summarize": summarize}
    with fresh(**settings, on_event=lambda event: events.update([event.kind])) as memory:
        client = memory.wrap(fake.openai(), user="u", conversation="c")
        ask(FakeProvider().openai(), "chat")  # the SDK's first call imports much of it
        memory.user("u").search("load the encoder")
        times = []
        for text in texts[::2]:
            turn = partial(client.chat.completions.create, model="m", messages=[{"role": "user", "content": text}])
            times.append(milliseconds(turn))
            gc.freeze()  # or collections of the fake's growing record would be the slowest turns
    extending = statistics.mean(later.extends(earlier) for earlier, later in pairwise(fake.requests))
    counts = len(times), len(fake.refusals), events["recalled"], events["compacted"], events["trimmed"]
    row(name, summary_seconds, *counts, f"{extending:.1%}", max(times))


def against_log_length():
    header("Entries stored, the last 40 in the tail", "Median turn (ms)")
    with instant_model() as url, fresh() as short, fresh() as long:
        clients = {}
        for size, memory in ((1000, short), (100_000, long)):
            chat = memory.user("u").conversation("c")
            chat.append(history(1000) * (size // 1000))
            chat.compact(chat.load(), "The story so far.", "model")
            chat.append(history(40))
            clients[size] = memory.wrap(sdk_client("chat", url), user="u", conversation="c")
        times = {size: [] for size in clients}
        for _ in range(100):
            for size, client in clients.items():
                times[size].append(milliseconds(lambda client=client: ask(client, "chat")))
    for size, each in times.items():
        row(f"{size:,}", statistics.median(each))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    header("Chat", "Summary takes (s)", "Turns", "Refused", "Recalls", "Summaries", "Trims", "Extend", "Slowest (ms)")
    for seconds in (0, 2):
        for path in files:
            replay(path.name.partition(".")[0], real_texts(path), seconds)
        if not files:
            replay("made up", sentences("window", 120), seconds)
    against_log_length()


if __name__ == "__main__":
    main()
