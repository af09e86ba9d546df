"""Makes further questions about the histories, and further histories out of the lines in examples/."""

import random
import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import groupby

from histories import DAY, EXAMPLES, FOLDS, START, Question, User, each_of, rows
from msgspec.structs import replace

from backstory.ledger.sources import Source
from backstory.recall.text.language import phrases_for
from backstory.recall.text.words import is_unspaced, tokens, words_of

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
LAST_TIME = (
    *("What was our last conversation about?", "Where did we leave off?", "Recap our previous chat, please."),
    *("What did I ask you last time?", "Can we carry on from last time?", "Where were we?"),
)
IN_A_PERIOD = ("What did we work on {}?", "Sum up {}.", "What did I ask you about {}?", "Give me a recap of {}")
PLANTED_AT_ONCE = 18
MARKUP = re.compile(r"\[\[|\]\]|\{\{|\}\}")


def extend(users, hosts):
    """Give the users more questions, and return new users. Those borrow chats from `hosts` alone.

    A text that is asked in one fold is asked in no other.
    """
    rng, sizes, made = random.Random(0), Counter(user.set for user in users), []
    preferences, remarked = rows("everyday-en-*") + facts()[0], remarks()[0]
    for language in sorted({path.stem.split("-")[1] for path in EXAMPLES.glob("everyday-*")}):
        unrelated = [request for line in rows(f"unrelated-{language}*") for request in line]
        for user in (user for user in users if user.language == language):
            now, count = max(source.at for source in user.sources) + DAY, min(30, 240 // sizes[user.set])
            silent = rng.sample(own := unrelated[user.fold :: FOLDS], min(count, len(own)))
            user.questions.setdefault("unrelated", []).extend(Question(text, now, []) for text in silent)
            user.questions["look-up"] = list(_look_ups(user.sources, language, now, count, rng))
            user.questions["period"] = list(_periods(user, count // 2, rng))
        chats = [user for user in hosts if user.language == language]
        for fold in range(FOLDS):
            lines = rows(f"everyday-{language}.txt")[fold::FOLDS]
            for size in (0, 0, 1, 2, 4, 10, 20, 60) if language == "en" else (0, 3, 40):
                made += [_everyday(fold, language, line, lines, size, unrelated, chats, rng) for line in lines]
            if language == "en":
                made += [make(fold, lines, rng) for _ in range(40) for make in (_diary, _look_alikes, _group)]
                made += _planted("preferences", preferences[fold::FOLDS], fold, chats, rng)
                made += _planted("remarks", remarked[fold::FOLDS], fold, chats, rng)
    return made


def facts():
    """Return the profile's facts with their requests: those for the ranker, and those for causes.py."""
    pairs = [[MARKUP.sub("", said), request] for *_, said, request in rows("../../profile/examples/facts-*")]
    return pairs[::6], [pair for number, pair in enumerate(pairs) if number % 6]


def remarks():
    """Return those for the ranker, and those for causes.py."""
    lines = rows("remarks-en*")
    return lines[::2], lines[1::2]


def _look_ups(sources, language, now, count, rng):
    """Ask for a message, the assistant's as often as the user's, by a few of its rarer words."""
    words = words_of(language)
    for source in rng.sample(sources, min(count, len(sources))):
        start = source.text.rfind(" ", 0, rng.randrange(max(1, len(source.text) - 200))) + 1
        chosen = [_word_in(token, rng) for token in tokens(source.text[start : start + 200])]
        chosen = [word for word in dict.fromkeys(chosen) if words.terms(word) and (len(word) > 3 or is_unspaced(word))]
        if len(chosen) < 2:
            continue
        chosen = rng.sample(chosen, rng.randint(1, min(4, len(chosen))))
        wanted = words.ids(" ".join(chosen))
        holders = [each for each in sources if all(token[:4].lower() in each.text.lower() for token in chosen)]
        evidence = [each.id for each in holders[:20] if wanted <= words.ids(each.text)]
        if source.id in evidence and len(evidence) <= 3:
            form = "What did you say about {}?" if source.role == "assistant" and rng.random() < 0.3 else None
            form = (form or rng.choice(LOOK_UPS)) if language == "en" else "{}"
            yield Question(form.format(" ".join(chosen)), now, each_of(evidence))


def _word_in(token, rng):
    start = rng.randrange(max(len(token) - 2, 1))
    return token[start : start + 3] if is_unspaced(token) else token


def _periods(user, count, rng):
    """Ask about the last conversation, or about all those of a day or a week, with no subject."""
    chats = [list(chat) for _, chat in groupby(user.sources, lambda source: source.conversation)]
    if [source.at for source in user.sources] != sorted(source.at for source in user.sources):
        return
    for held in rng.sample(range(2, len(chats) + 1), min(count, len(chats) - 1)):
        now = chats[held - 1][-1].at + rng.choice((0.1, 1, 1, 2)) * DAY
        today = int(now // DAY)
        monday = today - (today + 3) % 7
        days = {"yesterday": [today - 1], "this week": range(monday, today + 1), "last week": range(monday - 7, monday)}
        when = rng.choice([*days, "last time"])
        wanted = (
            [chat for chat in chats[:held] if chat[0].at // DAY in days[when]] if when in days else [chats[held - 1]]
        )
        forms = [form.format(when) for form in IN_A_PERIOD] if when in days else LAST_TIME
        if wanted and (forms := forms if user.language == "en" else phrases_for(when, user.language)):
            evidence = [{source.id for source in chat if source.role == "user"} for chat in wanted]
            yield Question(rng.choice(forms), now, list(filter(None, evidence)), sum(map(len, chats[:held])))


def _everyday(fold, language, line, lines, size, unrelated, chats, rng):
    """Hide one fact among `size` other exchanges: other facts, small talk, questions and real chats."""
    facts, requests = line[0].split(" && "), line[1:]
    others = [other for other in lines if other is not line]
    exchanges, absent, is_english = [], rng.sample(others, len(others)), language == "en"
    told = _told if is_english else lambda fact, _: [("user", fact)]
    for _ in range(size):
        kind = rng.random()
        if kind < 0.35 and len(absent) > 3:
            exchanges.append(told(absent.pop()[0].split(" && ")[0], rng))
        elif kind < 0.6 and is_english:
            exchanges.append([("user", rng.choice(CHATTER)), ("assistant", rng.choice(REPLIES))])
        elif chats:
            chat = rng.choice(chats).sources
            start = rng.choice([i for i, source in enumerate(chat) if source.role == "user"])
            exchanges.append([(source.role, source.text) for source in chat[start : start + 2]])
    if size and is_english and rng.random() < 0.4:  # it was asked once before, to no avail
        exchanges.insert(0, [("user", rng.choice(requests)), ("assistant", "I'm not sure. Could you tell me more?")])
    places = sorted(rng.randint(0, len(exchanges)) for _ in facts)
    for place, fact in reversed(list(zip(places, facts, strict=True))):
        exchanges.insert(place, told(fact, rng))

    sources = _sources(exchanges, rng.choice((0, 0.3, 1)), rng)
    now, evidence = sources[-1].at + DAY, each_of(source.id for source in sources if source.text in facts)
    name = "everyday" if is_english else "other everyday"
    questions = {
        name: [Question(text, now, evidence) for text in requests],
        "unrelated": [Question(rng.choice(unrelated[fold::FOLDS]), now, [])],
        "look-up": list(_look_ups(sources, language, now, 1, rng)),
        "never-said": [Question(rng.choice(absent[0][1:]), now, [])],
    }
    return User(name, fold, sources, questions, language)


def _planted(name, lines, fold, chats, rng):
    """Yield users with a long real history, into which several lines' first fields are put."""
    by_set = defaultdict(list)
    for user in chats:
        by_set[user.set].append(user)
    for start in range(0, len(lines), PLANTED_AT_ONCE):
        host = rng.choice(by_set[rng.choice(sorted(by_set))]).sources[:600]
        own = [source for source in host if source.role == "user"]
        planted = dict(zip(rng.sample(own, PLANTED_AT_ONCE), lines[start : start + PLANTED_AT_ONCE], strict=False))
        sources, questions = [], []
        for source in host:
            if line := planted.get(source):
                said = [("user", line[0])] if source.speaker else _told(line[0], rng)
                sources += [replace(source, id=f"{source.id}+{n}", role=r, text=t) for n, (r, t) in enumerate(said)]
                questions += [Question(text, max(s.at for s in host) + DAY, [{f"{source.id}+0"}]) for text in line[1:]]
            sources.append(source)
        yield User(name, fold, [replace(source, seq=n) for n, source in enumerate(sources, 1)], {name: questions})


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
    asked = [Question(f"{form} {when}?", now, [{wanted.id}]) for form in (question, rng.choice(ON_A_DAY))]
    return User("everyday", fold, sources, {"pinpoint": asked})


def _look_alikes(fold, lines, rng):
    """Ask for an identifier among others that differ by a character or two."""
    shape, role = rng.choice(IDENTIFIERS), rng.choice(("user", "assistant"))
    names = [shape.format(n) for n in rng.sample(range(100, 130), rng.randint(2, 6))]
    exchanges = [[(role, rng.choice(MENTIONS).format(name))] for name in names] + _others(lines, rng.randint(0, 9), rng)
    rng.shuffle(exchanges)
    sources = _sources(exchanges, rng.choice((0, 1)), rng)
    evidence = each_of(source.id for source in sources if names[0] in source.text)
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
    asked = Question(question.replace(" I ", f" {names[0]} ") + "?", START + DAY, [{str(said.index(wanted))}])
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
