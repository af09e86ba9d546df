"""Scores search and recall on labelled conversations, and counts how often unrelated requests inject nothing.

docs/recall-quality.md defines the figures and the format of the files.
"""

import argparse
import json
import lzma
from collections import defaultdict
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from statistics import mean

from backstory import Memory
from benchmarks.timing import header, row

UNRELATED = Path(__file__).with_name("recall_unrelated.txt").read_text("utf-8").splitlines()[1:]
USERS_ASKED_UNRELATED = 5


def records(path, most=None):
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, islice(lines, most))


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def store(user, conversations):
    """Append the conversations, and return each message's entry."""
    entries = {}
    for i, messages in enumerate(conversations):
        chat = user.conversation(f"{user.id}-{i}")
        for j, message in enumerate(messages):
            sent = {"role": message["role"], "content": message["text"]}
            [entries[i, j]] = chat.append([sent], at=moment(message["at"]), speaker=message.get("name"))
    return entries


def figures(user, entries, question):
    wanted, now = {entries[i, j].id for i, j in question["evidence"]}, moment(question["at"])
    hits, recall = user.search(question["text"], limit=50, now=now), user.recall(question["text"], now=now)
    leading = list(dict.fromkeys(hit.conversation for hit in hits))[:5]
    lists = {"R@3": hits[:3], "R@10": hits[:10], "In prompt": recall.hits}
    return {name: len(wanted & {hit.id for hit in found}) / len(wanted) for name, found in lists.items()} | {
        "all@5": all(f"{user.id}-{i}" in leading for i, _ in question["evidence"])
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--users", type=int, help="only so many users of each file")
    parser.add_argument("--keywords", action="store_true", help="use embedder=None")
    arguments = parser.parse_args()
    header("Set", "R@3", "R@10", "In prompt", "all@5", "Silent")
    for path in arguments.files:
        results, silent = defaultdict(list), []
        with Memory("memory://", recall_timeout=60, embedder=None if arguments.keywords else "default") as memory:
            for number, record in enumerate(records(path, arguments.users)):
                user = memory.user(record["user"])
                entries = store(user, record["conversations"])
                memory.flush()
                for question in record["questions"]:
                    for name, value in figures(user, entries, question).items():
                        results[name].append(value)
                if number < USERS_ASKED_UNRELATED:
                    silent += [not user.recall(request).text for request in UNRELATED]
        row(path.name.partition(".")[0], *(f"{mean(values):.3f}" for values in [*results.values(), silent]))


if __name__ == "__main__":
    main()
