from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from backstory import Memory


class Person:
    """A user whose chats take place on given days before `now`, a Wednesday."""

    now = datetime(2025, 6, 18, 12, tzinfo=UTC)

    def __init__(self, memory, name):
        self.memory, self.user, self._chats = memory, memory.user(name), count()

    def chat(self, *texts, days_ago=30, roles=("user", "assistant"), names=()):
        messages = [{"role": roles[n % len(roles)], "content": text} for n, text in enumerate(texts)]
        for n, message in enumerate(messages if names else ()):
            message["name"] = names[n % len(names)]
        chat = self.user.conversation(f"{self.user.id}-{next(self._chats)}")
        entries = chat.append(messages, at=self.now - timedelta(days=days_ago))
        self.memory.flush()
        return entries

    def says(self, *texts, days_ago=30):
        for text in texts:
            self.chat(text, "Noted.", days_ago=days_ago)

    def search(self, query, **options):
        return self.user.search(query, now=self.now, **options)

    def found(self, query, **options):
        return [hit.text for hit in self.search(query, **options)]

    def recall(self, message):
        return self.user.recall(message, now=self.now)


@pytest.fixture
def person(request):
    opened = []

    def person(store="memory://", name="alex", **settings):
        if settings.get("embedder", "default") == "default":
            request.getfixturevalue("encoder")
        opened.append(Memory(store, **{"recall_timeout": 60} | settings))
        return Person(opened[-1], name)

    yield person
    for memory in opened:
        memory.close()


@pytest.fixture(params=["default", None], ids=["encoder", "keywords"])
def embedder(request):
    return request.param


@pytest.fixture
def alex(person, embedder):
    return person(embedder=embedder)


@pytest.fixture
def chatter():
    """Sixty exchanges that hold nothing personal."""
    topics = "volcanoes glaciers comets bridges clocks violins turbines fossils lasers canals magnets sonnets"
    forms = ("Explain {} briefly.", "Who studies {}?", "Describe {} to a child.", "List three {}.", "Are {} old?")
    return [
        text
        for form in forms
        for topic in topics.split()
        for text in (form.format(topic), f"Much has been written about {topic}, and here is the short version.")
    ]
