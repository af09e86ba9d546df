"""Every prompt fits the window, is valid, and extends the one before it."""

import json

import pytest
from apps import FORMATS, App, Wrapped, assistant, broken_prefixes, filler, is_summary, prompt_of, texts, user
from proxied import ROUTES

from backstory import InvalidInput
from backstory.testing import Call, Reply

TEXTS = {
    "english": filler(60),
    "chinese": "我们今天去公园散步，天气非常好。" * 6,
    "code": "for (int i=0; i<n; ++i) { x[i] += a*y[i]; }\n" * 6,
}


def test_a_cut_at_every_position_leaves_a_valid_prompt(wrapped, open_memory, fake):
    for size in (5, 20_000, 5):
        fake.script(Reply("Looking.", [Call("a"), Call("b")], thinking="hm"), Reply(calls=[Call("c")], thinking="so"))
        wrapped.say(wrapped.results(wrapped.say(wrapped.results(wrapped.say("go"), filler(size)))))
    stored = [entry.message for entry in wrapped.chat.entries()]
    for cut in range(1, len(stored)):
        app = wrapped.but(conversation=f"cut-{cut}", context_tokens=3000, user=None)
        app.chat.append(stored[:cut], format=app.format)
        app.chat.compact(app.chat.load(), "Earlier.", "mine")
        app.chat.append(stored[cut:], format=app.format)
        app.say("and now?")
        assert app.turns[-1].tokens < 3000
    for ceiling in range(200, 700, 25):
        wrapped.but(context_tokens=ceiling, save=False).say("and now?")
    assert fake.refusals == []


def test_an_oversized_result_is_clipped_visibly_and_kept_whole_in_the_log(app, open_memory, fake):
    app = app.but(memory=open_memory(context_tokens=3000, summarize=False))
    fake.script(Reply(calls=[Call("read")]))
    result = f"START {filler(20_000)} END"
    app.say(app.results(app.say("read it"), result))
    app.say("thanks")
    assert all(part in app.prompt for part in ("START", "clipped", "END"))
    assert result in str(app.chat.entries()[2].message)
    assert broken_prefixes(app.turns) == 0


def test_a_newest_message_over_the_threshold_is_sent_whole_or_clearly_refused(wrapped, open_memory, fake):
    app = wrapped.but(memory=open_memory(context_tokens=1000, summarize=False))
    app.say("hello")
    app.say(filler(780))
    assert filler(780) in app.prompt
    with pytest.raises(InvalidInput, match="context_tokens is 1,000"):
        app.say(filler(2000))
    app.say("still here?")
    assert len(fake.requests) == len(app.chat.entries()) / 2 == 3


@pytest.mark.parametrize("text", TEXTS)
def test_fifty_streamed_turns_on_a_tiny_budget_with_no_usage_figures(wrapped, open_memory, fake, events, text):
    fake.context_tokens, fake.usage = 1200, False
    app = wrapped.but(memory=open_memory(context_tokens=1200, summarize=False))
    for n in range(50):
        app.say_streamed(f"{n} {TEXTS[text]}", system="Be brief.")
        assert app.prompt.count("Be brief.") == 1
    assert (fake.refusals, len(fake.requests)) == ([], 50)
    assert 1 <= broken_prefixes(app.turns) == sum(event.kind == "trimmed" for event in events) <= 20


def test_a_trim_is_stored_so_another_process_extends_the_same_prompt(wrapped, open_memory, events):
    app = wrapped.but(memory=open_memory(context_tokens=1000, summarize=False))
    while not any(event.kind == "trimmed" for event in events):
        app.say(filler(60))
    app.but(memory=open_memory(context_tokens=1000, summarize=False)).say("thanks")
    assert broken_prefixes(app.turns[-2:]) == 0


def test_tools_and_the_replys_cap_count_against_the_ceiling(memory, fake):
    app = App(memory, Wrapped(fake), "chat", context_tokens=3000)
    tools = [{"type": "function", "function": {"name": "a", "description": filler(600)}}]
    for _ in range(30):
        app.say(filler(60), tools=tools, max_tokens=1000)
    assert 1400 < max(request.tokens for request in app.turns) <= 2000


def test_a_first_request_that_is_over_the_window_is_trimmed_and_stored_whole(app, open_memory, fake):
    fake.context_tokens = 1000
    app = app.but(memory=open_memory(context_tokens=1000, summarize=False))
    app.say([*(m for n in range(50) for m in (user(f"{n} {filler(30)}"), assistant(f"ok {n}"))), user("last")])
    assert (fake.refusals, len(app.chat.entries())) == ([], 102)


def test_the_estimate_corrects_itself_from_reported_usage(memory):
    chat, sizes = memory.user("alex").conversation("c"), []
    for _ in range(400):
        with chat.turn(filler(200)) as turn:
            sizes.append(len(json.dumps(turn.messages)) * 2 // 3)  # a tokenizer three times as greedy as usual
            turn.finish("ok", prompt_tokens=sizes[-1])
    assert 70_000 < max(sizes) < 100_000


@pytest.mark.parametrize("streamed", [False, True])
def test_an_overflow_teaches_the_limit_and_is_retried_once(app, fake, streamed):
    # Each wording meets every format and every route, and comes both streamed and not.
    styles = ["openai", "anthropic", "bedrock", "gemini", "vllm", "llama.cpp"]
    format, route = FORMATS.index(app.format), ROUTES.index(type(app.route))
    fake.context_tokens, fake.overflow = 2048, styles[(format + route) % 3 + 3 * ((format + streamed) % 2)]
    fake.respond = lambda request: "So far." if is_summary(request) else "Go on."
    for n in range(14):
        if streamed:
            assert app.say_streamed(f"{n} {filler(250)}") == "Go on."
        else:
            app.say(f"{n} {filler(250)}")
    assert 1 <= sum(bool(request.refused) for request in app.turns) <= 2
    assert texts(app.chat)[1::2] == ["Go on."] * 14


@pytest.mark.parametrize("style", ["bedrock", "llama.cpp"])
def test_a_history_far_over_an_unknown_window_gets_through_on_the_retry(wrapped, fake, style):
    fake.context_tokens, fake.overflow = 2048, style
    wrapped.chat.append([user(filler(60)), assistant("ok")] * 200)
    wrapped.say("hello")
    assert len(wrapped.turns) == 2


def test_a_server_that_cuts_silently_has_told_its_limit(wrapped, fake):
    fake.context_tokens, fake.overflow = 2048, "silent"
    for n in range(60):
        wrapped.say(f"{n} {filler(100)}")
    assert max(request.tokens for request in wrapped.turns) < 2048 * 1.3
    assert max(request.tokens for request in wrapped.turns[25:]) <= 2048


class TestAnthropic:
    @pytest.fixture
    def claude(self, open_memory, fake):
        fake.respond = lambda request: "So far." if is_summary(request) else Reply("Go on.", thinking="pondering")
        return App(open_memory(context_tokens=1500), Wrapped(fake), "anthropic")

    @pytest.mark.parametrize("change", ["none", "system", "tools", "edit", "forget", "compact", "trim", "source"])
    def test_thinking_stays_valid_without_a_refusal(self, claude, open_memory, fake, change):
        alex, options = claude.memory.user("alex"), {}
        note = alex.remember("Call me Lex", pinned=True)
        for _ in range(3):
            claude.say("hello")
        match change:
            case "system":
                options = {"system": "Changed."}
            case "tools":
                options = {"tools": [{"name": "new", "input_schema": {"type": "object"}}]}
            case "edit":
                claude.but(after=4).say("edited")
            case "forget":
                alex.forget(claude.chat.entries()[2].id)
            case "compact":
                history = claude.chat.load()
                claude.say("hello")
                claude.chat.compact(history, "Greetings.", "mine")
            case "trim":
                claude.but(context_tokens=200).say(filler(30))
            case "source":
                alex.forget(note.id)
        claude.say("one", **options)
        claude.memory.flush()
        claude.say("two", **options)
        claude.but(memory=open_memory(context_tokens=1500)).say("three", **options)
        assert fake.refusals == []
        assert claude.turns[-1].extends(claude.turns[-2])
        assert claude.prompt.count("pondering") == {"none": 5, "edit": 5}.get(change, 2) or change == "trim"

    def test_a_refused_signature_drops_thinking_for_good(self, claude, fake):
        claude.say("one")
        fake.script(Reply(status=400, error="messages.1.content.0: Invalid `signature` in `thinking` block"))
        claude.say("two")
        claude.say("three")
        assert [prompt_of(request).count("pondering") for request in claude.turns] == [0, 1, 0, 1]

    def test_history_is_cached_by_default_within_four_marks(self, claude):
        mark = {"type": "ephemeral", "ttl": "1h"}
        marked = {"type": "text", "text": "hello", "cache_control": mark}
        claude.say("plain")
        assert claude.turns[-1].messages[-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
        for _ in range(6):
            claude.say([user([marked])])
        assert claude.prompt.count("cache_control") == 1
        assert claude.turns[-1].messages[-1]["content"][-1]["cache_control"] == mark
        claude.say("no mark is free", system=[marked] * 4)
        assert claude.prompt.count("cache_control") == 4
