"""The main job with no setting at all: the default store, encoder and deadline."""

import threading

import pytest
from apps import App, Wrapped, broken_prefixes, texts

from backstory import Memory

RENT = "The landlord wants another 200 a month from January."


@pytest.fixture
def restart(encoder, tmp_path, monkeypatch):
    """Closes the program's Memory, and opens it again."""
    monkeypatch.setenv("BACKSTORY_STORE", str(tmp_path / "default.db"))
    opened = []

    def restart():
        while opened:
            opened.pop().close()
        opened.append(Memory())
        return opened[0]

    yield restart
    opened.pop().close()


def test_what_shares_no_word_comes_back_after_a_restart(restart, route, format):
    App(restart(), route, format, conversation="flat").say(RENT)
    app = App(restart(), route, format, conversation="budget")
    app.say("Is my rent going up?")
    assert RENT in app.prompt
    app.say_streamed("Thanks. By how much?")
    assert (app.prompt.count(RENT), broken_prefixes(app.turns[1:])) == (1, 0)
    assert texts(app.chat)[::2] == ["Is my rent going up?", "Thanks. By how much?"]


@pytest.mark.parametrize("conversation", ["budget", None])
def test_what_was_just_said_comes_back_and_goes_when_forgotten(restart, fake, durable_url, monkeypatch, conversation):
    monkeypatch.setenv("BACKSTORY_STORE", durable_url)
    first = App(restart(), Wrapped(fake), "chat", conversation="flat")
    first.say(RENT)
    app = first.but(conversation=conversation)
    app.say("Is my rent going up?")
    assert RENT in app.prompt
    assert app.memory.user("alex").forget(first.chat.entries()[0].id)
    app.say("What does the landlord want?")
    assert RENT not in app.prompt
    assert app.memory.health().last_fault is None


def test_keywords_serve_while_an_embedder_hangs_past_the_deadline(encoder, fake):
    class Hung:
        name = "hung"

        def embed(self, texts):
            assert release.wait(30)
            return [[1.0] for _ in texts]

    release = threading.Event()
    with Memory("memory://", embedder=Hung()) as memory:
        memory.user("alex").conversation("flat").append(RENT)
        app = App(memory, Wrapped(fake), "chat", conversation="budget")
        app.say("What does the landlord want?")
        release.set()
    assert RENT in app.prompt
