from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from apps import assistant, user

SUBJECTS = "volcanoes glaciers comets bridges clocks violins turbines fossils lasers canals magnets sonnets"
FORMS = (
    "Explain {} briefly.",
    "I'm back. Can we go over {} again? I lost my notes.",
    "I need a title for a talk on {}. Make this one shorter.",
    "Thanks, I like the second version about {}. I'll send it tomorrow.",
)


class Person:
    def __init__(self, memory, name="alex"):
        self.memory, self.user, self._numbers = memory, memory.user(name), count()

    def chat(self, *texts, days_ago=30.0, speaker=None):
        """Hold a conversation in which the user and the assistant take turns."""
        chat = self.user.conversation(f"{self.user.id}-{next(self._numbers)}")
        messages = [(user, assistant)[number % 2](text) for number, text in enumerate(texts)]
        chat.append(messages, at=datetime.now(UTC) - timedelta(days_ago), speaker=speaker)
        return chat

    def says(self, *texts, days_ago=30.0, speaker=None):
        """Say each in a conversation of its own, and return the entries' ids."""
        return [self.chat(text, "Noted.", days_ago=days_ago, speaker=speaker).entries()[0].id for text in texts]

    def chatters(self):
        """Hold months of conversations that say nothing lasting, up to two days ago."""
        talk = [(form.format(subject), subject) for form in FORMS for subject in SUBJECTS.split()]
        for number, (text, subject) in enumerate(talk):
            self.chat(text, f"Much has been written about {subject}.", days_ago=2 + 4 * number)

    def facts(self):
        return [fact.text for fact in self.user.profile()]

    def prompt(self, request, **options):
        """Return what a new conversation's first prompt holds before the request."""
        self.memory.flush()
        with self.user.conversation(f"{self.user.id}-new").turn(request, save=False, **options) as turn:
            return turn.messages[-1]["content"].removesuffix(request)


@pytest.fixture
def person(open_memory):
    return lambda *store, name="alex", **settings: Person(open_memory(*store, **settings), name)


@pytest.fixture
def alex(memory):
    return Person(memory)


@pytest.fixture
def forty_facts():
    return """I'm allergic to cashews. | I take levothyroxine every morning. | I have asthma. | I'm colour-blind.
    | I'm vegetarian. | I don't drink alcohol. | I can't drive. | I work night shifts. | I'm Muslim. | My name is Alex.
    | I'm 41 years old. | My pronouns are they/them. | I grew up in Ghana. | I speak Twi and French. | I live in Leeds.
    | My flat has no oven. | My wife is called Dana. | I have a daughter who is six. | I have two cats.
    | My mother lives with us. | I work as a paramedic. | I'm studying for a part-time law degree.
    | I'm a beginner at programming. | My laptop runs Linux. | My phone is a Pixel 8. | I keep my notes in Obsidian.
    | I ride an electric bike everywhere. | Never use bullet points when you answer me. | Always give me metric units.
    | I hate coriander. | I love spicy food. | I play the cello. | I collect old maps. | I swim twice a week.
    | I can't stand horror films. | I love jazz. | I prefer trains to planes. | I only buy second-hand clothes.
    | I get up at five every day. | I'm saving to buy a house.""".replace("\n    ", " ").split(" | ")
