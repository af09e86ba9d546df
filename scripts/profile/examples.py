"""Reads the examples, and mixes them into further messages. examples/README.md describes the files."""

import hashlib
import json
import lzma
import random
import re
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from backstory.briefing.facts import sentences
from backstory.briefing.facts.reading import SAYS_CHANGED
from backstory.briefing.facts.topics import TOPICS

FOLDER = Path(__file__).parent / "examples"
SEEN_USERS = {"realmem": 2, "realtalk": 2, "longmemeval": None}  # how many of each set; the others are for measuring
MARKUP = re.compile(r"(\[\[|\]\]|\{\{|\}\})")
SEVERAL = re.compile(r"(.*?)\[\[(\w+): (.*?)\]\]", re.DOTALL)
STATED = re.compile(r"(?i)(?:i|im|ive|my \w+ (?:is|has)|we|call me|please|never|always|don['’]?t)\b")
# What stands before each fact of several, what stands between two, and what ends one.
LISTINGS = [("", " ", ".")] * 6 + [("", "\n", "."), ("", "\n", ""), ("- ", "\n", ""), ("", ", ", ""), ("", " and ", "")]
AROUND = 2  # sentences that are kept on each side of a labelled one in a long message


@dataclass
class Label:
    """What is known of one sentence. None is unknown."""

    fact: bool | None = None
    foreign: bool | None = None
    topic: int | None = None
    cost: int | None = None
    change: bool | None = None
    adds: bool | None = None
    words: tuple[int, int] | None = None  # those that state the fact, counted from the sentence's start


@dataclass
class Message:
    text: str
    bounds: list[tuple[int, int]]
    labels: list[Label]
    pretence: str | None = None  # "opens", "closes" or "neither"
    request: str = ""
    weight: float = 1.0
    sentences: list[str] = field(init=False)

    def __post_init__(self):
        self.sentences = [self.text[start:end] for start, end in self.bounds]

    @property
    def main(self):
        """The number of the sentence that holds most of the fact."""
        return max(
            range(len(self.labels)),
            key=lambda i: self.labels[i].words[1] - self.labels[i].words[0] if self.labels[i].words else -1,
        )


@dataclass
class Examples:
    facts: list[Message]
    others: list[Message]
    framed: list[str]  # as written, with their markup
    introductions: list[str]
    changes: list[tuple[Message, Message, bool]]
    requests: list[tuple[list[int], str]]
    seen: list[Message]  # from public chats
    seen_facts: list[list[Message]]  # those of one person, none of which is taken to replace another


def rows(pattern):
    for path in sorted(FOLDER.glob(pattern)):
        for line in path.read_text("utf-8").splitlines():
            if line and not line.startswith("#"):
                yield line.replace("\\n", "\n").split(" | ")


def parse(marked, topic=None, cost=None, change=None, adds=None, **fields):
    text, own, foreign = "", [], []
    for piece in MARKUP.split(marked):
        if MARKUP.fullmatch(piece):
            (own if piece[0] in "[]" else foreign).append(len(text))
        else:
            text += piece
    bounds, labels = sentences.bounds(text), []
    for start, end in bounds:
        if own and min(end, own[1]) - max(start, own[0]) > 2:
            words = max(own[0] - start, 0), min(own[1], end) - start
            labels.append(Label(True, False, TOPICS.index(topic), cost and int(cost), change, adds, words))
        else:
            inside = any(first < end and start < last for first, last in zip(foreign[::2], foreign[1::2], strict=True))
            labels.append(Label(False, inside))
    return Message(text, bounds, labels, **fields)


def sentence_hash(sentence):
    return hashlib.sha256(sentence.encode()).hexdigest()[:10]


def seen_messages(folder):
    """Yield the messages of each user of the public sets that hold a labelled sentence."""
    known = {row[0]: row[1:] for row in rows("seen.txt")}
    for name, users in SEEN_USERS.items():
        with lzma.open(Path(folder, f"{name}.jsonl.xz"), "rt", encoding="utf-8") as lines:
            for record in map(json.loads, islice(lines, users)):
                texts = dict.fromkeys(
                    m["text"] for chat in record["conversations"] for m in chat if m["role"] == "user"
                )
                yield name, list(filter(None, (seen_message(text, known, name == "realmem") for text in texts)))


def seen_message(text, known, is_sifted):
    """In a set that `is_sifted`, every sentence that a model took for a fact was labelled, so the others are none."""
    bounds, labels = sentences.bounds(text), []
    for start, end in bounds:
        match known.get(key := sentence_hash(text[start:end])):
            case [topic, cost]:
                labels.append(Label(True, False, TOPICS.index(topic), int(cost)))
            case ["no"]:
                labels.append(Label(False))
            case None if is_sifted:
                labels.append(Label(False))
            case _:
                labels.append(Label())
        if key in known:
            known[key] = ["counted"]  # some texts are in many users' histories
    labelled = [i for i, label in enumerate(labels) if label.fact is not None]
    kept = [i for i in range(len(bounds)) if i < 2 or any(abs(i - other) <= AROUND for other in labelled)]
    return Message(text, [bounds[i] for i in kept], [labels[i] for i in kept], "neither") if labelled else None


def written(where=""):
    """Return the facts, the other messages and the changes of this folder, or of one inside it."""
    facts = [
        parse(text, topic, cost, request=request, pretence="neither")
        for topic, cost, text, request in rows(where + "facts-*")
    ]
    pretences = {"roleplay": "opens", "whatif": None}
    others = [parse(text, pretence=pretences.get(sort, "neither")) for sort, text in rows(where + "others-*")]
    others += [several(text) for (text,) in rows(where + "several.txt")] * 4
    for pretence, text in rows(where + "openers*"):
        others.append(opener := parse(text, pretence=pretence))
        opener.labels = [Label(False if pretence == "opens" else None) for _ in opener.labels]
        others += [opener] * 4  # so few would hardly be learnt
    # A later message that adds may still be news, and a plain one that replaces need not be.
    changes = [
        (
            parse(earlier, topic, change=False, adds=False),
            parse(later, topic, change=replaces or None, adds=not replaces),
            replaces,
        )
        for topic, how, earlier, later in rows(where + "changes-*")
        for replaces in [how == "replaces"]
    ]
    facts = [message for message in facts if any(label.fact for label in message.labels)]
    return facts, [message for message in others if message.bounds], changes


def load(folder):
    facts, others, changes = written()
    requests = [
        ([TOPICS.index(t) for t in topics.split() if t != "none"], text) for topics, text in rows("requests.txt")
    ]
    people = list(seen_messages(folder))
    for message in (*facts, *(message for _, messages in people for message in messages)):
        for sentence, label in zip(message.sentences, message.labels, strict=True):
            if label.fact and not SAYS_CHANGED.search(sentence):  # or all that is not short and plain would be news
                label.change = False
    return Examples(
        facts,
        others,
        [text for _, text in rows("others-framed.txt")],
        [text for (text,) in rows("introductions.txt")],
        changes,
        requests,
        [message for _, messages in people for message in messages],
        [
            [m for m in messages if any(label.fact for label in m.labels)]
            for name, messages in people
            if name == "realmem"
        ],
    )


def joined(parts, rng):
    """Return the messages as one."""
    text, bounds, labels, gap = "", [], [], rng.choice([" ", " ", " ", "\n", "\n\n"])
    for part in parts:
        for sentence, label in zip(part.sentences, part.labels, strict=True):
            bounds.append((len(text), len(text) + len(sentence)))
            labels.append(label)
            text += sentence + (" " if sentence is not part.sentences[-1] else "")
        text += gap if text[-1] in ".!?" else "\n"
    return Message(text, bounds, labels, weight=0.5)


def bare(message):
    """Return the words that state a fact as a message of their own."""
    label = message.labels[message.main]
    words = message.sentences[message.main][slice(*label.words)].strip(" ,()")
    return parse(f"[[{words}]]", TOPICS[label.topic], label.cost, weight=0.5)


def scrap(message, rng):
    """Return a few words from the middle of a message with no fact, as a message of their own."""
    words = rng.choice(message.sentences).split()
    start = rng.randrange(len(words))
    return parse(" ".join(words[start : start + rng.randint(1, 4)]), weight=0.5)


def listed(frame, facts, rng):
    """Return the frame with the facts in place of its `{}`, as sentences, a list or one long sentence."""
    lead, gap, stop = rng.choice(LISTINGS)
    before, _, after = frame.partition("{}")
    text, spans = before + "\n" * bool(lead and before.endswith(" ")), []
    for fact in facts:
        words = fact.text.rstrip(".!")
        words = words[0].upper() + words[1:] if stop else words
        text += lead
        spans.append((len(text), len(text) + len(words), fact.labels[fact.main]))
        text += words + (stop + gap if fact is not facts[-1] else "" if lead else ".")
    return with_facts(text + ("\n" if lead else "") + after, spans, weight=0.5)


def several(marked):
    text, spans = "", []
    for before, topic, words in SEVERAL.findall(marked):
        text += before + words
        spans.append((len(text) - len(words), len(text), Label(True, False, TOPICS.index(topic))))
    return with_facts(text + marked.rpartition("]]")[2], spans, weight=1.0)


def with_facts(text, spans, weight):
    """A sentence that holds several of the (start, end, label) spans has the label of the one that matters most."""
    bounds, labels = sentences.bounds(text), []
    for start, end in bounds:
        inside = [(first, last, label) for first, last, label in spans if first < end and start < last]
        words = inside and (max(inside[0][0] - start, 0), min(inside[-1][1], end) - start)
        first = min((label for _, _, label in inside), key=lambda label: label.topic, default=None)
        labels.append(replace(first, words=words) if inside else Label(False, False))
    return Message(text, bounds, labels, "neither", weight=weight)


def mixed(examples, rng: random.Random):
    """Return new messages made of the examples: facts amid other talk, lists of them, and facts as pastes."""
    short = [message for message in examples.seen if len(message.bounds) <= 5 and "\n" not in message.text]
    plain = [message for message in examples.facts if not any(label.foreign for label in message.labels)]
    alone = [message for message in plain if len(message.bounds) == 1]
    stated = (bare(message) for message in (*plain, *(earlier for earlier, _, _ in examples.changes)))
    stated = [message for message in stated if len(message.bounds) == 1 and STATED.match(message.text)]
    brief = [message for message in stated if len(message.text) < 40]

    def some(most):
        return rng.sample(rng.choice([stated, brief]), rng.randint(1, most))

    made = [joined(rng.sample([fact, rng.choice(short)], 2), rng) for fact in rng.sample(plain, len(plain) // 4)]
    made += [joined(rng.sample(alone, rng.randint(2, 5)), rng) for _ in range(len(alone) // 8)]
    made += [listed(frame, some(rng.choice([3, 4, 8])), rng) for frame in examples.introductions * 8 + ["{}"] * 700]
    for frame in examples.framed:
        if re.search(r"(^|[\n.?!:] ?)\{\{[^{}]*[.!?]\}\}(\s|$)", frame):
            foreign = " ".join(message.text.rstrip(".") + "." for message in some(3))
            made.append(
                parse(re.sub(r"\{\{[^{}]*\}\}", lambda _, words=foreign: "{{" + words + "}}", frame), weight=0.4)
            )
    return [message for message in made if message.bounds]
