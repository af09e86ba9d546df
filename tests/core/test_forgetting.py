"""Forgetting a subject: every place is found, replies stop echoing it, and what is left confirms no guess."""

import json
import re
import threading

import pytest
from apps import App, Wrapped, assistant, eventually, filler, is_summary, texts, user

from backstory import Erased
from backstory.engine import binding_of
from backstory.formats.reading import Content, Reading, fingerprint
from backstory.integrations.tools import MemoryTools
from backstory.stores.protocol import Span
from backstory.testing import Call, Habits, Reply

PIN = "My PIN is 4471"


def stored(memory):
    store = binding_of(memory).engine.store
    rows = (row for name, _ in store.shelves("") for row in store.read(name, spans=[Span("", "~")]).spans[0])
    return b"\n".join(key.encode() + b" " + body for key, _, body in rows)


def forget_all(person, text):
    return person.forget(*(hit.id for hit in person.mentions(text)))


def test_replies_to_a_forgotten_message_are_neither_recalled_nor_briefed(wrapped, open_memory, fake, tmp_path):
    alex = wrapped.memory.user("alex")
    fake.script(
        "I am so sorry about your diabetes. Here is a long list of things that may help you with it day to day."
    )
    wrapped.say("The doctor gave me the diagnosis today.")
    earlier = wrapped.but(conversation="earlier")
    earlier.say("What did you say about my diabetes?")
    assert "so sorry" in earlier.prompt
    alex.forget(wrapped.chat.entries()[0].id)
    alex.export(tmp_path / "export.jsonl")
    (copy := open_memory("memory://").user("alex")).import_(tmp_path / "export.jsonl")
    for app in (earlier, wrapped.but(conversation="later")):
        app.say("What did you say about my diabetes?")
        assert "so sorry" not in app.prompt
    assert not any("so sorry" in hit.text for person in (alex, copy) for hit in person.search("sorry diabetes"))
    assert "so sorry" in texts(wrapped.chat)[0]


def test_such_a_reply_is_left_out_of_summaries(open_memory, fake):
    app = App(open_memory(context_tokens=1500), Wrapped(fake), "chat")
    app.memory.user("alex").forget(app.chat.append([user("I have it."), assistant("Sorry about your diabetes.")])[0].id)
    for _ in range(12):
        app.say(filler(100))
        app.memory.flush()
    assert {"diabetes" in json.dumps(request.body) for request in fake.requests if is_summary(request)} == {False}


def test_mentions_finds_every_place_and_forget_takes_them_in_one_commit(open_memory, store_url, fake, format, tmp_path):
    app = App(open_memory(store_url), Wrapped(fake), format)
    alex, other = app.memory.user("alex"), app.but(conversation="other").chat
    app.say("My code is Zoë 4471")
    app.but(after=0).say("Hello")
    fake.script(Reply("Fine.", thinking="It was ZOË\n4471."), Reply(calls=[Call("save", '{"a": "Zo\\u00eb 4471"}')]))
    app.say("Think")
    app.say(app.results(app.say("Save it"), "saved zoë 4471"))
    other.append([user("Something else"), assistant("Yes")])
    other.compact(other.load(), "They gave Zoë 4471.", "mine")
    other.update(title="Zoë 4471", metadata={"kept": 1, "codes": [{"door": "zoe 4471"}]})
    for text in ("It is Zoë 4471", "It has changed"):
        alex.remember(text, key="code")
    app.memory.user("sam").remember("Zoë 4471 is Sam's")

    hits, shelf = alex.mentions("zoe  4471"), binding_of(alex).scope.shelf
    places = {"a message", "a message that was set aside", "a superseded note"}
    assert {hit.why for hit in hits} == places | {f"a conversation's {k}" for k in ("title", "metadata", "summary")}
    epoch = shelf.read().epoch
    erased = alex.forget(*(hit.id for hit in hits))
    assert (erased.notes, erased.details, erased.digests, shelf.read().epoch) == (1, 2, 1, epoch + 1)
    alex.export(tmp_path / "export.jsonl")
    app.say("Go on")
    assert " 4471" not in (tmp_path / "export.jsonl").read_text() + app.prompt
    assert (alex.mentions("zoe 4471"), alex.conversations()[1].metadata) == ([], {"kept": 1})
    assert (texts(other), len(app.memory.user("sam").mentions("4471"))) == (["Something else", "Yes"], 1)
    assert alex.forget(*(hit.id for hit in hits)) == Erased()


def test_a_formats_own_words_and_an_images_bytes_are_no_mention(wrapped):
    wrapped.say([wrapped.image("See", "user" * 100)])
    assert [wrapped.memory.user("alex").mentions(text) for text in ("user", "assistant", "\u0301")] == [[]] * 3


@pytest.mark.parametrize("finder", ["mentions", "search"])
@pytest.mark.parametrize("resends", [False, True])
def test_forget_that_i_have_diabetes_works_through_the_tools(wrapped, fake, finder, resends):
    tools, fake.habits = MemoryTools(wrapped.memory.user("alex")), Habits(alternating=True)
    fake.script("Sorry about your diabetes.")
    wrapped.but(conversation="health").say("I have diabetes.")
    fake.script(Reply(calls=[Call(finder, {"text" if finder == "mentions" else "query": "diabetes"})]))
    history = new = [user("Forget that I have diabetes.")]
    while new:
        if len(history) > 1:
            ids = re.findall(r'"id\\":\\"([^\\]+)', json.dumps(new))
            fake.script(Reply(calls=[Call("forget", {"ids": ids})]) if ids else "Done.")
        reply = wrapped.say_resendable(history if resends else new)
        new = tools.results(reply, wrapped.format)
        history = history + reply + new
    wrapped.say([*history * resends, user("Thanks")])
    assert (b"diabetes" in stored(wrapped.memory), "diabetes" in wrapped.prompt, fake.refusals) == (False, False, [])


def hashes_of(question, answer, before=""):
    asked, answered = (
        Reading(role, Content(text)).mark() for role, text in [("user", question), ("assistant", answer)]
    )
    linked = [(asked, answered), ("asked", before, asked), (before, asked), (before, asked, answered)]
    return [asked[:6], answered[:6], *(fingerprint(*parts, length=32) for parts in linked)]


@pytest.mark.parametrize("conversation", ["c", None])
@pytest.mark.parametrize("erases", ["the exchange", "the conversation", "the user"])
@pytest.mark.parametrize("later", [0, 2])
def test_what_an_erasure_leaves_confirms_no_guess_even_after_resends(wrapped, fake, conversation, erases, later):
    app, history, alex = wrapped.but(conversation=conversation), [], wrapped.memory.user("alex")

    def say(text):
        history.append(user(text))
        history.extend(app.say_resendable(history))

    fake.script("Good morning", "Noted: 4471")
    for text in ["Hello", PIN, *(f"Question {n}" for n in range(later))]:
        say(text)
    hashes = hashes_of(PIN, "Noted: 4471", Reading("assistant", Content("Good morning")).mark())
    assert any(each.encode() in stored(app.memory) for each in hashes)
    chat = alex.conversation(alex.conversations()[0].id)
    {"the exchange": lambda: forget_all(alex, "4471"), "the conversation": chat.erase, "the user": alex.erase}[erases]()
    for text in ("Next", "And next", None):
        assert [each for each in (*hashes, "is 4471", ": 4471") if each.encode() in stored(app.memory)] == []
        if text:
            say(text)
    assert len(alex.mentions("next")) == 2


@pytest.mark.parametrize("scope", [{}, {"conversation": None}, {"user": None}])
def test_erasing_a_namespace_stops_a_first_turn_in_flight(wrapped, fake, scope):
    app, release = wrapped.but(**scope), threading.Event()
    fake.script(Reply("Noted.", wait=release))
    (turn := threading.Thread(target=app.say, args=[PIN])).start()
    eventually(lambda: fake.requests)
    app.memory.erase()
    release.set()
    turn.join()
    assert (app.memory.users(), PIN.encode() in stored(app.memory)) == ([], False)
