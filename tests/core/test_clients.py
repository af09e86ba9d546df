"""Clients as they really are: they rework what they resend, delete from it, make side calls and go stale."""

import json
from contextlib import suppress

import anthropic
import openai
import pytest
from apps import App, Wrapped, assistant, broken_prefixes, filler, is_summary, text_of, texts, user
from proxied import Proxied
from traces import stored_bytes

from backstory import InvalidInput, Memory
from backstory.testing import Call, Reply

TOPICS = "apples bridges comets dolphins engines forests glaciers harbours islands jungles kettles lanterns".split()  # noqa: SIM905


def said(reply):
    return "".join(map(text_of, reply))


def talk(app, history, *questions, rework=lambda text: text, **options):
    """Go on as a client that keeps the whole history as plain text."""
    for question in questions:
        history.append(user(question))
        history.append(assistant(rework(said(app.say(history, **options)))))
    return history


def about(count):
    return [f"Tell me about {topic}" for topic in TOPICS[:count]]


def seen(app):
    """The texts of the last prompt, without what Backstory put before them."""
    shown = (text_of(message) for message in app.turns[-1].messages if message.get("role") in ("user", "assistant"))
    return [text.rpartition("</briefing>\n\n")[2].rpartition("</recalled>\n\n")[2] for text in shown]


def found(app, query):
    return [hit.text for hit in app.memory.user("alex").search(query, limit=50)]


@pytest.mark.parametrize("question", ["Give this chat a title", "And what about zebras?"])
def test_a_title_call_or_a_stale_tab_hides_nothing(app, question):
    history = talk(app, [], *about(5))
    app.say([*history[:2], user(question)])
    assert seen(app) == [*map(text_of, history[:2]), question]
    assert "dolphins" not in app.prompt
    assert texts(app.chat) == [*map(text_of, history), question, "reply 6"]
    assert [entry.side for entry in app.chat.entries()] == [False] * 10 + [True] * 2
    assert "Tell me about dolphins" in found(app, "dolphins")
    assert question in found(app, question)

    talk(app, history, "Go on")
    assert seen(app) == list(map(text_of, history[:-1]))
    assert len(app.chat.entries()) == 14


def test_a_side_call_leaves_a_client_that_sends_only_the_newest_message_its_history(wrapped):
    for question in about(3):
        wrapped.say(question)
    title = [user(about(1)[0]), assistant("reply 1"), user("Give this chat a title")]
    for _ in range(2):
        reply = wrapped.say(title, system="You write titles.")
    wrapped.say([*title, *reply, user("Shorter")], system="You write titles.")
    wrapped.say("Go on")
    assert seen(wrapped)[::2] == [*about(3), "Go on"]
    assert texts(wrapped.chat).count("Give this chat a title") == 1


def test_the_other_branch_is_set_aside_once_the_new_one_is_continued(wrapped):
    history = talk(wrapped, [], *about(5))
    stale = talk(wrapped, history[:2], "What of zebras?", "And their stripes?")
    assert texts(wrapped.chat) == list(map(text_of, stale))
    assert "Tell me about dolphins" not in found(wrapped, "dolphins")
    talk(wrapped, history, "Back again")
    assert texts(wrapped.chat) == list(map(text_of, history))


@pytest.mark.parametrize("options", [{"system": "You write titles."}, {"model": "small"}])
def test_a_request_with_another_setup_is_no_edit(wrapped, options):
    history = talk(wrapped, [], *about(3))
    wrapped.say([*history[:4], user("Give this chat a title")], **options)
    assert texts(wrapped.chat)[:6] == list(map(text_of, history))


def test_edits_are_certain_also_where_the_instructions_change_with_each_request(wrapped):
    history = []
    for minute, question in enumerate(about(3)):
        talk(wrapped, history, question, system=f"It is 12:0{minute}.")
    edited = talk(wrapped, history[:4], "Something else", system="It is 12:09.")
    assert texts(wrapped.chat) == list(map(text_of, edited))


@pytest.mark.parametrize("at", [0, 2, 6])
def test_a_reworded_message_is_a_certain_edit_the_first_included(wrapped, at):
    questions = ["I live in Oslo", "My dog is called Rex", "What shall I cook?", "My car is a red Fiat", "Any plans?"]
    history = talk(wrapped, [], *questions)
    reworded = questions[at // 2].rpartition(" ")[0] + " Lima"
    edited = talk(wrapped, history[:at], reworded)
    assert seen(wrapped) == list(map(text_of, edited[:-1]))
    assert questions[at // 2] not in wrapped.prompt
    assert texts(wrapped.chat) == list(map(text_of, edited))


def test_a_rewritten_first_message_is_answered_alone_and_hides_nothing(wrapped):
    history = talk(wrapped, [], *about(3))
    anew = talk(wrapped, [], "What is seven times six?", "And times two?")
    assert seen(wrapped) == list(map(text_of, anew[:-1]))
    assert texts(wrapped.chat) == list(map(text_of, history + anew))


@pytest.mark.parametrize("opening", ["Hi!", "What did I ask you?"])
def test_a_client_that_restarts_without_its_history_is_given_it(wrapped, open_memory, opening):
    history = talk(wrapped, [], "Hi!", *about(2))
    restarted = wrapped.but(memory=open_memory())
    anew = talk(restarted, [], opening, "Go on")
    assert seen(restarted) == list(map(text_of, history + anew[:-1]))


@pytest.mark.parametrize("first", [[], [assistant("Hello! How can I help you today?")]], ids=["said", "fixed"])
def test_a_fixed_greeting_sets_nothing_aside_though_the_model_once_used_it(app, fake, first):
    greeting = assistant("Hello! How can I help you today?")
    fake.script(text_of(greeting))
    app.say([*first, user("Hi")])
    for question in about(4):
        app.say([greeting, user(question)])
    assert [text for text in texts(app.chat) if text.startswith("Tell")] == about(4)
    assert seen(app)[-7::2] == about(4)


def test_a_greeting_before_a_window_does_not_make_the_older_messages_deleted(wrapped):
    greeting, history = assistant("Welcome to the shop!"), []
    for question in about(5):
        history.append(user(question))
        history += wrapped.say([greeting, *history[-3:]])
    assert seen(wrapped)[1::2] == about(5)


def test_messages_before_a_window_are_shown_and_never_stored(wrapped):
    history = talk(wrapped, [], *about(4))
    for turn in range(2):
        history.append(user("Go on"))
        history += wrapped.say([user(f"My own summary {turn}"), assistant("Understood"), *history[-3:]])
        assert seen(wrapped)[:4] == [f"My own summary {turn}", "Understood", about(1)[0], "reply 1"]
    assert texts(wrapped.chat) == list(map(text_of, history))


REWORKS = {
    "thinking": ("<think>Let me see, {n}.</think>\n\nIt is fine.", lambda text: text.partition("</think>")[2].strip()),
    "whitespace": ("Line  one,   number {n}.\tLine two.", lambda text: " ".join(text.split())),
    "footer": ("Sure {n}", lambda text: f"{text}\n\n-- Sent by HelpBot"),
    "json": ('{{"b": "é", "a": {n}}}', lambda text: json.dumps(json.loads(text), indent=1, sort_keys=True)),
    "replaced": ("Something rude {n}", lambda text: "[removed by moderation]"),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("kind", REWORKS)
def test_a_reworked_resend_is_still_a_resend(wrapped, open_memory, fake, kind, restarts):
    reply, rework = REWORKS[kind]
    fake.script(*(reply.format(n=n) for n in range(8)))
    app, history = wrapped, []
    for question in [*about(4), *["continue"] * 4]:
        app = app.but(memory=open_memory()) if restarts else app
        talk(app, history, question, rework=rework)
        assert seen(app) == list(map(text_of, history[:-1]))
    assert texts(app.chat)[1::2] == [reply.format(n=n) for n in range(8)]
    assert broken_prefixes(app.turns) == 0


@pytest.mark.parametrize("turns", [1, 2, 4])
@pytest.mark.parametrize("how", ["chat", "user", "reply", "exchange"])
def test_erased_stays_erased_when_it_is_resent_reworked(wrapped, fake, tmp_path, turns, how):
    fake.script(*(f"<think>Hm.</think>The code is zanzibar{n}." for n in range(turns)))
    strip = REWORKS["thinking"][1]
    history = talk(wrapped, [], *about(turns), rework=strip)
    alex, entries = wrapped.memory.user("alex"), wrapped.chat.entries()
    for entry in {"reply": entries[-1:], "exchange": entries[-2:]}.get(how, ()):
        alex.forget(entry.id)
    {"chat": wrapped.chat.erase, "user": alex.erase}.get(how, list)()
    for question in ("Go on", "And on", "Once more"):
        talk(wrapped, history, question)
        assert f"zanzibar{turns - 1}" not in wrapped.prompt
    wrapped.memory.flush()
    assert f"zanzibar{turns - 1}".encode() not in stored_bytes(str(tmp_path / "memory.db"))
    assert texts(wrapped.chat)[-6::2] == ["Go on", "And on", "Once more"]


def test_a_prefill_may_be_joined_to_its_reply(memory, fake):
    app, history = App(memory, Wrapped(fake), "anthropic"), []
    for question in about(4):
        history.append(user(question))
        history.append(assistant("Well, " + said(app.say([*history, assistant("Well,")]))))
        assert seen(app) == [*map(text_of, history[:-1]), "Well,"]
    assert len(app.chat.entries()) == 12


def test_documents_that_are_only_in_the_newest_message_and_stripped_thinking_double_nothing(wrapped, fake):
    fake.script(*(f"<think>Hm.</think>Answer {n}" for n in range(5)))
    history = []
    for question in about(5):
        reply = wrapped.say([*history, user(f"Documents: {filler(20)}\n\n{question}")])
        history += [user(question), assistant(REWORKS["thinking"][1](said(reply)))]
    assert wrapped.prompt.count("Documents") == 1
    assert len(wrapped.chat.entries()) == 10


def test_tool_results_that_are_dumped_anew_or_cleared_are_shown_as_sent(wrapped, fake):
    history = []
    for n in range(3):
        fake.script(Reply(calls=[Call("look", {"n": n})]), f"Found {n}")
        history.append(user(about(3)[n]))
        history += (calls := wrapped.say(history))
        answer = wrapped.say([*history, *wrapped.results(calls, f'{{"secret":{n}}}')])
        history += [*wrapped.results(calls, "[cleared]"), *answer]
    talk(wrapped, history, "Go on")
    assert ("secret" in wrapped.prompt, wrapped.prompt.count("[cleared]"), fake.refusals) == (False, 3, [])
    assert len(wrapped.chat.entries()) == 12 + 2


CHANGES = {
    "deleted": lambda history: history[:2] + history[4:],
    "edited": lambda history: [*history[:2], user("Something quite different"), assistant("Very well"), *history[4:]],
    "redacted": lambda history: [*history[:2], user("My locker code is [redacted]"), *history[3:]],
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_model_sees_the_applications_version_of_a_middle_exchange(app, open_memory, change):
    original = talk(app, [], "Good morning", "My locker code is 4471", *about(2))
    history = talk(app, CHANGES[change](original), "What is my locker code?")
    assert seen(app) == list(map(text_of, history[:-1]))
    assert "4471" not in app.prompt
    assert texts(app.chat)[:8] == list(map(text_of, original))

    later = app.but(memory=open_memory())
    later.say([*history[-2:], user("Remind me of my locker code")])
    assert "4471" not in later.prompt
    later.but(conversation="other").say("What is my locker code?")
    assert "4471" in later.prompt


def test_the_first_message_may_be_edited_in_place_and_changed_back(wrapped):
    history = talk(wrapped, [], "My locker code is 4471", *about(2))
    for first in ("Good morning", "My locker code is 4471"):
        history[0] = user(first)
        talk(wrapped, history, "Go on")
        assert seen(wrapped) == list(map(text_of, history[:-1]))


def test_an_inserted_exchange_is_shown_where_it_stands(wrapped):
    history = talk(wrapped, [], *about(3))
    history[2:2] = [user("A note from the author"), assistant("Seen")]
    talk(wrapped, history, "Go on", "And on")
    assert seen(wrapped) == list(map(text_of, history[:-1]))


def test_a_deleted_message_leaves_the_summary_and_earlier_recall(open_memory, fake, format):
    fake.respond = lambda r: (
        "Summary: " + ("4471" if "4471" in str(r.body) else "nothing") if is_summary(r) else "Fine."
    )
    app = App(open_memory(context_tokens=1500), Wrapped(fake), format)
    history = talk(app, [], "Good morning", "My locker code is 4471")
    for topic in TOPICS:
        talk(app, history, f"On {topic}: {filler(90)}")
        app.memory.flush()
    talk(app, history, "What is my locker code?")
    assert "Summary: 4471" in app.prompt
    del history[2:4]
    for question in ("Say my locker code again", "Go on", "What was the code of my locker?"):
        talk(app, history, question)
        assert "4471" not in app.prompt
        app.memory.flush()
    assert "Summary: nothing" in app.prompt
    assert fake.refusals == []


def test_what_was_left_out_and_side_branches_survive_an_export(wrapped, tmp_path):
    history = talk(wrapped, [], "Good morning", "My locker code is 4471", *about(3))
    wrapped.say([*history[:2], user("Give this chat a title")])
    talk(wrapped, CHANGES["deleted"](history), "Go on")
    wrapped.memory.user("alex").export(tmp_path / "out.jsonl")
    with Memory("memory://", recall_timeout=30) as other:
        other.user("alex").import_(tmp_path / "out.jsonl")
        moved = wrapped.but(memory=other)
        assert [(e.seq, e.side) for e in moved.chat.entries()] == [(e.seq, e.side) for e in wrapped.chat.entries()]
        moved.say("What is my locker code?")
    assert seen(moved)[::2] == ["Good morning", *about(3), "Go on", "What is my locker code?"]
    assert "4471" not in moved.prompt


@pytest.mark.parametrize("format", ["chat", "responses"])
@pytest.mark.parametrize("conversation", ["c", None])
@pytest.mark.parametrize("depth", [0, 1, 3])
def test_a_system_message_among_the_history_belongs_to_its_request(wrapped, conversation, depth):
    app, history = wrapped.but(conversation=conversation), []
    for n, question in enumerate(about(4)):
        history.append(user(question))
        sent = list(history)
        sent.insert(max(len(sent) - depth, 0), {"role": "system", "content": f"The time is 12:0{n}"})
        history += app.say_resendable(sent)
        assert [message.get("role") for message in app.turns[-1].messages] == [m.get("role") for m in sent]
        assert app.prompt.count("The time is") == 1
    alex = app.memory.user("alex")
    assert [len(alex.conversation(info.id).entries()) for info in alex.conversations()] == [8]


def test_anthropics_own_system_entries_are_history(memory, fake):
    app = App(memory, Wrapped(fake), "anthropic")
    app.say([user("one"), {"role": "system", "content": "From now on be brief."}])
    app.say("two")
    assert "From now on be brief." in app.prompt


def test_a_retry_after_a_failure_does_not_replace_the_same_words_said_before(memory, fake, format):
    route = Proxied(fake, max_retries=1)
    app = App(memory, route, format)
    fake.script("first", Reply(status=429), "second")
    app.say("continue")
    app.say("continue")
    route.close()
    assert texts(app.chat) == ["continue", "first", "continue", "second"]


@pytest.mark.parametrize("resends", [False, True])
@pytest.mark.parametrize("other", ["photo", "speaker"])
def test_the_same_words_after_a_stopped_stream_may_be_another_message(wrapped, fake, other, resends):
    ana = wrapped.but(speaker="Ana")
    history = talk(ana, [], *about(2)) if resends else []
    fake.script(Reply("It is a cat on a mat", cut_after=4))
    with suppress(openai.APIError, anthropic.APIError):
        ana.say_streamed([*history, ana.image("What is this?", "QUJD")])
    second = ana.but(speaker="Ben") if other == "speaker" else ana
    second.say([*history, ana.image("What is this?", "REVG" if other == "photo" else "QUJD")])
    assert texts(wrapped.chat).count("What is this?") == 2


def test_two_speakers_with_histories_of_their_own_hide_nothing_of_each_other(wrapped):
    ana, ben = wrapped.but(speaker="Ana"), wrapped.but(speaker="Ben")
    hers = talk(ana, [], "Good morning", "Nice day")
    his = list(hers)
    for n in range(3):
        talk(ana, hers, about(6)[2 * n])
        talk(ben, his, about(6)[2 * n + 1])
        assert [text.rpartition(": ")[2] for text in seen(ben)] == list(map(text_of, his[:-1]))
    assert [text for text in texts(wrapped.chat) if text.startswith("Tell")] == about(6)


def test_with_a_user_only_reworked_resends_stay_in_one_thread_and_keep_their_prefix(wrapped, fake):
    app, alex = wrapped.but(conversation=None), wrapped.memory.user("alex")
    alex.remember("My locker code is 4471")
    fake.script(*(f"<think>Hm.</think>Answer {n}" for n in range(4)))
    talk(app, [], "What is my locker code?", *about(3), rework=REWORKS["thinking"][1])
    assert [len(alex.conversation(info.id).entries()) for info in alex.conversations()] == [8]
    assert (app.prompt.count("4471"), broken_prefixes(app.turns)) == (1, 0)


@pytest.mark.parametrize("kept", [lambda history: history[:2] + history[6:], lambda history: history[:2]])
def test_with_a_user_only_what_was_left_out_is_not_recalled(wrapped, kept):
    app = wrapped.but(conversation=None)
    history = talk(app, [], "Good morning", "My locker code is 4471", *about(2))
    app.memory.flush()
    talk(app, kept(history), "What is my locker code?", "Say my locker code")
    assert not any("4471" in str(request.body) for request in app.turns[-2:])


def test_versions_lists_edits_and_regenerations(wrapped):
    history = talk(wrapped, [], "Good morning", "I live in Oslo")
    wrapped.say(history[:3])
    wrapped.but(after=5).say("I live in Oslo")
    replies = wrapped.chat.versions(wrapped.chat.entries()[-1].seq)
    assert [text_of(entry.message) for entry in replies] == ["reply 2", "reply 3", "reply 4"]
    wrapped.but(after=2).say("I live in Lima")
    edits = wrapped.chat.versions(wrapped.chat.entries()[-2].seq)
    assert [text_of(entry.message) for entry in edits] == ["I live in Oslo", "I live in Lima"]
    assert wrapped.chat.versions(2) == wrapped.chat.entries()[1:2]

    wrapped.chat.append([], after=replies[0].seq)
    assert texts(wrapped.chat) == list(map(text_of, history))
    wrapped.memory.user("alex").forget(replies[1].id)
    assert wrapped.chat.versions(replies[0].seq) == [replies[0], replies[2]]
    with pytest.raises(InvalidInput, match="no entry"):
        wrapped.chat.versions(replies[1].seq)


def test_a_reply_that_called_tools_is_one_version(wrapped, fake):
    for answer in ("Sunny", "Rainy"):
        fake.script(Reply("Looking", [Call("look")]), answer)
        wrapped.say(wrapped.results(wrapped.but(after=0).say("How is the weather?")))
    assert [text_of(e.message) for e in wrapped.chat.versions(wrapped.chat.entries()[-1].seq)] == ["Sunny", "Rainy"]
