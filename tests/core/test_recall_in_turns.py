"""Where recall goes in a prompt, how it is replayed, and how it fails."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from apps import App, Wrapped, broken_prefixes, eventually, filler, text_of, texts, user

from backstory import InvalidInput
from backstory.stores import open_store
from backstory.testing import Call, Reply

FACTS = {"locker": "4471", "bicycle": "9035", "passport": "X1288", "garage": "7710", "router": "5562"}


@pytest.fixture
def alex(memory):
    alex = memory.user("alex")
    for thing, code in FACTS.items():
        alex.conversation(thing).append([user(f"My {thing} code is {code}.")])
    return alex


def test_recall_goes_on_the_newest_question_and_is_replayed_there(app, alex, fake, open_memory, events):
    fake.script(Reply(calls=[Call("look")], thinking="hm"))
    app.say(app.results(app.say("What is my locker code?", system="Be brief.")), system="Be brief.")
    app.but(memory=open_memory()).say("thanks", system="Be brief.")
    holders = [text_of(message) for message in app.turns[-1].messages if "4471" in str(message)]
    assert len(holders) == 1
    assert holders[0].endswith("What is my locker code?")
    assert broken_prefixes(app.turns) == 0
    assert "4471" not in str(app.chat.entries())
    assert "4471" in str(next(event for event in events if event.kind == "recalled").hits)


@pytest.mark.parametrize("conversation", ["c", None])
def test_twenty_turns_with_varying_recall_each_extend_the_one_before(app, alex, fake, conversation):
    fake.respond = lambda request: Reply(f"Answer {len(fake.requests)}.", thinking="hm")
    app, history = app.but(conversation=conversation), []
    for n in range(20):
        history.append(user(f"What is my {list(FACTS)[n % 5]} code?" if n % 2 else "ok"))
        history += [{k: v for k, v in message.items() if k != "annotations"} for message in app.say(history)]
    assert all(app.prompt.count(f"is {code}") == 1 for code in FACTS.values())
    assert broken_prefixes(app.turns) == 0


def test_a_client_that_echoes_its_prompts_never_stores_the_block(alex):
    chat, history = alex.conversation("c"), []
    for _ in range(50):
        with chat.turn([*history, user("What is my locker code?")], save=False) as side_call:
            echoed = side_call.messages
        with chat.turn(echoed) as turn:
            turn.finish("Your locker code is 4471.")
        history = [*turn.messages, chat.entries()[-1].message]
    assert str(history).count("My locker code is 4471.") == 1
    assert set(texts(chat)) == {"What is my locker code?", "Your locker code is 4471."}
    assert len(texts(chat)) == 100


def test_with_a_user_only_the_application_owns_its_history(app, open_memory, alex, fake):
    app = app.but(memory=open_memory(briefing_tokens=0), conversation=None)
    history = [user("hello")]
    history += [{"role": "assistant", "content": text_of(app.say(history)[0])}]
    assert [text_of(message) for message in app.turns[0].messages] == ["hello"]
    app.say([*history, user("I keep bees")])
    app.say([*history, user("I keep goats")])
    assert len(app.turns[-1].messages) == 3
    threads = [texts(alex.conversation(chat.id)) for chat in alex.conversations() if chat.id not in FACTS]
    assert threads == [["I keep goats", "reply 3"], ["hello", "reply 1", "I keep bees", "reply 2"]]


def test_with_a_user_only_a_named_conversation_is_never_continued(wrapped):
    reply = wrapped.say("hello")
    wrapped.but(conversation=None).say([user("hello"), {"role": "assistant", "content": text_of(reply[0])}, user("on")])
    assert texts(wrapped.chat) == ["hello", "reply 1"]


def test_with_a_user_only_responses_are_threaded_by_their_ids(memory, fake):
    app = App(memory, Wrapped(fake), "responses", conversation=None)
    app.say("second", previous_response_id=app.create("first").id)
    [thread] = memory.user("alex").conversations()
    assert texts(memory.user("alex").conversation(thread.id)) == ["first", "reply 1", "second", "reply 2"]


def test_the_anonymous_caller_recalls_nothing_from_other_conversations(wrapped):
    wrapped.but(user=None, conversation="one").say("My locker code is 4471.")
    wrapped.but(user=None, conversation="two").say("What is my locker code?")
    assert "4471" not in wrapped.prompt


def test_pinned_notes_are_in_every_prompt_once_even_after_a_cut_in_a_tool_loop(wrapped, open_memory, fake):
    app = wrapped.but(memory=open_memory(context_tokens=1000, summarize=False))
    app.memory.user("alex").remember("Always answer in Norwegian", pinned=True)
    app.say("thanks")
    fake.respond = lambda _: Reply(calls=[Call("step")])
    reply = app.say("work")
    for _ in range(30):
        reply = app.say(app.results(reply, filler(50)))
    assert "thanks" not in app.prompt
    assert {str(request.messages).count("Norwegian") for request in app.turns} == {1}
    assert broken_prefixes(app.turns) < 8


@pytest.mark.parametrize("ending", ["superseded", "expired"])
def test_a_note_that_has_ended_is_no_longer_replayed(wrapped, monkeypatch, ending):
    alex = wrapped.memory.user("alex")
    alex.remember("My city is Oslo", key="city", expires=datetime.now(UTC) + timedelta(hours=1))
    wrapped.say("What is my city?")
    assert "Oslo" in wrapped.prompt
    if ending == "superseded":
        alex.remember("My city is Lima", key="city")
    else:
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + 7200)
    wrapped.say("Tell me again, what is my city?")
    assert "Oslo" not in wrapped.prompt


@pytest.mark.parametrize("conversation", ["c", None])
def test_also_recalls_from_a_team_for_as_long_as_it_is_given(wrapped, open_memory, conversation):
    team = wrapped.memory.user("team")
    note = team.remember("The office wifi is called Osprey")
    alone, member = wrapped.but(conversation=conversation), wrapped.but(conversation=conversation, also=[team])
    history = [user("What is the office wifi called?")]
    history += [{"role": "assistant", "content": text_of(member.say(history)[0])}, user("thanks")]
    member.but(save=False).say(history)
    assert "Osprey" in member.prompt
    alone.but(save=False).say(history)
    assert "Osprey" not in alone.prompt
    member.but(save=False).say(history)
    open_memory().user("team").forget(note.id)
    member.say(history)
    assert "Osprey" not in member.prompt
    assert team.conversations() == []
    with pytest.raises(InvalidInput, match="named Users"):
        wrapped.but(also=["team"]).say("hello")


def test_recall_off_indexes_nothing(wrapped, open_memory, alex):
    app = wrapped.but(memory=open_memory(recall=False, embedder="default"))
    app.say("What is my locker code?")
    assert "4471" not in app.prompt
    assert app.memory.user("alex").recall("What is my locker code?").status == "skipped"


def test_another_processs_writes_are_found_at_once(alex, open_memory):
    other = open_memory().user("alex")
    assert other.search("locker")[0].text == "My locker code is 4471."
    alex.remember("The shed key is under the gnome")
    assert "gnome" in other.recall("Where is the shed key?").text


class Embedder:
    name = "test"

    def __init__(self):
        self.texts, self.released = [], threading.Event()

    def embed(self, texts):
        self.released.wait()
        self.texts += texts
        return [[1.0, len(text), text.count("e")] for text in texts]


def test_vectors_are_made_once_and_the_next_process_finishes_what_is_left(alex, open_memory):
    made = []
    for _ in range(2):
        embedder = Embedder()
        embedder.released.set()
        memory = open_memory(embedder=embedder)
        memory.user("alex").search("anything")
        memory.flush()
        made.append({text for text in embedder.texts if " code is " in text})
    assert [len(texts) for texts in made] == [5, 0]


def test_keywords_serve_while_the_embedder_hangs(alex, open_memory, events):
    embedder = Embedder()
    recall = open_memory(embedder=embedder, recall_timeout=2).user("alex").recall("What is my locker code?")
    embedder.released.set()
    assert "4471" in recall.text
    assert "encoder" in [event.part for event in events if event.kind == "degraded"]


class FailingChanges:
    """A store whose change feed, which only recall reads, can be made to fail."""

    def __init__(self, path):
        self.store, self.failing, self.tries = open_store(path), False, 0
        self.commit, self.owner, self.shelves = self.store.commit, self.store.owner, self.store.shelves
        self.scrub, self.close = self.store.scrub, self.store.close

    def read(self, shelf, **query):
        if self.failing and query.get("since") is not None:
            self.tries += 1
            raise OSError("no changes today")
        return self.store.read(shelf, **query)


def test_recall_fails_open_behind_a_breaker(wrapped, alex, open_memory, tmp_path, events, monkeypatch, caplog):
    store = FailingChanges(tmp_path / "memory.db")
    app = wrapped.but(memory=open_memory(store), save=False)
    app.memory.user("alex").search("warm")
    app.memory.flush()
    alex.remember("a change from elsewhere")
    store.failing = True
    for _ in range(5):
        app.say("What is my locker code?")
    assert (store.tries, len(app.turns)) == (3, 5)
    assert app.memory.user("alex").recall("What is my locker code?").status == "failed"
    assert [event.part for event in events if event.kind == "degraded"] == ["recall"] * 6
    assert "without recall" in caplog.text

    store.failing = False
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 31)
    eventually(lambda: app.memory.user("alex").recall("What is my locker code?").status == "found")


@pytest.mark.parametrize("conversation", ["c", None])
def test_another_passage_of_a_long_message_can_be_recalled_later(wrapped, conversation):
    notes = f"The locker code is 4471. {(filler(12) + '. ') * 200}The bicycle serial number is 9035."
    wrapped.memory.user("alex").conversation("notes").append(notes)
    app, history = wrapped.but(conversation=conversation), []
    for question in ("What is the locker code?", "What is the bicycle serial number?", "What is the locker code?"):
        history += [user(question)]
        history += [{"role": "assistant", "content": text_of(app.say(history)[0])}]
    assert app.prompt.count("4471") == app.prompt.count("9035") == 1
