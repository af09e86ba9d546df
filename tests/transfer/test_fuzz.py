"""Damaged files are imported or refused with `InvalidInput`, and whatever was stored can be used and exported."""

import json
import os
import random
from contextlib import suppress

import pytest
from apps import App, Wrapped, assistant, user
from exports import as_zip, chatgpt, claude, messages

from backstory import InvalidInput

ROUNDS = int(os.environ.get("BACKSTORY_FUZZ_ROUNDS", 60))
ODD = [None, True, 0, 1, 2, -1, 10**10 - 1, 10**30, 1e308, float("nan"), "", " ", "\0", "\ud83d", "root", "x" * 3000]
ODD += [[], [None], [[]], {}, {"role": "user"}, {"\ud83d": 1}, "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00"]


def own_export(memory, fake, file):
    alex = memory.user("alex")
    alex.remember("likes tea", key="drink", pinned=True)
    entries = alex.conversation("c").append([user("tea?"), assistant("a"), user("q"), assistant("b")])
    alex.forget(entries[3].id)
    app = App(memory, Wrapped(fake), "responses")
    app.but(after=2).say("tea")
    app.chat.compact(app.chat.load(), "summary", "model")
    app.but(conversation=None).say("tea?")
    alex.export(file)
    return [json.loads(line) for line in file.read_text().splitlines()]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(records, chance):
    records = json.loads(json.dumps(records))
    for _ in range(chance.choice([0, 1, 1, 2])):
        holder, key = chance.choice(list(places(records)))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(chance.choice(ODD)))
    return (json.dumps(records) if chance.random() < 0.5 else "\n".join(map(json.dumps, records))).encode()


@pytest.mark.parametrize("make", [chatgpt, claude, messages, own_export])
def test_fuzz(open_memory, fake, tmp_path, file, make):
    chance = random.Random(make.__name__)
    records = own_export(open_memory(), fake, file) if make is own_export else [make(id, "tea?", "a") for id in "cd"]
    memory, route = open_memory(summarize=False), Wrapped(fake)
    for round in range(ROUNDS):
        content = damaged(records, chance)
        if chance.random() < 0.2:
            content = as_zip(file, {"conversations.json": content}).read_bytes()
        if chance.random() < 0.3:
            at = chance.randrange(len(content))
            content = content[:at] + chance.randbytes(1) + content[at + 1 :] * chance.randint(0, 1)
        file.write_bytes(content)
        here = memory.namespace(str(round // 3))  # so that some imports meet what earlier ones left
        with suppress(InvalidInput):
            here.user("alex").import_(file)
        here.user("alex").search("tea")
        if round % 3:
            App(here, route, "chat").say("Which tea?")
        counts = here.user("alex").export(tmp_path / "out")
        assert here.namespace(str(round)).user("alex").import_(tmp_path / "out").entries == counts.entries
