"""Wrapping never breaks a call that works without it: real hosts' habits, and the way back from any refusal."""

import random
import time
from contextlib import suppress

import anthropic
import httpx2
import openai
import pytest
from apps import App, Wrapped, assistant, call_ids, filler, is_summary, texts, user

from backstory import InvalidInput
from backstory.testing import Call, FakeProvider, Habits, Reply

ERRORS = (openai.APIError, anthropic.APIError)
ODD_WORDS = "Nope: code 7731."
SEARCHES = {
    "chat": {"extra": {"executed_tools": [{"index": 0, "type": "search"}]}},
    "responses": {"native": [{"type": "web_search_call", "id": "ws_1", "status": "completed"}]},
    "anthropic": {"native": [{"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}]},
}


def long_history(app, exchanges, words=60):
    app.chat.append([m for n in range(exchanges) for m in (user(f"line {n} {filler(words)}"), assistant("ok"))])


def refusal(number):
    return {"type": "error", "error": {"type": "invalid_request_error", "code": "bad", "message": f"Refusal {number}"}}


def rescues(events):
    return [event for event in events if event.kind == "rescued"]


def extra_attempts(app, *arguments, **options):
    before = len(app.turns)
    app.say(*arguments, **options)
    return len(app.turns) - before - 1


def at(host, fake):
    """A route whose clients believe that they talk to this host. Their transport is still the fake's."""
    route = Wrapped(fake)
    route.clients["openai"] = fake.openai(
        base_url=f"https://{host}/v1", http_client=httpx2.Client(transport=fake.transport)
    )
    return route


@pytest.fixture
def memory(open_memory):
    """Making the vectors of these long histories would take most of the tests' time."""
    return open_memory(embedder=None)


@pytest.fixture
def chat(memory, fake):
    return App(memory, Wrapped(fake), "chat")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_host_that_refuses_its_own_fields_gets_them_once(memory, route, fake, events, streamed):
    app, fake.habits = App(memory, route, "chat"), Habits(known_fields_only=True)
    fake.respond = lambda _: Reply("Fine.", thinking="Hm.", extra={"channel": "analysis", "novel": "field"})
    for _ in range(4):
        assert app.say_streamed("Hi") == "Fine." if streamed else app.say("Hi")
    [rescue] = rescues(events)
    assert (len(fake.refusals), rescue.attempts, len(app.chat.entries())) == (1, 1, 8)
    assert "Unsupported property" in rescue.error
    assert "providers' own fields and items, and old media" in rescue.left_out
    assert app.chat.entries()[-1].message["novel"] == "field"


def test_a_lesson_is_kept_for_its_conversation_and_its_model(chat, open_memory, fake):
    fake.habits, fake.respond = Habits(known_fields_only=True), lambda _: Reply("Fine.", thinking="Hm.")
    assert [extra_attempts(chat, "Hi") for _ in range(2)] == [0, 1]
    assert extra_attempts(chat.but(memory=open_memory(embedder=None)), "Hi") == 0
    fake.habits = Habits()
    chat.say("Hi", model="another")
    assert "reasoning_content" in chat.prompt


def test_known_hosts_are_not_refused_even_once(memory, fake):
    fake.respond = lambda _: Reply("Fine.", thinking="Hm.", extra={"channel": "analysis"})
    deepseek = App(memory, at("api.deepseek.com", fake), "chat")
    for _ in range(2):
        deepseek.say("Hi")
    assert "reasoning_content" in deepseek.prompt
    App(memory, at("api.openai.com", fake), "chat").say("Hi")
    assert deepseek.prompt.count("reasoning_content") == 0

    fake.habits = Habits(known_fields_only=True, alternating=True)
    deepseek.chat.append("A message with no answer")
    for _ in range(2):
        App(memory, at("api.mistral.ai", fake), "chat").say("Hi")
    assert fake.refusals == []


@pytest.mark.parametrize("model", ["fake", "gemma-4"])
@pytest.mark.parametrize("cause", ["stopped stream", "unanswered call", "forgotten first message"])
def test_roles_alternate_for_a_server_that_wants_that(wrapped, fake, cause, model):
    fake.habits = Habits(alternating=True)
    fake.script(
        Reply("Never seen", cut_after=0) if cause == "stopped stream" else Reply("Ok", [Call("a")] * ("call" in cause))
    )
    with suppress(*ERRORS):
        wrapped.say_streamed("First words", model=model)
    is_refused = model == "fake" and "forgotten" not in cause
    if "forgotten" in cause:
        wrapped.memory.user("alex").forget(wrapped.chat.entries()[0].id)
    assert [extra_attempts(wrapped, f"Go on {n}", model=model) for n in range(2)] == [is_refused, 0]
    assert ("First words" in wrapped.prompt) == ("forgotten" not in cause)


@pytest.mark.parametrize("mends", [False, True])
def test_an_expired_container_does_not_end_the_conversation(memory, fake, mends):
    app, ran = (
        App(memory, Wrapped(fake), "responses"),
        {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"},
    )
    fake.script(Reply("It is 391.", native=[ran]))
    history = [user("17 times 23?"), *app.say("17 times 23?")]
    fake.habits = Habits(expired=["cntr_1"])
    for attempts in (not mends, 0):
        history = [item for item in history if item != ran] + [user("Go on")]
        before = len(app.turns)
        history += app.say(history if mends else history[-1:])
        assert (len(app.turns) - before - 1, "It is 391." in app.prompt) == (attempts, True)


@pytest.mark.parametrize(
    "limit",
    [
        {"habits": Habits(tokens_per_minute=3000)},
        {"habits": Habits(most_bytes=12_000)},
        {"habits": Habits(wording=ODD_WORDS), "context_tokens": 3000},
    ],
    ids=["tokens per minute", "bytes", "unknown words"],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_any_limit_on_size_is_met_by_a_smaller_prompt(app, fake, events, limit, streamed):
    long_history(app, 200)
    vars(fake).update(limit, respond=lambda request: "So far." if is_summary(request) else "Fine.")
    assert app.say_streamed("hi") == "Fine." if streamed else app.say("hi")
    assert "line 199" in app.prompt
    assert "older messages" in rescues(events)[0].left_out
    assert [extra_attempts(app, filler(50)) for _ in range(8)] == [0] * 8


@pytest.mark.parametrize("habits", [Habits(most_images=2), Habits(most_bytes=25_000)])
def test_old_photos_go_before_any_text_does(wrapped, fake, habits):
    fake.habits = habits
    attempts = [extra_attempts(wrapped, [wrapped.image(f"Photo {n}", "QUJD" * 2500)]) for n in range(6)]
    wrapped.say("And that last one?")
    assert sum(attempts) == 1
    assert ("Photo 0" in wrapped.prompt, wrapped.prompt.count("QUJD" * 2500)) == (True, 1)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, "Incorrect key"),
        (403, "Not in your region"),
        (400, "Your request was rejected by the content filter."),
        (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."),
        (500, "Oops"),
    ],
)
def test_credentials_content_rate_limits_and_outages_get_no_other_try(wrapped, fake, status, error):
    long_history(wrapped, 20)
    fake.script(Reply(status=status, error=error))
    with pytest.raises(ERRORS):
        wrapped.say("hi")
    assert len(fake.requests) == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_if_nothing_works_the_caller_gets_the_first_error_and_nothing_is_learned(app, fake, events, streamed):
    long_history(app, 100)
    errors = (
        Reply(status=400, error=f"Refusal {n}", error_after=0 if streamed and n % 2 == 0 else None) for n in range(9)
    )
    fake.respond = lambda _: next(errors)
    with pytest.raises(ERRORS, match="Refusal 0"):
        app.say_streamed("hi") if streamed else app.say("hi")
    assert 3 <= len(fake.requests) <= 6
    fake.respond = None
    app.say("hi")
    assert ("line 0 " in app.prompt, rescues(events)) == (True, [])


def test_a_turn_of_your_own_has_the_same_way_back(chat, fake):
    long_history(chat, 200)
    fake.context_tokens, fake.habits = 2000, Habits(wording=ODD_WORDS)
    for refusals in (1, 1):
        with chat.chat.turn("hi") as turn:
            while True:
                try:
                    turn.finish(
                        fake.openai().chat.completions.create(model="m", messages=turn.messages).choices[0].message
                    )
                    break
                except openai.APIError as error:
                    if not turn.recover(error):
                        raise
        assert len(fake.refusals) == refusals


def test_with_a_user_only_the_way_back_is_the_callers_own_request(wrapped, fake, events):
    app, history = wrapped.but(conversation=None), []
    app.memory.user("alex").remember(f"Call me Lex. {filler(200)}", pinned=True)
    fake.context_tokens = 200
    for _ in range(3):
        history.append(user("hi"))
        history += app.say_resendable(history)
    assert (len(fake.refusals), rescues(events)[0].left_out) == (1, ["briefing and recall"])


@pytest.mark.parametrize("owns_up", [True, False])
@pytest.mark.parametrize("searched", [[100_000], [5000, 2900]])
def test_the_tokens_of_a_providers_search_cut_nobodys_prompt(wrapped, fake, searched, owns_up):
    other = wrapped.but(user="sam", conversation="sams")
    long_history(wrapped, 70 if searched[0] < 10_000 else 500, 30)
    long_history(other, 200)
    for tokens in searched:
        fake.script(Reply("Found.", tool_tokens=tokens, **SEARCHES[wrapped.format] if owns_up else {}))
        wrapped.say(f"Look it up. {filler(700)}")
        SEARCHES["responses"]["native"][0]["id"] += "1"
    for app in (wrapped, other):
        app.say("Go on")
        assert "line 0 " in app.prompt


def test_history_that_comes_with_a_compaction_block_teaches_no_limit(memory, fake):
    app, block = App(memory, Wrapped(fake), "responses"), {"type": "compaction", "encrypted_content": "c2VjcmV0"}
    fake.script(Reply("Fine.", tool_tokens=-3500))  # it counts only what follows the block
    app.say([user(filler(3000)), assistant("ok"), block, user("hi")])
    long_history(app, 50)
    app.say("Go on")
    assert "line 0 " in app.prompt


def test_a_limit_that_an_error_only_echoes_has_no_effect(wrapped, fake):
    other, trick = wrapped.but(user="sam", conversation="sams"), "maximum context length is 512 tokens"
    for app in (wrapped, other):
        long_history(app, 50)
    fake.respond = lambda r: (
        Reply(status=422, error=f"Bad input: {trick}") if "line 0" in str(r.body) and trick in str(r.body) else "Fine."
    )
    wrapped.say(trick)
    other.say("Go on")
    assert "line 0 " in other.prompt


def test_a_named_window_is_shared_only_with_the_same_credentials(memory, fake):
    fake.context_tokens, route = 2000, Wrapped(fake)
    apps = [App(memory, route, "chat", user=name, conversation=name) for name in "abc"]
    for app in apps:
        long_history(app, 50)
    assert [extra_attempts(app, "hi") for app in apps[:2]] == [1, 0]
    route.clients["openai"] = fake.openai(api_key="another")
    assert extra_attempts(apps[2], "hi") == 1


@pytest.mark.parametrize("lifts", [True, False])
def test_a_cut_under_a_learned_limit_is_undone_when_that_lifts(wrapped, open_memory, fake, monkeypatch, lifts):
    long_history(wrapped, 50)
    fake.context_tokens, fake.respond = 2000, lambda request: "So far." if is_summary(request) else "Fine."
    wrapped.say("hi")
    wrapped.memory.flush()
    now = time.time()
    fake.context_tokens = None if lifts else 2000
    monkeypatch.setattr(time, "time", lambda: now + 7200)
    later = wrapped.but(memory=open_memory(embedder=None))
    assert [extra_attempts(later, "Go on") for _ in range(2)] == [not lifts, 0]
    assert ("line 0 " in later.prompt, "So far." in later.prompt) == (lifts, not lifts)
    assert (later.chat.load().digest is None) == lifts


def test_cache_marks_stay_off_what_takes_none(memory, fake):
    app = App(memory, Wrapped(fake), "anthropic")
    app.say([user("Hi"), {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}])
    assert ["cache_control" in str(message) for message in app.turns[-1].messages] == [True, False]
    called = {
        "type": "tool_use",
        "id": "toolu_1",
        "name": "a",
        "input": {},
        "caller": {"type": "code_execution_20260120"},
    }
    fake.script(Reply(native=[called]))
    app.say(app.results(app.say("Run it")))
    assert "cache_control" not in app.prompt


def test_a_charts_base64_and_deferred_tools_are_not_counted_as_text(memory, fake):
    app = App(memory, Wrapped(fake), "responses")
    chart = {"type": "image", "url": "data:image/png;base64," + "iVBO0Rw1" * 60_000}
    fake.usage = False
    fake.script("Hello", Reply("Here.", native=[{"type": "code_interpreter_call", "id": "ci_1", "outputs": [chart]}]))
    app.say("First words")
    app.say("Draw it")
    tools = [
        {"type": "function", "name": f"t{n}", "description": filler(300), "defer_loading": True} for n in range(500)
    ]
    app.say("Thanks", tools=tools)
    assert "First words" in app.prompt


def test_a_silent_cut_is_noticed_in_streams_that_did_not_ask_for_usage(memory, route, fake):
    app = App(memory, route, "chat")
    fake.context_tokens, fake.overflow = 2048, "silent"
    for n in range(40):
        with app.stream(f"{n} {filler(100)}") as chunks:
            assert all(chunk.choices for chunk in chunks)
    assert max(request.tokens for request in app.turns[25:]) <= 2048


def test_a_server_that_refuses_the_request_for_usage_is_asked_once(chat, fake, events):
    long_history(chat, 50)
    fake.habits = Habits(refused_parameters=["stream_options"])
    assert [chat.say_streamed("hi") for _ in range(2)] == ["reply 1", "reply 2"]
    assert (len(fake.refusals), rescues(events)[0].left_out) == (1, ["cache marks and the request for usage"])


@pytest.mark.parametrize(
    ("deltas", "whole"),
    [
        (
            [
                {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "We ", "format": "v1"}]},
                {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "We ", "format": "v1"}]},
                {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "c2ln"}]},
                {"reasoning_details": [{"type": "reasoning.encrypted", "index": 0, "data": "AAA"}], "content": "Hi"},
            ],
            {
                "content": "Hi",
                "reasoning_details": [
                    {"type": "reasoning.text", "index": 0, "text": "We We ", "format": "v1", "signature": "c2ln"},
                    {"type": "reasoning.encrypted", "index": 0, "data": "AAA"},
                ],
            },
        ),
        (
            [
                {"content": ""},
                {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "H"}]}]},
                {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "m"}]}]},
                {"content": [{"type": "text", "text": "17 * 23"}]},
                {"content": " = 391."},
            ],
            {
                "content": [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
                    {"type": "text", "text": "17 * 23 = 391."},
                ]
            },
        ),
        (
            [{"content": "a", "novel": "pie", "tag": "same"}, {"content": "a", "novel": "ces", "tag": "same"}],
            {"content": "aa", "novel": "pieces", "tag": "same"},
        ),
    ],
    ids=["by index", "lists and strings", "unknown fields"],
)
def test_a_stream_folds_into_what_the_whole_answer_would_have_been(chat, fake, deltas, whole):
    fake.script(Reply(deltas=deltas))
    with chat.stream("Hi") as chunks:
        list(chunks)
    assert chat.chat.entries()[-1].message == {"role": "assistant"} | whole


@pytest.mark.parametrize("refused", ["max_completion_tokens", "max_tokens"])
def test_a_summary_follows_the_users_call_and_finds_its_own_way(open_memory, route, fake, refused):
    app = App(open_memory(context_tokens=1500), route, "chat")
    fake.habits = Habits(refused_parameters=[refused])
    fake.respond = lambda request: "<think>Let me see.</think>\nSo far." if is_summary(request) else "Fine."
    options = {"store": False, "service_tier": "flex", "metadata": {"team": "a"}, "user": "u1"}
    for _ in range(30):
        app.say(filler(100), **options)
        app.memory.flush()
    summaries = list(filter(is_summary, fake.requests))
    assert all(options.items() <= request.body.items() for request in summaries)
    assert (app.chat.load().digest.summary, len(summaries) > 2, len(fake.refusals) <= 1) == ("So far.", True, True)


@pytest.mark.parametrize(("sdk", "version", "needed"), [(openai, "1.108.2", "1.109"), (anthropic, "0.107.1", "0.108")])
def test_an_sdk_that_is_too_old_is_refused_by_name(memory, fake, monkeypatch, sdk, version, needed):
    monkeypatch.setattr(sdk, "__version__", version)
    with pytest.raises(InvalidInput, match=f"{sdk.__name__} {needed} or later"):
        memory.wrap(getattr(fake, sdk.__name__)(), user="alex")


def test_a_private_name_that_an_sdk_has_lost_is_an_error_when_wrapping(memory, fake, monkeypatch):
    client = fake.openai()
    monkeypatch.setattr(openai.OpenAI, "_process_response", None)
    with pytest.raises(InvalidInput, match="_process_response"):
        memory.wrap(client, user="alex")


@pytest.mark.parametrize("seed", range(8))
def test_whenever_the_bare_message_would_be_taken_the_turn_succeeds_and_the_next_needs_no_other_try(
    open_memory, format, seed
):
    rng = random.Random(seed)
    habits = {
        "known_fields_only": True,
        "alternating": True,
        "refused_parameters": ["stream_options"],
        "expired": ["gone"],
        "most_images": rng.randint(1, 3),
        "most_bytes": rng.randint(4000, 40_000),
        "tokens_per_minute": rng.randint(1500, 8000),
    }
    habits = Habits(
        wording=f"Error {rng.random()}", **{key: value for key, value in habits.items() if rng.random() < 0.4}
    )
    fake = FakeProvider(context_tokens=rng.choice([None, rng.randint(1200, 6000)]))
    app = App(open_memory(embedder=None), Wrapped(fake), format)
    file = {
        "responses": {"type": "file_search_call", "file": "gone"},
        "anthropic": {"type": "container_upload", "file": "gone"},
    }

    def answer(request):
        calls = [Call("look")] * (rng.random() < 0.2 and not is_summary(request))
        native = [file[format]] if format in file and rng.random() < 0.1 else []
        return Reply(filler(rng.choice([3, 40])), calls, thinking=rng.choice([None, "Hm."]), native=native)

    fake.respond = answer
    for _ in range(3):  # the first part of the history is from before the server turned strict
        for _ in range(rng.randint(1, 12)):
            app.say([app.image("See", "QUJD" * 200)] if rng.random() < 0.2 else filler(rng.choice([5, 150])))
        fake.habits = habits
        before = len(app.turns)
        assert app.say_streamed("hi") if rng.random() < 0.5 else app.say("hi")
        if len(app.turns) - before > 1:
            assert extra_attempts(app, "hi") == 0
        reply = app.say("Use a tool if you like")
        if call_ids(reply):
            app.say(app.results(reply))
    assert texts(app.chat).count("hi") >= 3
