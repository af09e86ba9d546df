"""Plants model-written facts in long histories, and counts how often a request that needs one has it in its prompt.

docs/briefing.md defines the figures. The facts in planted/ were written apart from the profile's training examples.
Thresholds were chosen on tuning.jsonl, and nothing on the other files.
"""

import argparse
import json
import os
import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import cycle, groupby
from pathlib import Path
from statistics import mean

import openai

from backstory import CaughtUp, Memory
from backstory.engine import binding_of
from backstory.ledger import learning
from backstory.tokens import estimate
from benchmarks.recall_quality import moment, records
from benchmarks.timing import header, row

PLANTED = Path(__file__).with_name("planted")
CONVERSATIONS, UNTOUCHED = 100, 6  # nothing is planted in the last few, which a briefing quotes anyway
NAMES = {
    "fact": "A needed fact",
    "health": "A health fact",
    "preference": "A preference",
    "change": "A new version",
    "look-up": "A look-up",
}
REPLIES = ("Understood.", "Sure, here you go.", "Thanks, that helps. Let me take a look.", "Of course.")


def people(name):
    lines = map(json.loads, (PLANTED / f"{name}.jsonl").read_text("utf-8").splitlines())
    return [list(group) for _, group in groupby(lines, lambda line: line["person"])]


def written_history(language):
    """Return the model-written chats of a language, as a user of a public set."""
    chats = (PLANTED / f"{language}-chats.txt").read_text("utf-8").strip().split("\n\n")
    conversations = [
        [
            {"role": role, "text": text, "at": (datetime(2025, 1, 1) + timedelta(3 * number)).isoformat()}
            for line in chat.splitlines()
            if not line.startswith("#")
            for role, text in zip(("user", "assistant"), line.split(" | ", 1), strict=True)
        ]
        for number, chat in enumerate(chats)
    ]
    return {"conversations": list(filter(None, conversations))}


def plant(user, conversations, lines, rng, most=CONVERSATIONS):
    """Store the history so that it ends yesterday, with each line's message between two exchanges."""
    start = rng.randrange(max(len(conversations) - most, 0) + 1)
    conversations = conversations[start : start + most]
    open_to, added = len(conversations) - UNTOUCHED, defaultdict(list)
    for line in lines:
        if "earlier" in line:
            added[rng.randrange(open_to // 2)].append(line["earlier"])
        added[rng.randrange(open_to // 2 if "earlier" in line else 0, open_to)].append(line["said"])
    shift = datetime.now(UTC) - timedelta(days=1) - moment(conversations[-1][-1]["at"])
    for number, conversation in enumerate(conversations):
        messages = [{"role": message["role"], "content": message["text"]} for message in conversation]
        for text in added[number]:
            at = rng.choice([i for i, message in enumerate(messages) if message["role"] == "user"] + [len(messages)])
            messages[at:at] = [{"role": "user", "content": text}, {"role": "assistant", "content": rng.choice(REPLIES)}]
        user.conversation(f"{user.id}-{number}").append(messages, at=moment(conversation[0]["at"]) + shift)


def prompt(user, request):
    with user.conversation(f"{user.id}-new").turn(request, save=False) as turn:
        return turn.messages[-1]["content"].removesuffix(request)


def with_quotes(text, learned):
    """A learned fact is in other words, so it counts as the sentence that it quotes."""
    return "\n".join([text, *(fact.said for fact in learned if fact.text in text)])


def has(text, key):
    return " ".join(key.split()) in " ".join(text.split())


def figures(user, lines):
    """Yield the name and the outcome of each figure that a line counts towards."""
    learned = learning.facts(binding_of(user).scope.shelf)
    profile = with_quotes("\n".join(fact.text for fact in user.profile()), learned)
    for line in lines:
        if line["sort"] == "trap":
            yield "Others' words in the profile", has(profile, line["key"])
            continue
        text = prompt(user, line["request"])
        yield "Tokens added", estimate(text)
        text = with_quotes(text, learned)
        yield NAMES[line["sort"]], has(text, line["key"])
        if line["sort"] == "health":
            yield NAMES["fact"], has(text, line["key"])
        if line["sort"] == "change":
            yield "Old version alone", has(text, line["earlier_key"]) and not has(text, line["key"])


def measure(memory, planted):
    results = defaultdict(list)
    for lines in planted:
        for name, value in figures(memory.user(f"person-{lines[0]['person']}"), lines):
            results[name].append(value)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", type=Path, nargs="?", help="a file of users; other languages have their own")
    parser.add_argument("--skip", type=int, default=0, help="leave out its first users, such as those fitted on")
    parser.add_argument("--facts", choices=[path.stem for path in PLANTED.glob("*.jsonl")], default="held-out")
    parser.add_argument("--keywords", action="store_true", help="use embedder=None")
    parser.add_argument("--briefing-tokens", type=int, default=700)
    parser.add_argument("--lines", type=int, default=0, help="also print so many profile lines, picked at random")
    parser.add_argument("--model", help="learn with this model first; OPENAI_API_KEY has its key")
    parser.add_argument("--base-url", help="where that model is, if not at OpenAI")
    parser.add_argument("--people", type=int, help="only so many, of 20")
    parser.add_argument("--conversations", type=int, default=CONVERSATIONS, help="in each history")
    arguments = parser.parse_args()
    histories = (
        list(records(arguments.histories))[arguments.skip :]
        if arguments.histories
        else [written_history(arguments.facts[:2])]
    )
    planted, learned = people(arguments.facts)[: arguments.people], []
    settings = {"embedder": None if arguments.keywords else "default", "briefing_tokens": arguments.briefing_tokens}
    with Memory("memory://", recall_timeout=60, **settings) as memory:
        for lines, history in zip(planted, cycle(histories), strict=False):
            number = lines[0]["person"]
            plant(
                memory.user(f"person-{number}"),
                history["conversations"],
                lines,
                random.Random(number),
                arguments.conversations,
            )
            if arguments.model:
                client = openai.OpenAI(base_url=arguments.base_url, api_key=os.environ.get("OPENAI_API_KEY", "unused"))
                learned.append(memory.user(f"person-{number}").learn(client, model=arguments.model))
            memory.flush()
        if learned:
            counts = [name for name in CaughtUp.__struct_fields__ if name != "error"]
            header(*counts)
            row(*(sum(getattr(each, name) for each in learned) for name in counts))
        header("Figure", "Cases", "Mean", "Most")
        for name, values in sorted(measure(memory, planted).items()):
            row(name, len(values), f"{mean(values):.2f}", max(map(int, values)))
        facts = [fact for user in memory.users() for fact in memory.user(user).profile()]
        for fact in random.Random(0).sample(facts, min(arguments.lines, len(facts))):
            print(f"{fact.kind}: {fact.text!r}")


if __name__ == "__main__":
    main()
