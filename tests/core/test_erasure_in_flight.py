"""An erasure that meets a turn, a summary, a vector or another write half-way."""

import threading
from datetime import timedelta

import pytest
from apps import App, Wrapped, assistant, filler, texts, user
from traces import Interrupted, stored_bytes

from backstory import Conflict, Degraded, Erased

SECRET = "zanzibar7731"

WHOLE = {
    "conversation": lambda memory: memory.user("alex").conversation(memory.user("alex").conversations()[0].id).erase(),
    "user": lambda memory: memory.user("alex").erase(),
    "namespace": lambda memory: memory.erase(),
    "sweep": lambda memory: memory.sweep(idle=timedelta(0)),
}


@pytest.fixture
def app(open_memory, durable_url, fake):
    return App(open_memory(durable_url), Wrapped(fake), "chat")


@pytest.fixture
def other(open_memory, durable_url):
    """Shares nothing with the application's Memory but the store, like another process."""
    return open_memory(durable_url)


def while_the_model_thinks(fake, act):
    def respond(_):
        fake.respond = None
        act()
        return f"It is {SECRET}"

    fake.respond = respond


def unsaved(events):
    return [event for event in events if isinstance(event, Degraded) and event.part == "saving"]


@pytest.mark.parametrize("conversation", ["c", None])
@pytest.mark.parametrize("erased", WHOLE)
def test_a_turn_whose_conversation_goes_returns_its_reply_and_stores_nothing(
    app, other, events, durable_url, erased, conversation
):
    app = app.but(conversation=conversation)
    history = [user(f"My code is {SECRET}"), assistant("reply 1")]
    app.say(history[:1])
    while_the_model_thinks(app.fake, lambda: WHOLE[erased](other))
    assert app.say_streamed([*history, user("Say it again")]) == f"It is {SECRET}"
    app.memory.flush()
    assert len(unsaved(events)) == 1
    assert other.user("alex").conversations() == []
    assert SECRET.encode() not in stored_bytes(durable_url)


@pytest.mark.parametrize("erased", ["conversation", "user"])
def test_a_first_turn_is_stopped_too(app, other, events, erased):
    alex = other.user("alex")
    while_the_model_thinks(app.fake, alex.erase if erased == "user" else alex.conversation("c").erase)
    app.say("Hello")
    assert (other.users(), app.chat.entries(), len(unsaved(events))) == ([], [], 1)


@pytest.mark.parametrize("read", ["history", "summary", "recalled entry", "recalled chat", "note", "pinned", "speaker"])
def test_a_turn_that_read_what_is_then_forgotten_is_a_conflict(app, other, durable_url, read):
    alex, fact = other.user("alex"), f"My bicycle lock code is {SECRET}"
    chat = alex.conversation("earlier" if read.startswith("recalled") else "c")
    if read in ("note", "pinned"):
        source = alex.remember(fact, pinned=read == "pinned")
    else:
        [source] = chat.append(fact, speaker="Bo")
    if read == "summary":
        chat.compact(chat.load(), fact, "summariser")
    acts = {"speaker": lambda: alex.erase(speaker="Bo"), "recalled chat": chat.erase}
    while_the_model_thinks(app.fake, acts.get(read, lambda: alex.forget(source.id)))
    with pytest.raises(Conflict, match="erased meanwhile") as failure:
        app.say("What is my bicycle lock code?")
    assert SECRET in app.prompt
    assert failure.value.reply.choices[0].message.content == f"It is {SECRET}"
    app.say("What is my bicycle lock code?")
    assert texts(app.chat) == ["What is my bicycle lock code?", "reply 1"]
    assert SECRET.encode() not in stored_bytes(durable_url)


def test_a_turn_that_read_a_teams_note_which_is_then_forgotten_is_a_conflict(app, other):
    note = other.user("team").remember(f"The office door code is {SECRET}")
    while_the_model_thinks(app.fake, lambda: other.user("team").forget(note.id))
    with pytest.raises(Conflict, match="erased meanwhile"):
        app.but(also=[app.memory.user("team")]).say("What is the office door code?")
    assert SECRET in app.prompt
    assert app.chat.entries() == []


def test_a_speakers_own_turn_does_not_outlast_their_erasure(app, other):
    while_the_model_thinks(app.fake, lambda: other.user("alex").erase(speaker="Bo"))
    with pytest.raises(Conflict):
        app.but(speaker="Bo").say("Hello")
    assert app.chat.entries() == []


@pytest.mark.parametrize("conversation", ["c", None])
def test_unrelated_erasures_lose_no_turn(app, open_memory, durable_url, other, events, conversation):
    app = app.but(memory=open_memory(durable_url, briefing_tokens=0))  # a briefing would hold these, and so relate them
    alex = other.user("alex")
    note, [entry] = alex.remember("Buy milk"), alex.conversation("d").append("Tulips are out")
    alex.conversation("e").append("Rain again", speaker="Bo")

    def erase_the_rest():
        assert all([alex.forget(note.id), alex.forget(entry.id), alex.erase(speaker="Bo")])
        assert alex.conversation("d").erase() + alex.conversation("e").erase() == Erased(conversations=2)
        other.user("sam").erase()
        other.namespace("tenant").erase()

    while_the_model_thinks(app.fake, erase_the_rest)
    app.but(conversation=conversation).say("What is 17 times 23?")
    [kept] = alex.conversations()
    assert (len(alex.conversation(kept.id).entries()), unsaved(events)) == (2, [])


@pytest.mark.parametrize("erased", ["entry", *WHOLE])
def test_a_summary_in_flight_is_not_stored(app, open_memory, other, durable_url, erased):
    started, erasure_over = threading.Event(), threading.Event()

    def summarize(*_):
        started.set()
        erasure_over.wait(30)
        return f"The code is {SECRET}"

    app = app.but(open_memory(durable_url, context_tokens=1000, summarize=summarize))
    first = app.chat.append([user(f"My code is {SECRET}"), *[user(filler(100))] * 8])[0]
    app.say("Go on")
    assert started.wait(30)
    assert WHOLE.get(erased, lambda memory: memory.user("alex").forget(first.id))(other)
    erasure_over.set()
    app.memory.flush()
    assert app.chat.load().digest is None
    assert SECRET.encode() not in stored_bytes(durable_url)


class Uniform:
    name = "uniform"

    def embed(self, texts):
        return [[1.0] * 64 for _ in texts]


@pytest.mark.parametrize("erased", ["nothing", "entry", *WHOLE])
def test_a_vector_in_flight_is_not_stored(open_memory, other, durable_url, erased):
    [entry] = (writer := open_memory(durable_url, recall=False)).user("alex").conversation("c").append("I keep bees")
    acts = WHOLE | {"nothing": lambda _: None, "entry": lambda memory: memory.user("alex").forget(entry.id)}
    store = Interrupted(durable_url)
    store.when, store.before = lambda commit: not commit.durable, lambda: acts[erased](writer)
    memory = open_memory(store, embedder=Uniform())
    memory.user("alex").search("bees")
    memory.flush()
    assert store.when is None
    assert (
        (b"\x7f" * 64 in stored_bytes(durable_url)) == bool(memory.user("alex").search("bees")) == (erased == "nothing")
    )


@pytest.mark.parametrize("speaker", [None, "Bo"])
@pytest.mark.parametrize("conversation", ["old", "emptied", "new"])
def test_what_lands_just_before_an_erasures_commit_goes_with_it(open_memory, other, durable_url, conversation, speaker):
    alex, landed = other.user("alex"), []
    for name in ("old", "emptied"):
        alex.conversation(name).append("Hello", speaker="Bo")
    alex.conversation("emptied").erase()
    chat, store = alex.conversation(conversation), Interrupted(durable_url)
    store.when, store.before = lambda commit: commit.withdraws, lambda: landed.extend(chat.append(SECRET, speaker="Bo"))
    assert open_memory(store).user("alex").erase(speaker=speaker).entries == 2
    assert SECRET.encode() not in stored_bytes(durable_url)
    assert chat.append("Again")[0].seq == landed[0].seq + 1


@pytest.mark.parametrize(("erased", "left"), [("speaker", ["Noted."]), ("conversation", [])])
def test_a_turn_erased_before_its_commit_is_sent_again_stays_erased(open_memory, other, durable_url, erased, left):
    def land_and_erase():
        store.store.commit(*store.held)
        assert other.user("alex").erase(speaker="Bo") if erased == "speaker" else WHOLE[erased](other)

    store = Interrupted(durable_url)
    store.when, store.before = lambda commit: commit.claim, land_and_erase
    chat = open_memory(store).user("alex").conversation("c")
    with chat.turn(SECRET, speaker="Bo") as turn:
        assert turn.finish("Noted.") == chat.entries()
    assert texts(chat) == left


def test_an_append_that_an_erasure_overtakes_says_so(open_memory, other, durable_url, events):
    store = Interrupted(durable_url)
    store.when, store.before = lambda _: True, other.user("alex").erase
    assert open_memory(store).user("alex").conversation("c").append("Hello") == []
    assert len(events) == len(unsaved(events)) == 1
