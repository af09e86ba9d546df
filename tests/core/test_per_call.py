"""What is for one call only: context parts, and Backstory's headers on a wrapped client."""

import pytest
from apps import App, Wrapped, text_of, texts, user
from traces import stored_bytes

from backstory import AccessDenied, InvalidInput, context
from backstory.testing import Call, Reply


def asking(app, question, document):
    return user([context(document), {"type": "input_text" if app.format == "responses" else "text", "text": question}])


@pytest.mark.parametrize("style", ["newest", "whole", "user only"])
def test_context_is_sent_with_its_turn_and_never_stored(app, tmp_path, style):
    app, history = app.but(conversation=None) if style == "user only" else app, []
    for n in range(3):
        app.fake.script(Reply(f"Answer {n}", thinking="Hm."))
        history.append(asking(app, f"Question {n}", f"I am allergic to document{n}"))
        history += app.say_resendable(history[-1:] if style == "newest" else history)
        assert [f"document{k}" in app.prompt for k in range(3)] == [k == n for k in range(3)]
        assert all(f"Question {k}" in app.prompt for k in range(n + 1))
        assert '"backstory"' not in app.prompt
    assert app.fake.refusals == []
    assert app.memory.user("alex").profile() == []
    assert b"document" not in stored_bytes(str(tmp_path / "memory.db"))


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("style", ["newest", "whole", "whole and clean"])
def test_context_stays_for_its_tool_loop(wrapped, fake, tmp_path, style, alone):
    fake.script(Reply(calls=[Call("a")], thinking="Hm."), Reply(calls=[Call("b")], thinking="Hm."), "Done")
    asked = [user([context("The manual")]), user("Fix it")] if alone else [asking(wrapped, "Fix it", "The manual")]
    reply = wrapped.say(asked)
    history = [user("Fix it")] if style == "whole and clean" else asked
    for _ in range(2):
        history = [*history, *reply, *wrapped.results(reply)]
        reply = wrapped.say(wrapped.results(reply) if style == "newest" else history)
        assert wrapped.prompt.count("The manual") == 1
        assert wrapped.turns[-1].extends(wrapped.turns[-2])
    wrapped.say("Thanks, and now?")
    assert "The manual" not in wrapped.prompt
    assert (texts(wrapped.chat)[0], fake.refusals) == ("Fix it", [])
    assert b"manual" not in stored_bytes(str(tmp_path / "memory.db"))


def test_context_counts_towards_the_window_and_is_not_searched_with(wrapped):
    wrapped.memory.user("alex").conversation("old").append("The ferry to Zanzibar sails at dawn")
    with wrapped.chat.turn([asking(wrapped, "Two plus two?", "When is the Zanzibar ferry?")], wrapped.format) as turn:
        assert turn.recall.hits == []
    with pytest.raises(InvalidInput, match="context_tokens"):
        wrapped.but(context_tokens=1000).say([asking(wrapped, "Hi", "word " * 5000)])


def test_append_stores_no_context(memory):
    chat = memory.user("alex").conversation("c")
    chat.append([user([context("alone")]), user([context("beside"), {"type": "text", "text": "Hi"}])])
    assert [entry.message for entry in chat.entries()] == [user([{"type": "text", "text": "Hi"}])]
    with pytest.raises(InvalidInput, match="takes a string"):
        context(["not", "text"])


def test_memory_off_passes_the_call_through(app):
    app.say("My locker code is 4471")
    app.say([asking(app, "A title for my locker code?", "The chat")], extra_headers={"Backstory-Memory": "Off"})
    [sent] = app.turns[-1].messages
    assert text_of(sent) == "The chatA title for my locker code?"
    assert '"backstory"' not in app.prompt
    assert not any(name.lower().startswith("backstory") for name in app.turns[-1].headers)
    assert len(app.chat.entries()) == 2


def test_headers_change_one_call_of_a_wrapped_client(wrapped):
    wrapped.say("one")
    wrapped.say("unsaved", extra_headers={"backstory-save": "false"})
    wrapped.say("two", extra_headers={"Backstory-Speaker": "José", "Backstory-After": "0"})
    wrapped.say("elsewhere", extra_headers={"Backstory-User-Encoded": "Zo%C3%AB", "Backstory-Conversation": "d"})
    wrapped.say("a tenant's", extra_headers={"Backstory-Namespace": "acme"})
    wrapped.say("three")
    assert [(text_of(e.message), e.speaker) for e in wrapped.chat.entries()[::2]] == [("two", "José"), ("three", None)]
    assert texts(wrapped.memory.user("Zoë").conversation("d"))[0] == "elsewhere"
    assert texts(wrapped.memory.namespace("acme").user("alex").conversation("c"))[0] == "a tenant's"
    assert not any(name.lower().startswith("backstory") for request in wrapped.turns for name in request.headers)
    with pytest.raises(AccessDenied):
        wrapped.say("let me in", extra_headers={"Backstory-User": "sam"})
    with pytest.raises(InvalidInput, match="no header Backstory-Usr"):
        wrapped.say("hi", extra_headers={"Backstory-Usr": "sam"})


def test_one_client_with_no_scope_serves_every_user_by_headers(memory, fake, format):
    app = App(memory, Wrapped(fake), format, user=None, conversation=None)
    app.say("mine", extra_headers={"Backstory-User": "sam", "Backstory-Conversation": "s"})
    app.say("nobody's")
    assert (memory.users(), texts(memory.user("sam").conversation("s"))) == (["sam"], ["mine", "reply 1"])


def test_a_clients_default_headers_count_too(memory, fake):
    for client in (fake.openai(), fake.anthropic()):
        off = memory.wrap(client, user="alex", conversation="c").with_options(
            default_headers={"Backstory-Memory": "off"}
        )
        create = off.chat.completions.create if hasattr(off, "chat") else off.messages.create
        create(model="fake", max_tokens=10, messages=[user("hi")])
    assert memory.users() == []
    assert not any(name.lower().startswith("backstory") for request in fake.requests for name in request.headers)
