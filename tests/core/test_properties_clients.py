"""Random mixes of what clients do. Nothing is hidden or doubled, and the model sees what the application sent."""

import random
from collections import Counter

import pytest
from apps import App, Wrapped, assistant, text_of, user

from backstory import context

GREETING = assistant("Hello there! How can I help you today?")
REWORKS = [
    lambda text: text,
    lambda text: text.partition("</think>")[2],
    lambda text: " ".join(text.split()),
    lambda text: f"{text}\n-- HelpBot",
]


class Client:
    """It keeps its history, and knows which of the user's messages must still be in recall."""

    def __init__(self, app, seed, restart):
        self.app, self.rng, self.restart_memory = app, random.Random(seed), restart
        self.rework, self.speakers = REWORKS[seed % len(REWORKS)], self.rng.choice([[None], ["Ana", "Ben"]])
        self.opening = self.rng.choice([[], [GREETING]])
        self.history, self.kept, self.replies = [], set(), []

    def word(self):
        return "".join(self.rng.choices("bcdfghjklmnpqrstvwxz", k=9))

    def send(self, history, question, speaker=None, **options):
        """Ask after a history, check what the model saw, and return the exchange as the application keeps it."""
        self.replies.append(f"<think>{self.word()}</think>" + self.rng.choice(["Ok.", f"I  see,\t{self.word()}."]))
        self.app.fake.script(self.replies[-1])
        part = {"type": "input_text" if self.app.format == "responses" else "text", "text": question}
        asked = user([part, context(" Some document.")]) if self.rng.random() < 0.2 else user(question)
        sent = [*self.opening, *history, asked]
        self.app.but(speaker=speaker).say(sent, **options)
        shown = [text_of(m).rpartition(">\n\n")[2] for m in self.app.turns[-1].messages if m.get("role") != "system"]
        assert [text.removeprefix("Ana: ").removeprefix("Ben: ") for text in shown] == list(map(text_of, sent))
        self.kept.add(question)
        return [user(question), assistant(self.rework(self.replies[-1]))]

    def ask(self):
        self.history += self.send(self.history, f"{self.word()} {self.word()}", self.rng.choice(self.speakers))

    def an_exchange(self, first, last):
        """Return the position of one, leaving out so many at each end."""
        positions = range(2 * first, len(self.history) - 2 * last, 2)
        return self.rng.choice(positions) if positions else None

    def delete_in_the_middle(self):
        if (at := self.an_exchange(1, 1)) is not None:
            del self.history[at : at + 2]
            self.ask()

    def edit_in_the_middle(self):
        if (at := self.an_exchange(1, 1)) is not None:
            self.history[at] = user(self.word())
            self.ask()

    def edit_the_last(self):
        if len(self.history) > 4 and len(self.speakers) == 1:
            self.kept.discard(text_of(self.history[-2]))
            del self.history[-2:]
            self.ask()

    def side_call(self):
        if (at := self.an_exchange(1, 1)) is not None:
            self.send(self.history[:at], f"title {self.word()}", model="small")

    def stale_tab(self):
        if (at := self.an_exchange(1, 2)) is not None:
            self.send(self.history[:at], self.word(), self.speakers[0])

    def restart(self):
        self.app = self.app.but(memory=self.restart_memory())

    def check(self):
        stored = Counter(text_of(entry.message) for entry in self.app.chat.entries())
        assert self.kept <= stored.keys()
        assert max(stored.values()) == 1
        assert stored.keys() <= {*self.replies, *self.kept, *map(text_of, self.opening)}


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_reworks_middle_edits_side_calls_and_stale_tabs(open_memory, fake, format, seed):
    def restart():
        return open_memory(embedder=None, briefing_tokens=0)

    client = Client(App(restart(), Wrapped(fake), format), seed, restart)
    others = ["delete_in_the_middle", "edit_in_the_middle", "edit_the_last", "side_call", "stale_tab", "restart"]
    for action in ["ask", *client.rng.choices(["ask"] * 4 + others, k=40)]:
        getattr(client, action)()
        client.check()
    alex = client.app.memory.user("alex")
    assert all(question in [hit.text for hit in alex.search(question)] for question in client.kept)
    assert fake.refusals == []
