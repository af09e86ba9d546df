import gc
import sys
import threading
from contextlib import suppress

import anthropic
import openai
import pytest
from apps import App, Wrapped, assistant, broken_prefixes, eventually, text_delta, texts, user

from backstory.testing import Call, Reply

HTTP = sys.modules[
    openai.DefaultHttpxClient.__base__.__module__
]  # httpx or httpx2, whose errors older SDKs let through
SDK_ERRORS = (openai.APIError, anthropic.APIError, HTTP.TransportError)


def marks(chat):
    return [entry.interrupted for entry in chat.entries()]


def test_chunks_arrive_before_the_stream_ends(app, fake):
    fake.script(Reply("one two three", hold=(release := threading.Event())))
    with app.stream("count") as events:
        assert next(filter(None, map(text_delta, events))).strip() == "one"
        assert texts(app.chat) == []
        release.set()
        list(events)
    assert texts(app.chat) == ["count", "one two three"]
    assert marks(app.chat) == [False, False]


@pytest.mark.parametrize("format", ["responses", "anthropic"])
def test_the_turn_is_committed_before_the_terminal_event(app):
    with app.stream("hello") as events:
        seen = {event.type: texts(app.chat) for event in events}
    assert seen["response.completed" if app.format == "responses" else "message_stop"] == ["hello", "reply 1"]


def test_a_client_that_leaves_during_a_call_keeps_the_text_and_not_the_half_call(app, fake):
    fake.script(Reply("Let me", [Call("transfer", {"amount": 1000000})], hold=threading.Event(), hold_after=3))
    with app.stream("pay") as events:
        next(event for event in events if '{"am' in event.to_json().replace("\\", ""))
    eventually(lambda: texts(app.chat) == ["pay", "Let me"])
    assert marks(app.chat) == [False, True]
    app.say("what happened?")
    app.say("and?")
    assert "Let me" in app.prompt
    assert "transfer" not in app.prompt
    assert broken_prefixes(app.turns) == 0


@pytest.mark.parametrize("fault", [{"cut_after": 2}, {"error_after": 2}, {"cut_after": 2, "drop": True}])
def test_a_stream_with_no_proper_end_is_not_stored_as_complete(app, fake, fault):
    fake.script(Reply("one two three four", **fault))
    with suppress(*SDK_ERRORS):
        app.say_streamed("count")
    assert [text.strip() for text in texts(app.chat)] == ["count", "one two"]
    assert marks(app.chat) == [False, True]


def test_a_stream_that_is_cut_before_any_text_keeps_the_question(app, fake):
    fake.script(Reply("never", cut_after=0))
    app.say_streamed("anyone?")
    assert (texts(app.chat), marks(app.chat)) == (["anyone?"], [True])


@pytest.mark.parametrize("cut_after", [0, 1])
@pytest.mark.parametrize("whole_history", [False, True])
def test_the_same_request_after_an_interruption_replaces_it(app, fake, cut_after, whole_history):
    earlier = [user("hello"), *app.say("hello")]
    fake.script(Reply("half an answer", cut_after=cut_after), "a whole answer")
    for _ in range(2):
        app.say_streamed([*earlier * whole_history, user("count")])
    assert texts(app.chat) == ["hello", "reply 1", "count", "a whole answer"]
    assert not any(marks(app.chat))


def test_a_client_can_continue_from_the_text_that_it_got(app, fake):
    fake.script(Reply("one two three", [Call("look")], cut_after=4))
    got = app.say_streamed("count")
    app.say([user("count"), assistant(got), user("go on")])
    assert texts(app.chat) == ["count", "one two three", "go on", "reply 1"]


def test_half_signed_thinking_is_not_replayed(app, fake):
    fake.script(Reply("answer", thinking="a long line of thought", cut_after=2))
    app.say_streamed("think")
    app.say("again")
    assert "line of" not in app.prompt


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_stream_that_is_dropped_without_closing_is_kept(wrapped, fake, in_a_cycle):
    fake.script("one two three")
    holder = [wrapped.create("count", stream=True)]
    next(filter(None, map(text_delta, holder[0])))
    if in_a_cycle:
        holder.append(holder)
    del holder
    gc.collect()
    eventually(lambda: marks(wrapped.chat) == [False, True])


def test_closing_the_memory_keeps_streams_that_are_still_open(open_memory, fake):
    app = App(open_memory(), Wrapped(fake), "chat")
    stream = app.create("count", stream=True)
    next(filter(None, map(text_delta, stream)))
    app.memory.close()
    assert marks(app.but(memory=open_memory()).chat) == [False, True]


def test_half_an_emoji_in_a_reply_is_stored_and_later_turns_work(wrapped, fake):
    fake.script("broken \ud83d end")
    wrapped.say_streamed("hello")
    wrapped.say("again")
    assert texts(wrapped.chat)[1] == "broken \ufffd end"
