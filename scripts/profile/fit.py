"""Fit the profile's networks to the examples, and rewrite the shipped weights. It needs PyTorch.

    python scripts/profile/fit.py FOLDER

FOLDER holds the public sets whose sentences examples/seen.txt labels. docs/recall-quality.md describes it.
"""

import argparse
import random
from functools import partial

import examples
import numpy as np
import torch
import training
from states import States
from torch.nn import functional

from backstory.briefing.facts import changes, needs, reading
from backstory.briefing.facts.networks import ENGLISH_READERS, MULTILINGUAL_READERS, VECTOR_SIZE
from backstory.briefing.facts.table import Table
from backstory.briefing.facts.topics import TOPICS
from backstory.ledger.sources import Source
from backstory.recall.embed.encoder import DEFAULT, Encoder
from backstory.recall.embed.multilingual import Multilingual
from backstory.recall.text.detection import language_of

# A second fact of one of these topics usually replaces the first, whoever said the two.
SINGLE = set(map(TOPICS.index, ("name", "age", "place", "job", "study", "partner", "phone", "computer", "vehicle")))
OTHER_FACTS = 24  # that each request is held against
NONE_WEIGHS = 12  # there are so many times fewer requests that need nothing
rng = random.Random(0)


def fit_reader(data, states, by_meaning, left_out=frozenset()):
    written = [*data.facts, *(message for earlier, later, _ in data.changes for message in (earlier, later))]
    kept = [message for message in written if id(message) not in left_out]
    fixed = kept + data.others + data.seen + [m for fact in kept[::3] if (m := examples.bare(fact)).bounds]
    factless = [message for message in data.seen if all(label.fact is False for label in message.labels)]
    fixed += [m for message in factless[:1500] if (m := examples.scrap(message, random.Random(message.text))).bounds]

    def loss(reader, messages):
        return training.reader_loss(reader, messages, states)

    return training.train(
        training.Reader(by_meaning), lambda: fixed + examples.mixed(data, rng), loss, epochs=6, batch=48
    )


def fit_multilingual_reader(data, states):
    """What the English examples teach carries over. The far fewer in other languages count three times."""
    facts, others, changes = examples.written("languages/")
    bare = [message for fact in facts if (message := examples.bare(fact)).bounds]
    foreign = [*facts, *others, *(message for earlier, later, _ in changes for message in (earlier, later))]
    # The English examples have other languages only as text to translate, which would mark all of it as someone else's.
    in_english = [m for m in data.others if all(language_of(sentence, "en") == "en" for sentence in m.sentences)]
    english = [*data.facts, *in_english, *data.seen[::3], *(m for pair in data.changes for m in pair[:2])]
    english += rng.sample(examples.mixed(data, rng), 1500)

    def epoch():
        amid_talk = [examples.joined(rng.sample([fact, rng.choice(plain)], 2), rng) for fact in facts[::2]]
        return 3 * foreign + bare + amid_talk + rng.sample(english, 2 * len(english) // 3)

    plain = [message for message in others if message.pretence == "neither" and len(message.bounds) == 1]
    return training.train(
        training.Reader(by_meaning=True), epoch, partial(training.reader_loss, states=states), epochs=6, batch=48
    )


def statement_of(message, reader, states):
    with torch.no_grad():
        logits, tags = reader([message], states)
    main = message.main
    sentence = reading.Sentence(*message.bounds[main], logits[main].numpy())
    if tags is not None:
        tags = tags.split([len(states[text]) for text in message.sentences])[main].sigmoid()
        sentence = sentence._replace(states=states[message.sentences[main]].float().numpy(), tags=tags.numpy())
    return reading.statement(Source("", message.text, "user", 0), "en", sentence)


def unseen_statements(data, states, by_meaning):
    """Return each fact's statement as a reader makes it that was not fitted on it, by the message's id."""
    messages = [*data.facts, *(m for earlier, later, _ in data.changes for m in (earlier, later))]
    statements = {}
    for half in (0, 1):
        left_out = [message for i, message in enumerate(messages) if i // 2 % 2 == half]
        reader = fit_reader(data, states, by_meaning, set(map(id, left_out)))
        left_out += [message for person in data.seen_facts for message in person]
        statements |= {id(message): statement_of(message, reader, states) for message in left_out}
    return statements


def topic_of(message):
    return message.labels[message.main].topic


def change_pairs(data, statements):
    """Return (earlier, later, replaces, weight): the written pairs, and chance pairs with a likely answer."""
    pairs, is_news = [], lambda message: statements[id(message)].change > 0.4
    for earlier, later, replaces in data.changes:
        # Only its writer knows that "I take metformin" ends another drug. A profile must keep both.
        unknowable = replaces and not is_news(later) and topic_of(later) not in SINGLE
        pairs.append((earlier, later, replaces, 0.1 if unknowable else 1.0))
    plain = [*data.facts, *(earlier for earlier, _, _ in data.changes)]
    news = [later for _, later, replaces in data.changes if replaces and is_news(later)]
    by_topic = {topic: [message for message in plain if topic_of(message) == topic] for topic in range(len(TOPICS))}
    vectors = {id(message): Table([statements[id(message)]]).vectors[0] for message in plain + news}
    for later in plain + 3 * news:
        others = [message for message in rng.sample(plain, 40) if topic_of(message) != topic_of(later)]
        nearest = max(others, key=lambda message: vectors[id(message)] @ vectors[id(later)])
        pairs += [(others[0], later, False, 0.3), (nearest, later, False, 0.3)]
    for later in (message for message in plain if topic_of(message) not in SINGLE and not is_news(message)):
        rivals = [message for message in rng.sample(by_topic[topic_of(later)], 6) if message is not later]
        pairs.append((max(rivals, key=lambda message: vectors[id(message)] @ vectors[id(later)]), later, False, 0.4))
    for later in (message for message in 3 * news if topic_of(message) in SINGLE):
        earlier = rng.choice(
            [old for old, _, replaces in data.changes if replaces and topic_of(old) == topic_of(later)]
        )
        pairs.append((earlier, later, True, 0.4))
    return pairs + [
        (*rng.sample(facts, 2), False, 0.2) for facts in data.seen_facts if len(facts) > 9 for _ in range(1500)
    ]


def fit_changes(data, readings):
    rows, pairs = [], change_pairs(data, readings[-1])
    for statements in readings:
        table = Table([statements[id(message)] for pair in pairs for message in pair[:2]])
        earlier, later = np.arange(2 * len(pairs)).reshape(-1, 2).T
        rows += list(changes.inputs(table, earlier, later, (table.vectors[earlier] * table.vectors[later]).sum(1)))
    return training.fit_judge(rows, *([pair[i] for pair in pairs] * len(readings) for i in (2, 3)), units=32)


def fit_topics(listed, asked, vectors, statements):
    """`listed` requests name all the topics that they need. `asked` ones are those of facts, and so name only one."""
    facts = torch.tensor(Table([statements[id(message)] for message in asked]).vectors)

    def loss(topics, batch):
        texts, named, own = zip(*batch, strict=True)
        logits, wanted, any_needed = topics(texts, torch.stack([vectors[text] for text in texts]))
        needed = torch.tensor([[topic in each for topic in range(len(TOPICS))] for each in named], dtype=torch.float)
        weights = torch.maximum(needed, torch.tensor([[1.0 if fact is None else 0.25] for fact in own]))
        rows = [row for row, fact in enumerate(own) if fact is not None]
        rivals = facts[[own[row] for row in rows] + rng.sample(range(len(facts)), 200)]
        picking = functional.cross_entropy(wanted[rows] @ rivals.T, torch.arange(len(rows))) if rows else 0
        some = needed.amax(1)
        gating = functional.binary_cross_entropy_with_logits(any_needed, some, NONE_WEIGHS - (NONE_WEIGHS - 1) * some)
        return functional.binary_cross_entropy_with_logits(logits, needed, weights) * len(TOPICS) + picking + gating

    rows = [(text, named, None) for named, text in listed] + [
        (m.request, [topic_of(m)], i) for i, m in enumerate(asked)
    ]
    return training.train(training.Topics(), lambda: list(rows), loss, epochs=10, batch=64, rate=3e-3)


def fit_needs(data, readings, vectors):
    asked, listed = data.facts[::3], data.requests[::3]
    others = ([each for i, each in enumerate(part) if i % 3] for part in (data.requests, data.facts))
    topics = fit_topics(*others, vectors, readings[-1])
    rows, targets = [], []
    for statements, scale in zip(readings, (0, 1), strict=True):
        for fact, text in [*((m, m.request) for m in asked), *((None, text) for named, text in listed if not named)]:
            facts = [*filter(None, [fact]), *rng.sample(asked, OTHER_FACTS)]
            with torch.no_grad():
                logits, wanted, _ = (each[0].numpy() for each in topics([text], scale * vectors[text][None]))
            table = Table([statements[id(each)] for each in facts])
            rows += list(needs.inputs(logits, wanted, table, scale * vectors[text].numpy() / needs.VECTOR_SCALE))
            targets += [each is fact for each in facts]
    return training.fit_judge(rows, targets, np.ones(len(rows)), units=8)


def fit_all(data, states):
    training.save("words", fit_reader(data, states, by_meaning=False))
    for name in ENGLISH_READERS:
        training.save(name, fit_reader(data, states, by_meaning=True))
    fit_judges(data, states, [unseen_statements(data, states, by_meaning) for by_meaning in (False, True)])


def fit_judges(data, states, readings):
    training.save("changes", fit_changes(data, readings))
    requests = [*(text for _, text in data.requests), *(fact.request for fact in data.facts)]
    vectors = {
        text: needs.VECTOR_SCALE * functional.normalize(states[text][:, :VECTOR_SIZE].float().mean(0), dim=0)
        for text in requests
    }
    training.save("topics", fit_topics(data.requests, data.facts, vectors, readings[-1]))
    training.save("needs", fit_needs(data, readings, vectors))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    random.seed(0)
    torch.manual_seed(0)
    data, multilingual = examples.load(parser.parse_args().folder), States(Multilingual())
    fit_all(data, States(Encoder(DEFAULT)))
    for name in MULTILINGUAL_READERS:
        training.save(name, fit_multilingual_reader(data, multilingual))


if __name__ == "__main__":
    main()
