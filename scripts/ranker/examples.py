"""The labelled users that the ranker is fitted on: a folder of public sets, and sets built from this folder's text."""

import json
import lzma
import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from backstory.ledger.sources import Source
from backstory.recall.text.words import Words, tokens

FOLDS = 5
DAY = 86400
START = 1_699_956_000  # a morning in November 2023
HERE = Path(__file__).parent
REPLIES = ("Noted.", "Got it, thanks for telling me.", "Okay!", "I'll remember that.", "Understood. Anything else?")
CHATTER = ("Hello", "thanks!", "ok", "Good morning", "Are you there?", "One moment", "Let's carry on", "testing 1 2 3")
LOOK_UPS = ("{}", "{}", "What was that about {}?", "What did we discuss about {}?", "Remind me of the {} details")
DOINGS = (
    ("I watched a {} on TV.", "What did I watch", "western thriller comedy documentary musical cartoon"),
    ("I bought a new {}.", "What did I buy", "lamp jacket printer rug toaster tent"),
    ("Went to the {} with Kim.", "Where did I go", "zoo beach market opera lake gallery"),
    ("I had {} for lunch.", "What did I eat", "soup noodles falafel salad dumplings toast"),
    ("I fixed the {} at last.", "What did I fix", "tap fence login parser printer gutter"),
)
ON_A_DAY = ("What did I tell you", "What did we discuss", "What happened", "What did I say", "Remind me what I did")
IDENTIFIERS = ("TK-{}", "47{}", "job_{}_retry", "/srv/app{}/run.log", "v2.{}.0", "A{}-Z", "node{}.internal")
MENTIONS = (
    "{} failed again.",
    "I opened {} this morning.",
    "Status of {}: waiting.",
    "My ticket mentions {}.",
    "See {}",
)
NAMES = ("Ada", "Bruno", "Chen", "Dara", "Emeka", "Freya")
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
        for _ in range(40):
            users += [make(fold, facts[fold::FOLDS], rng) for make in (_diary, _look_alikes, _group)]
    return users


def _seconds(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def _lines(name):
    lines = (HERE / name).read_text(encoding="utf-8").splitlines()
    return [line.split(" | ") for line in lines if not line.startswith("#")]


def _look_ups(sources, now, count, rng):
    """Ask for a message, the assistant's as often as the user's, by a few of its rarer words."""
    words = Words("en")
    sample = rng.sample(sources, min(count, len(sources)))
    for source in sample:
        start = source.text.rfind(" ", 0, rng.randrange(max(1, len(source.text) - 200))) + 1
        chosen = [token for token in tokens(source.text[start : start + 200]) if words.terms(token)]
        chosen = [token for token in dict.fromkeys(chosen) if len(token) > 3 and token.isascii()]
        if len(chosen) < 2:
            continue
        chosen = rng.sample(chosen, rng.randint(1, min(4, len(chosen))))
        wanted = words.ids(" ".join(chosen))
        holders = [each for each in sources if all(token[:4].lower() in each.text.lower() for token in chosen)]
        evidence = {each.id for each in holders[:20] if wanted <= words.ids(each.text)}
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

    sources = _sources(exchanges, rng.choice((0, 0.3, 1)), rng)
    now, evidence = sources[-1].at + DAY, {source.id for source in sources if source.text in facts}
    questions = {
        "everyday": [Question(text, now, evidence) for text in requests],
        "unrelated": [Question(rng.choice(unrelated[fold::FOLDS]), now, set())],
        "look-up": list(_look_ups(sources, now, 1, rng)),
        "never-said": [Question(rng.choice(absent[0][1:]), now, set())],
    }
    return User("everyday", fold, sources, questions)


def _diary(fold, lines, rng):
    """Ask what was done on a day, when the like was done on other days too."""
    statement, question, things = rng.choice(DOINGS)
    things, exchanges = rng.sample(things.split(), rng.randint(2, 5)), []
    for thing in things:
        exchanges += [_told(statement.format(thing), rng), *_others(lines, rng.randint(0, 2), rng)]
    sources = _sources(exchanges, 1, rng, days_apart=rng.randint(3, 20))
    wanted = rng.choice([source for source in sources if source.text in map(statement.format, things)])
    day = datetime.fromtimestamp(wanted.at, UTC)
    when = rng.choice((f"on {day:%B} {day.day}", f"on {day:%Y-%m-%d}", "{} days ago", "{} days ago"))
    now = sources[-1].at + DAY
    when = when.format(round((now - wanted.at) / DAY)).replace("1 days", "1 day")
    asked = [Question(f"{form} {when}?", now, {wanted.id}) for form in (question, rng.choice(ON_A_DAY))]
    return User("everyday", fold, sources, {"pinpoint": asked})


def _look_alikes(fold, lines, rng):
    """Ask for an identifier among others that differ by a character or two."""
    shape, role = rng.choice(IDENTIFIERS), rng.choice(("user", "assistant"))
    names = [shape.format(n) for n in rng.sample(range(100, 130), rng.randint(2, 6))]
    exchanges = [[(role, rng.choice(MENTIONS).format(name))] for name in names] + _others(lines, rng.randint(0, 9), rng)
    rng.shuffle(exchanges)
    sources = _sources(exchanges, rng.choice((0, 1)), rng)
    evidence = {source.id for source in sources if names[0] in source.text}
    asked = Question(rng.choice((*LOOK_UPS, "Any news on {}?")).format(names[0]), sources[-1].at + DAY, evidence)
    return User("everyday", fold, sources, {"pinpoint": [asked]})


def _group(fold, lines, rng):
    """Ask what one of several people did, when the others did the like."""
    statement, question, things = rng.choice(DOINGS)
    names = rng.sample(NAMES, rng.randint(2, 4))
    said = [(name, statement.format(thing)) for name, thing in zip(names, rng.sample(things.split(), 4), strict=False)]
    wanted = said[0]
    said += [(rng.choice(names), exchange[0][1]) for exchange in _others(lines, rng.randint(0, 8), rng)]
    rng.shuffle(said)
    sources = [Source(str(n), text, "user", START + n, name, "0", n + 1) for n, (name, text) in enumerate(said)]
    asked = Question(question.replace(" I ", f" {names[0]} ") + "?", START + DAY, {str(said.index(wanted))})
    return User("everyday", fold, sources, {"pinpoint": [asked]})


def _sources(exchanges, split, rng, days_apart=1):
    """Lay exchanges out in time. `split` is the chance that one opens a new conversation."""
    sources, conversation, seq = [], 0, 0
    for exchange in exchanges:
        if rng.random() < split:
            conversation, seq = conversation + 1, 0
        for role, text in exchange:
            seq += 1
            at = START + conversation * days_apart * DAY + seq
            sources.append(Source(str(len(sources)), text, role, at, None, str(conversation), seq))
    return sources


def _others(lines, count, rng):
    return [_told(line[0].split(" && ")[0], rng) for line in rng.sample(lines, count)]


def _told(fact, rng):
    echo = " ".join(FLIPS.get(word.lower(), word) for word in fact.split())
    reply = rng.choice((None, rng.choice(REPLIES), rng.choice(REPLIES), f"Got it, {echo}"))
    return [("user", fact), *([("assistant", reply)] if reply else [])]
