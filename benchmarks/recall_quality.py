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


def store(user, number, messages):
    chat = user.conversation(f"{user.id}-{number}")
    for message in messages:
        sent = {"role": message["role"], "content": message["text"]}
        chat.append([sent], at=moment(message["at"]), speaker=message.get("name"))


def figures(user, question):
    """Evidence with no message is met by any message of its conversation."""
    now, wanted = (
        moment(question["at"]),
        [(f"{user.id}-{i}", j if j is None else j + 1) for i, j in question["evidence"]],
    )
    hits, recall = user.search(question["text"], limit=50, now=now), user.recall(question["text"], now=now)
    leading = list(dict.fromkeys(hit.conversation for hit in hits))[:5]
    lists = {"R@3": hits[:3], "R@10": hits[:10], "In block": recall.hits}
    places = {
        name: {(hit.conversation, seq) for hit in each for seq in (hit.seq, None)} for name, each in lists.items()
    }
    return {name: mean(place in found for place in wanted) for name, found in places.items()} | {
        "all@5": all(conversation in leading for conversation, _ in wanted),
        "Characters": len(recall.text),
    }


def answers(memory, record):
    """Yield each question's figures, storing the conversations as they come to be known."""
    user, conversations, held = memory.user(record["user"]), record["conversations"], 0
    for question in record["questions"]:
        for number in range(held, held := max(held, question.get("known", len(conversations)))):
            store(user, number, conversations[number])
        memory.flush()
        yield figures(user, question)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--users", type=int, help="only so many users of each file")
    parser.add_argument("--keywords", action="store_true", help="use embedder=None")
    arguments = parser.parse_args()
    header("Set", "R@3", "R@10", "In block", "all@5", "Characters", "Silent")
    for path in arguments.files:
        results, silent = defaultdict(list), []
        with Memory("memory://", recall_timeout=60, embedder=None if arguments.keywords else "default") as memory:
            for number, record in enumerate(records(path, arguments.users)):
                user = memory.user(record["user"])
                for answer in answers(memory, record):
                    for name, value in answer.items():
                        results[name].append(value)
                if number < USERS_ASKED_UNRELATED:
                    silent += [not user.recall(request).text for request in UNRELATED]
        row(path.name.partition(".")[0], *(f"{mean(values):.3f}" for values in [*results.values(), silent]))


if __name__ == "__main__":
    main()
