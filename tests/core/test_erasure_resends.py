"""Clients go on sending what was erased. It is not stored again, and what they say anew is."""

import pytest
from apps import texts, user
from traces import stored_bytes

from backstory.testing import Call, Reply

SECRET = "zanzibar7731"
FACT = f"My code is {SECRET}"
STYLES = {"newest": slice(-1, None), "whole": slice(None), "window": slice(-5, None)}


@pytest.fixture
def kept(memory, tmp_path):
    def kept(text):
        memory.flush()
        return text.encode() in stored_bytes(str(tmp_path / "memory.db"))

    return kept


def talk(app, history, *questions, style="whole"):
    for question in questions:
        history.append(user(question))
        history += app.say_resendable(history[STYLES[style]])
    return history


def erase(app, how):
    alex = app.memory.user("alex")
    chats = [alex.conversation(info.id) for info in alex.conversations()]
    found = [(chat, entry) for chat in chats for entry in chat.entries() if SECRET in str(entry.message)]
    assert found
    for chat, entry in found:
        {"forget": lambda entry=entry: alex.forget(entry.id), "chat": chat.erase, "user": alex.erase}[how]()


@pytest.mark.parametrize("how", ["forget", "chat", "user"])
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("conversation", ["c", None])
def test_going_on_stores_only_what_is_new(wrapped, kept, conversation, style, how):
    app = wrapped.but(conversation=conversation)
    history = talk(app, [], "Good morning", FACT, style=style)
    erase(app, how)
    talk(app, history, "Tulips are out", "Rain again", style=style)
    assert (kept(SECRET), kept("Tulips are out"), kept("Rain again")) == (False, True, True)
    assert app.fake.refusals == []
    if conversation:
        before = ["Good morning", "reply 1", "reply 2"] if how == "forget" else []
        assert texts(app.chat) == [*before, "Tulips are out", "reply 3", "Rain again", "reply 4"]
        assert all(SECRET not in str(request.body) for request in app.turns[2:])


@pytest.mark.parametrize("how", ["forget", "chat", "user"])
@pytest.mark.parametrize("past", ["plain", "edited", "erased before"])
@pytest.mark.parametrize("conversation", ["c", None])
def test_regenerating_an_erased_question_answers_it_without_storing_it(wrapped, kept, conversation, past, how):
    app = wrapped.but(conversation=conversation)
    history = talk(app, [], "Good morning")
    if past == "edited":
        talk(app, list(history), "A first draft")
    if past == "erased before":
        app.memory.user("alex").erase()
    talk(app, history, FACT)
    erase(app, how)
    for _ in range(2):
        app.say(history[:-1])
        assert SECRET in app.prompt
        assert not kept(SECRET)


@pytest.mark.parametrize("resend", [{"after": 2}, {"x-stainless-retry-count": "1"}], ids=["after", "retry"])
def test_the_same_holds_for_a_client_that_sends_the_newest_message_only(wrapped, kept, resend):
    talk(wrapped, [], "Good morning", FACT, style="newest")
    erase(wrapped, "forget")
    if "after" in resend:
        wrapped.but(**resend).say(FACT)
    else:
        wrapped.say(FACT, extra_headers=resend)
    assert not kept(SECRET)


@pytest.mark.parametrize("format", ["responses"])
@pytest.mark.parametrize("conversation", ["c", None])
def test_the_same_holds_where_the_provider_keeps_the_history(wrapped, kept, conversation):
    app = wrapped.but(conversation=conversation)
    previous = app.create("Good morning").id
    app.say(FACT, previous_response_id=previous)
    erase(app, "forget")
    app.but(after=conversation and 2).say(FACT, previous_response_id=previous)
    assert not kept(SECRET)


@pytest.mark.parametrize("how", ["forget", "chat", "user"])
@pytest.mark.parametrize("style", ["newest", "whole"])
@pytest.mark.parametrize("conversation", ["c", None])
def test_saying_it_anew_is_stored(wrapped, kept, conversation, style, how):
    app = wrapped.but(conversation=conversation)
    history = talk(app, [], FACT, "Good morning", style=style)
    erase(app, how)
    talk(app, history, FACT, style=style)
    assert kept(SECRET)


@pytest.mark.parametrize("how", ["forget", "chat", "user"])
@pytest.mark.parametrize("conversation", ["c", None])
def test_a_tool_loop_goes_on_after_its_question_is_erased(wrapped, kept, conversation, how):
    app = wrapped.but(conversation=conversation)
    app.fake.script(Reply(calls=[Call("look")]))
    history = talk(app, [], FACT)
    erase(app, how)
    history += app.results(history[1:], "a sunny day")
    talk(app, history + app.say_resendable(history), "Thanks for that")
    assert (kept(SECRET), kept("Thanks for that"), app.fake.refusals) == (False, True, [])


@pytest.mark.parametrize("forgotten", range(4))
def test_prompts_stay_valid_whichever_step_of_a_tool_loop_is_forgotten(wrapped, forgotten):
    wrapped.fake.script(Reply(calls=[Call("look", {"for": "marker1"})]), "marker3")
    history = talk(wrapped, [], "marker0")
    history += wrapped.results(history[1:], "marker2")
    history += wrapped.say(history)
    wrapped.memory.user("alex").forget(wrapped.chat.entries()[forgotten].id)
    talk(wrapped, history, "Go on")
    assert f"marker{forgotten}" not in wrapped.prompt
    assert len(wrapped.chat.entries()) == 5
