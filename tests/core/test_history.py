"""What is new in a request, and what the log keeps."""

import time

import anthropic
import openai
import pytest
from apps import App, Wrapped, assistant, broken_prefixes, call_ids, text_of, texts, user

from backstory import AccessDenied, InvalidInput
from backstory.testing import Call, Reply


@pytest.mark.parametrize("window", [1, 4, 100])
def test_every_resend_style_leaves_the_same_log(app, window):
    history = []
    for n in range(1, 6):
        history.append(user(f"question {n}"))
        history += app.say(history[-window:], system="Be brief.")
    assert texts(app.chat) == [text for n in range(1, 6) for text in (f"question {n}", f"reply {n}")]
    assert [entry.seq for entry in app.chat.entries()] == list(range(1, 11))
    assert app.prompt.count("Be brief.") == app.prompt.count("question 1") == 1
    assert broken_prefixes(app.turns) == 0


def test_saying_yes_twice_is_stored_twice(app, fake):
    fake.script("ok", "ok")
    app.say("yes")
    app.say("yes")
    assert texts(app.chat) == ["yes", "ok", "yes", "ok"]


def test_few_shot_examples_set_nothing_aside_even_when_the_model_repeats_them(app, fake):
    fake.script("positive", "negative", "positive", "positive")
    for text in ("great", "awful", "fine", "good"):
        app.say([user("lovely"), assistant("positive"), user(text)])
    assert texts(app.chat)[::2] == ["lovely", "great", "awful", "fine", "good"]


def test_a_new_example_that_looks_like_an_old_reply_sets_nothing_aside(wrapped, fake):
    fake.script("positive", "negative")
    wrapped.say("great")
    wrapped.say("awful")
    wrapped.say([user("an example"), assistant("positive"), user("fine")])
    assert texts(wrapped.chat)[::2] == ["great", "awful", "fine"]


def test_differences_before_the_anchor_are_ignored(app):
    reply = app.say("the first question, with retrieved context")
    app.say([user("the first question"), *reply, user("second")])
    assert texts(app.chat) == ["the first question, with retrieved context", "reply 1", "second", "reply 2"]


def test_an_edit_sets_entries_aside_and_a_later_request_brings_them_back(app):
    first = [user("hello"), *app.say("hello")]
    original = [*first, user("I live in Oslo")]
    original += app.say(original)
    app.say([*first, user("I live in Lima")])
    assert texts(app.chat) == ["hello", "reply 1", "I live in Lima", "reply 3"]
    assert "Oslo" not in app.prompt
    assert not any("Oslo" in hit.text for hit in app.memory.user("alex").search("Oslo"))

    app.say([*original, user("go on")])
    assert [entry.seq for entry in app.chat.entries()] == [1, 2, 3, 4, 7, 8]
    assert "Lima" not in app.prompt
    assert [hit.seq for hit in app.memory.user("alex").search("Oslo")][:1] == [3]


def test_a_failed_edit_sets_nothing_aside(app, fake):
    app.say("one")
    app.say("two")
    fake.respond = lambda _: Reply(status=400)
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)):
        app.say([user("one"), assistant("reply 1"), user("changed")])
    assert texts(app.chat) == ["one", "reply 1", "two", "reply 2"]


def test_after_regenerates_edits_and_starts_again(wrapped):
    wrapped.say("one")
    wrapped.say("two")
    wrapped.but(after=3).say("two")
    assert texts(wrapped.chat) == ["one", "reply 1", "two", "reply 3"]
    wrapped.but(after=2).say("other")
    assert texts(wrapped.chat) == ["one", "reply 1", "other", "reply 4"]
    wrapped.but(after=0).say("afresh")
    assert texts(wrapped.chat) == ["afresh", "reply 5"]
    with pytest.raises(InvalidInput, match="last entry is 9"):
        wrapped.but(after=10).say("too far")


def test_after_applies_only_to_the_first_step_of_a_tool_loop(wrapped, fake):
    wrapped.say("one")
    wrapped.say("two")
    fake.script(Reply(calls=[Call("look")]), "found")
    editing = wrapped.but(after=2)
    editing.say(wrapped.results(editing.say("changed")))
    assert [text for text in texts(wrapped.chat) if text not in ("", "done")] == ["one", "reply 1", "changed", "found"]


def test_a_message_that_was_appended_is_not_stored_again_by_a_resend(wrapped):
    history = [user("one"), *wrapped.say("one"), user("two")]
    wrapped.chat.append([user("two")], format=wrapped.format)
    wrapped.say(history)
    assert texts(wrapped.chat) == ["one", "reply 1", "two", "reply 2"]
    assert wrapped.chat.entries()[2].seq == 3


def test_a_repeated_prefill_does_not_swallow_the_question(memory, fake):
    app = App(memory, Wrapped(fake), "anthropic")
    for question in ("one", "two"):
        app.say([user(question), assistant("{")])
    assert texts(app.chat) == ["one", "{", "reply 1", "two", "{", "reply 2"]


def test_order_is_write_order_whatever_the_clock_does(wrapped, monkeypatch):
    for now, text in [(2e9, "a"), (2e9, "b"), (1e9, "c")]:
        monkeypatch.setattr(time, "time", lambda now=now: now)
        wrapped.say(text)
    assert texts(wrapped.chat)[::2] == ["a", "b", "c"]


def test_tool_turns_come_back_as_they_were_after_restarts(app, open_memory, fake):
    for n in range(3):
        app = app.but(memory=open_memory())
        fake.script(Reply(calls=[Call("add", f'{{"n":  {n}}}'), Call("other")]), f"sum {n}")
        calls = app.say(f"add {n}")
        app.say(app.results(calls, f"result {n}"))
        assert call_ids(entry.message for entry in app.chat.entries())[-2:] == call_ids(calls)
    assert broken_prefixes(app.turns) == 0
    assert app.prompt.count("result 0") == 2


def test_a_question_after_an_unanswered_call_gets_a_valid_prompt(app, open_memory, fake):
    fake.script(Reply(calls=[Call("a")]), Reply(calls=[Call("b"), Call("c")], thinking="hm"))
    app.say(app.results(app.say("work"), "step one"))
    stored = [entry.message for entry in app.chat.entries()]
    app = app.but(memory=open_memory())
    app.say("never mind")
    app.say("and now?")
    assert "step one" in app.prompt
    assert app.prompt.count("No result was recorded") == 2
    assert broken_prefixes(app.turns) == 0
    assert [entry.message for entry in app.chat.entries()][: len(stored)] == stored


def test_the_same_tool_results_again_replace_the_last_exchange(app, fake):
    fake.script(Reply(calls=[Call("a")]), "first try", "second try")
    results = app.results(app.say("work"))
    app.say(results)
    app.say(results)
    assert texts(app.chat)[-1] == "second try"
    assert len(app.chat.entries()) == 4


def test_a_reused_call_id_is_no_retry(memory, fake):
    app = App(memory, Wrapped(fake), "chat")
    fake.script(*[Reply(calls=[Call("poll", id="call_0")])] * 2, "ready")
    results = app.results(app.say("wait for it"), "pending")
    app.say(results)
    app.say(results)
    assert len(app.chat.entries()) == 6


def test_a_request_marked_as_a_retry_replaces_the_last_exchange(app):
    for key in ("k1", "k1", "k2"):
        app.say("pay", extra_headers={"Idempotency-Key": key})
    assert texts(app.chat) == ["pay", "reply 2", "pay", "reply 3"]
    app.say("again")
    app.say("again", extra_headers={"x-stainless-retry-count": "1"})
    assert texts(app.chat)[4:] == ["again", "reply 5"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("store", [True, False])
def test_thinking_and_unknown_fields_are_replayed_unchanged(app, fake, streamed, store):
    extra = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    options = {"store": store, "include": ["reasoning.encrypted_content"]} if app.format == "responses" else {}
    fake.script(Reply("Let me look.", [Call("look", {"q": "é"})], thinking="step by step", redacted=True, extra=extra))
    (app.say_streamed if streamed else app.say)("go", **options)
    reply = [entry.message for entry in app.chat.entries()[1:]]
    app.say(app.results(reply), **options)
    replayed = app.turns[-1].messages[1 : 1 + len(reply)]
    assert replayed == [{key: value for key, value in message.items() if key != "annotations"} for message in reply]
    assert "c2ln" in app.prompt
    assert {"chat": "step by step", "responses": "encrypted_content", "anthropic": "redacted_"}[
        app.format
    ] in app.prompt


def test_reasoning_with_nothing_after_it_is_not_replayed(wrapped, fake):
    fake.script(Reply(thinking="never finished", finish="length"))
    wrapped.say("think")
    wrapped.say("go on")
    assert texts(wrapped.chat)[-1] == "reply 1"


@pytest.mark.parametrize("second", ["chat", "responses", "anthropic"])
def test_a_conversation_continues_in_another_format(wrapped, fake, second):
    fake.script(Reply("Looking.", [Call("find", {"what": "cat"}), Call("count")], thinking="secret thoughts"), "A cat.")
    wrapped.say(wrapped.results(wrapped.say([wrapped.image("What is this?", "QUJD")]), "whiskers"))
    other = wrapped.but(format=second)
    other.say("Thanks. And now?")
    for part in ("What is this?", "QUJD", "Looking.", "find", "cat", "whiskers", "A cat."):
        assert part in other.prompt
    assert second == wrapped.format or "secret thoughts" not in other.prompt
    wrapped.say("Back again")
    assert "Thanks. And now?" in wrapped.prompt
    assert {entry.format for entry in wrapped.chat.entries()} == {wrapped.format, second}


def test_history_that_the_provider_holds_is_recorded_but_not_added(open_memory, route):
    memory = open_memory(briefing_tokens=0)
    app = App(memory, route, "responses")
    memory.user("alex").remember("My locker code is 4471")
    first = app.create("hello there")
    app.create("What is my locker code?", previous_response_id=first.id)
    [sent] = app.turns[-1].messages
    assert "4471" in text_of(sent)
    assert texts(app.chat) == ["hello there", "reply 1", "What is my locker code?", "reply 2"]


def test_a_paused_turn_is_resent_without_a_new_user_message(memory, route, fake):
    app = App(memory, route, "anthropic")
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    fake.script(Reply(native=[search], finish="pause_turn"), "found")
    paused = app.say("search")
    app.say([user("search"), *paused])
    assert [message["role"] for message in app.turns[-1].messages] == ["user", "assistant"]
    assert texts(app.chat) == ["search", "", "found"]


def test_another_caller_is_refused_before_the_model_is_called(app, fake):
    app.say("mine")
    for intruder in ("sam", None):
        with pytest.raises((AccessDenied, openai.PermissionDeniedError, anthropic.PermissionDeniedError)):
            app.but(user=intruder).say("let me in")
    assert len(fake.requests) == 1


def test_save_false_reads_and_recalls_but_writes_nothing(wrapped):
    wrapped.say("one")
    wrapped.memory.user("alex").remember("My locker code is 4471")
    wrapped.but(save=False).say("What is my locker code?")
    assert "one" in wrapped.prompt
    assert "4471" in wrapped.prompt
    wrapped.but(save=False, conversation="new").say("hello")
    assert texts(wrapped.chat) == ["one", "reply 1"]
    assert [chat.id for chat in wrapped.memory.user("alex").conversations()] == ["c"]


def test_speakers_are_stored_and_shown_to_the_model(wrapped):
    wrapped.but(speaker="Ana").say("I vote for tea")
    wrapped.but(speaker="José María").say("coffee")
    assert [entry.speaker for entry in wrapped.chat.entries()] == ["Ana", None, "José María", None]
    assert texts(wrapped.chat)[::2] == ["I vote for tea", "coffee"]
    assert "Ana" in wrapped.prompt
    assert "José María: coffee" in wrapped.prompt
