"""Reads labelled histories: a folder of public sets, and those in examples/, whose README describes them."""

import json
import lzma
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from backstory.ledger.sources import Source

FOLDS = 5
DAY = 86400
START = 1_699_956_000  # a morning in November 2023
EXAMPLES = Path(__file__).parent / "examples"
SAID = re.compile(r"(?:\[(\w+)\] )?([^:]+): (.*)", re.DOTALL)


@dataclass
class Question:
    text: str
    now: float
    evidence: list[set[str]]  # each is met by any one of its ids. With none, the right answer is silence
    known: int | None = None  # how many of the sources had been said, if not all


@dataclass
class User:
    set: str
    fold: int
    sources: list[Source]
    questions: dict[str, list[Question]] = field(default_factory=dict)  # by the set that they count towards
    language: str = "en"


def each_of(ids):
    return [{id} for id in ids]


def public(path):
    """Yield the users of one set. The end of its name, if it is a language's code, is its language."""
    name = path.name.partition(".")[0]
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        for number, record in enumerate(map(json.loads, lines)):
            chats = [
                [
                    Source(f"{i}/{j}", m["text"], m["role"], _seconds(m["at"]), m.get("name"), str(i), j + 1)
                    for j, m in enumerate(messages)
                ]
                for i, messages in enumerate(record["conversations"])
            ]
            questions = [
                Question(
                    asked["text"],
                    _seconds(asked["at"]),
                    [{each.id for each in (chats[i] if j is None else [chats[i][j]])} for i, j in asked["evidence"]],
                    sum(map(len, chats[: asked.get("known")])),
                )
                for asked in record["questions"]
            ]
            language = name[-2:] if name[-3] == "-" else "en"
            yield User(name, number % FOLDS, [each for chat in chats for each in chat], {name: questions}, language)


def written():
    """Yield the users of the chats-* files. All those that are not in English count as one set."""
    paths = sorted(EXAMPLES.glob("chats-*"))
    histories = [(path, text) for path in paths for text in path.read_text("utf-8").split("\n= ")[1:]]
    for number, (path, text) in enumerate(histories):
        _, language, *subject = path.stem.split("-")
        user = User(subject[0] if subject else "other chats", number % FOLDS, [], language=language)
        labels, at, conversation, seq = {}, START, 0, 0
        for line in (line.replace("\\n", "\n") for line in text.splitlines()[1:] if line and line[0] != "#"):
            if line[0] == "@":
                at, conversation, seq = at + int(line[1:]) * DAY + 600, conversation + 1, 0
            elif line[0] == "?":
                asked, _, wanted = line[2:].rpartition("->")
                evidence = each_of(labels[label] for label in wanted.split())
                question = Question(asked.strip(), at + DAY, evidence, len(user.sources))
                user.questions.setdefault(user.set if evidence else "unrelated", []).append(question)
            else:
                label, name, said = SAID.match(line).groups()
                role, seq, labels[label] = "assistant" if name == "A" else "user", seq + 1, str(len(user.sources))
                speaker = None if name in ("U", "A") else name
                user.sources.append(Source(labels[label], said, role, at + seq, speaker, str(conversation), seq))
        yield user


def rows(pattern):
    """Return the fields of each line of the example files."""
    lines = (line for path in sorted(EXAMPLES.glob(pattern)) for line in path.read_text("utf-8").splitlines())
    return [line.replace("\\n", "\n").split(" | ") for line in lines if line and not line.startswith("#")]


def _seconds(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
