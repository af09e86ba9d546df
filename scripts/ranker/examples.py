"""The labelled users that the ranker is fitted on: a folder of public sets, and sets built from this folder's text."""

import json
import lzma
import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from backstory.recall.source import Source
from backstory.recall.words import Words, tokens

FOLDS = 5
DAY = 86400
HERE = Path(__file__).parent
REPLIES = ("Noted.", "Got it, thanks for telling me.", "Okay!", "I'll remember that.", "Understood. Anything else?")
CHATTER = ("Hello", "thanks!", "ok", "Good morning", "Are you there?", "One moment", "Let's carry on", "testing 1 2 3")
LOOK_UPS = ("{}", "{}", "What was that about {}?", "What did we discuss about {}?", "Remind me of the {} details")
FLIPS = {"i": "you", "i'm": "you're", "i've": "you've", "my": "your", "me": "you", "we": "you", "our": "your"}


@dataclass
class Question:
    text: str
    now: float
    evidence: set[str]  # empty: the right answer is silence


@dataclass
class User:
    set: str
    fold: int
    sources: list[Source]
    questions: dict[str, list[Question]] = field(default_factory=dict)  # by the set that they count towards


def read(path):
    """Yield the users of one set."""
    name = path.name.partition(".")[0]
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        for number, record in enumerate(map(json.loads, lines)):
            sources = [
                Source(f"{i}/{j}", m["text"], m["role"], _seconds(m["at"]), m.get("name"), str(i), j + 1)
                for i, messages in enumerate(record["conversations"])
                for j, m in enumerate(messages)
            ]
            questions = [
                Question(q["text"], _seconds(q["at"]), {f"{i}/{j}" for i, j in q["evidence"]})
                for q in record["questions"]
            ]
            yield User(name, number % FOLDS, sources, {name: questions})


def load(folder):
    """Return every user. A text that is asked in one fold is asked in no other."""
    rng = random.Random(0)
    users = [user for path in sorted(Path(folder).glob("*.jsonl.xz")) for user in read(path)]
    unrelated = [request for line in _lines("unrelated.txt") for request in line]
    sizes = Counter(user.set for user in users)
    for user in users:
        now, count = max(source.at for source in user.sources) + DAY, min(30, 240 // sizes[user.set])
        silent = rng.sample(unrelated[user.fold :: FOLDS], count)
        user.questions["unrelated"] = [Question(text, now, set()) for text in silent]
        user.questions["look-up"] = list(_look_ups(user.sources, now, count, rng))
    chats = [user.sources for user in users if any(source.role == "assistant" for source in user.sources)]
    facts = _lines("everyday.txt")
    for fold in range(FOLDS):
        for size in (0, 0, 1, 2, 4, 10, 20, 60):
            for fact in facts[fold::FOLDS]:
                users.append(_everyday(fold, fact, facts[fold::FOLDS], size, unrelated, chats, rng))
    return users


def _seconds(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def _lines(name):
    lines = (HERE / name).read_text(encoding="utf-8").splitlines()
    return [line.split(" | ") for line in lines if not line.startswith("#")]


def _look_ups(sources, now, count, rng):
    """Ask for a message, the assistant's as often as the user's, by a few of its rarer words."""
    words, known = Words("en"), {}
    sample = rng.sample(sources, min(count, len(sources)))
    for source in sample:
        start = rng.randrange(max(1, len(source.text) - 200))
        chosen = [token for token in tokens(source.text[start : start + 200])[1:-1] if words.terms(token)]
        chosen = [token for token in dict.fromkeys(chosen) if len(token) > 4 and token.isascii()]
        if len(chosen) < 3:
            continue
        chosen = rng.sample(chosen, rng.randint(1, min(4, len(chosen))))
        wanted = words.ids(" ".join(chosen), known)
        holders = [each for each in sources if all(token[:4].lower() in each.text.lower() for token in chosen)]
        evidence = {each.id for each in holders[:20] if wanted <= words.ids(each.text, known)}
        if source.id in evidence and len(evidence) <= 3:
            form = "What did you say about {}?" if source.role == "assistant" and rng.random() < 0.3 else None
            yield Question((form or rng.choice(LOOK_UPS)).format(" ".join(chosen)), now, evidence)


def _everyday(fold, line, lines, size, unrelated, chats, rng):
    """Hide one fact among `size` other exchanges: other facts, small talk, questions and real chats."""
    facts, requests = line[0].split(" && "), line[1:]
    others = [other for other in lines if other is not line]
    exchanges, absent = [], rng.sample(others, len(others))
    for _ in range(size):
        kind = rng.random()
        if kind < 0.35 and len(absent) > 3:
            exchanges.append(_told(absent.pop()[0].split(" && ")[0], rng))
        elif kind < 0.6 or not chats:
            exchanges.append([("user", rng.choice(CHATTER)), ("assistant", rng.choice(REPLIES))])
        else:
            chat = rng.choice(chats)
            start = rng.choice([i for i, source in enumerate(chat) if source.role == "user"])
            exchanges.append([(source.role, source.text) for source in chat[start : start + 2]])
    if size and rng.random() < 0.4:  # it was asked once before, to no avail
        exchanges.insert(0, [("user", rng.choice(requests)), ("assistant", "I'm not sure. Could you tell me more?")])
    places = sorted(rng.randint(0, len(exchanges)) for _ in facts)
    for place, fact in reversed(list(zip(places, facts, strict=True))):
        exchanges.insert(place, _told(fact, rng))

    sources, conversation, seq, split = [], 0, 0, rng.choice((0, 0.3, 1))
    for exchange in exchanges:
        if rng.random() < split:
            conversation, seq = conversation + 1, 0
        for role, text in exchange:
            seq += 1
            at = 1.7e9 + conversation * DAY + seq
            sources.append(Source(str(len(sources)), text, role, at, None, str(conversation), seq))
    now, evidence = sources[-1].at + DAY, {source.id for source in sources if source.text in facts}
    questions = {
        "everyday": [Question(text, now, evidence) for text in requests],
        "unrelated": [Question(rng.choice(unrelated[fold::FOLDS]), now, set())],
        "never-said": [Question(rng.choice(absent[0][1:]), now, set())],
    }
    return User("everyday", fold, sources, questions)


def _told(fact, rng):
    echo = " ".join(FLIPS.get(word.lower(), word) for word in fact.split())
    reply = rng.choice((None, rng.choice(REPLIES), rng.choice(REPLIES), f"Got it, {echo}"))
    return [("user", fact), *([("assistant", reply)] if reply else [])]
