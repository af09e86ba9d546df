"""Where the briefing rides, and how it stays in place as a conversation goes on."""

import time

import httpx2
import pytest
from apps import App, Wrapped, assistant, broken_prefixes, filler, text_of, texts, user
from openai import OpenAI
from servers import Relay

from backstory import AsyncMemory, InvalidInput, StoreError
from backstory.stores import open_store
from backstory.testing import Call, Reply
from backstory.tokens import estimate

ALLERGY = "I'm allergic to cashews."


@pytest.fixture(autouse=True)
def allergy(alex):
    return alex.says(ALLERGY)[0]


@pytest.mark.parametrize("conversation", ["c", None])
def test_it_opens_a_conversation_once_and_is_replayed_in_place(app, open_memory, events, conversation):
    app, history = app.but(conversation=conversation), []
    for number in range(4):
        history += [user(f"Hello {number}")]
        history += [assistant(text_of(app.but(memory=open_memory() if number == 2 else None).say(history)[0]))]
        assert (app.prompt.count("<briefing>"), app.prompt.count(ALLERGY)) == (1, 1)
    assert text_of(app.turns[-1].messages[0]).startswith("<briefing>\nToday is ")
    assert broken_prefixes(app.turns) == 0
    [briefed] = [event for event in events if event.kind == "briefed"]
    assert [hit.text for hit in briefed.hits] == [ALLERGY]
    alex = app.memory.user("alex")
    assert texts(alex.conversation(alex.conversations()[0].id))[::2] == [f"Hello {number}" for number in range(4)]


def test_a_client_that_sends_its_prompts_back_stores_no_briefing(wrapped):
    reply = wrapped.say("Hello")
    wrapped.say([user(text_of(wrapped.turns[0].messages[0])), *reply, user("Go on")])
    assert texts(wrapped.chat) == ["Hello", "reply 1", "Go on", "reply 2"]
    assert wrapped.prompt.count(ALLERGY) == 1


@pytest.mark.parametrize("conversation", ["c", None])
def test_a_provider_that_keeps_the_history_is_briefed_once(memory, fake, conversation):
    app = App(memory, Wrapped(fake), "responses", conversation=conversation)
    answer = app.create("Hello")
    assert ALLERGY in app.prompt
    for text in ("Suggest a nut roast", "And a drink?"):
        answer = app.create(text, previous_response_id=answer.id)
        assert "cashews" not in app.prompt


def test_a_providers_own_conversation_is_briefed_once(memory):
    prompts = []

    def answer(request):
        prompts.append(request.content.decode())
        output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes?"}]}]
        return httpx2.Response(
            200, json={"id": f"resp_{len(prompts)}", "conversation": {"id": "conv_1"}, "output": output}
        )

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = memory.wrap(OpenAI(api_key="unused", base_url="http://127.0.0.1/v1", http_client=http), user="alex")
    for text in ("Hello", "Go on"):
        client.responses.create(model="fake", conversation="conv_1", input=text)
    assert [ALLERGY in prompt for prompt in prompts] == [True, False]


@pytest.mark.parametrize("conversation", ["c", None])
def test_a_fact_from_elsewhere_joins_the_newest_message_and_one_from_here_does_not(wrapped, alex, conversation):
    app, history = wrapped.but(conversation=conversation), [user("I'm vegetarian.")]
    history += [assistant(text_of(app.say(history)[0]))]
    alex.says("I use a wheelchair.", days_ago=0)
    for text in ("Go on", "And then?"):
        history += [user(text)]
        history += [assistant(text_of(app.say(history)[0]))]
        assert [app.prompt.count(fact) for fact in (ALLERGY, "I use a wheelchair.", "I'm vegetarian.")] == [1, 1, 1]
    assert "wheelchair" in text_of(app.turns[1].messages[-1])
    assert broken_prefixes(app.turns) == 0


def test_a_fact_that_changes_elsewhere_is_not_left_alone_in_an_open_conversation(wrapped, alex):
    wrapped.chat.append([user("I work at Siemens."), assistant("Noted.")])
    wrapped.say("Hello")
    alex.says("I just joined Airbus.", days_ago=0)
    wrapped.say("Hello again")
    assert "I just joined Airbus." in text_of(wrapped.turns[-1].messages[-1])


def test_a_new_day_is_told_once(wrapped, monkeypatch):
    wrapped.say("Hello")
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    wrapped.say("Good morning")
    wrapped.say("Well?")
    assert (wrapped.prompt.count("Today is "), broken_prefixes(wrapped.turns)) == (2, 0)


@pytest.mark.parametrize("scope", [{}, {"conversation": None}, {"user": "stranger"}], ids=str)
@pytest.mark.parametrize(("hours", "told"), [(90 * 24, "90 days ago, on"), (9, "9 hours ago, on"), (2, None)])
def test_a_pause_in_a_conversation_is_told_once(wrapped, monkeypatch, scope, hours, told):
    app, history, later = wrapped.but(**scope), [], time.time() + hours * 3600 + 60
    for text in ("My interview is tomorrow.", "Any advice?", "Go on."):
        history += [user(text), assistant(text_of(app.say([*history, user(text)])[-1]))]
        monkeypatch.setattr(time, "time", lambda: later)
    assert (app.prompt.count(f"The previous message was {told or ''}"), broken_prefixes(app.turns)) == (bool(told), 0)


@pytest.mark.parametrize("summarize", [False, lambda previous, transcript: "They talked."], ids=["trim", "summary"])
def test_after_a_cut_it_is_made_afresh_with_what_the_cut_took(wrapped, open_memory, fake, summarize):
    fake.context_tokens = 4000
    app = wrapped.but(memory=open_memory(context_tokens=4000, summarize=summarize))
    app.say("I use a wheelchair.")
    for number in range(120):
        app.say(f"{number} {filler(30)}")
        assert (app.prompt.count(ALLERGY), app.prompt.count("I use a wheelchair.")) == (1, 1)
    assert 0 < broken_prefixes(app.turns) <= 6
    assert fake.refusals == []


def test_a_cut_in_a_tool_loop_leaves_it_on_the_message_being_worked_on(wrapped, open_memory, fake):
    app = wrapped.but(memory=open_memory(context_tokens=3000, summarize=False))
    app.say("Hello")
    fake.respond = lambda request: Reply(calls=[Call("read", {})])
    reply = app.say("Read everything")
    for _ in range(40):
        reply = app.say(app.results(reply, filler(100)))
        assert app.prompt.count(ALLERGY) == 1
    assert 0 < broken_prefixes(app.turns) <= 4


@pytest.mark.parametrize(
    ("settings", "most"), [({}, 700), ({"briefing_tokens": 200}, 200), ({"context_tokens": 2048}, 180)]
)
def test_it_keeps_to_its_share(person, forty_facts, settings, most):
    alex = person(name="sam", **settings)
    alex.says(*forty_facts)
    alex.chat(filler(900), filler(900), days_ago=1)
    alex.memory.flush()
    text = alex.user.briefing().text
    assert most * 0.8 < estimate(text) <= most
    assert "cashews" in text


@pytest.mark.parametrize("settings", [{"briefing_tokens": 0}, {"recall": False}])
def test_it_can_be_turned_off(wrapped, open_memory, settings):
    app = wrapped.but(memory=open_memory(**settings))
    app.say("Hello")
    assert [text_of(message) for message in app.turns[0].messages] == ["Hello"]
    assert app.memory.user("alex").briefing().status == "skipped"


@pytest.mark.parametrize("who", [None, "newcomer"])
def test_there_is_none_when_nothing_is_known(wrapped, who):
    wrapped.but(user=None, conversation="earlier").say(ALLERGY)
    wrapped.but(user=who).say("Hello")
    assert [text_of(message) for message in wrapped.turns[-1].messages] == ["Hello"]
    assert wrapped.memory.user(who).profile() == []


@pytest.mark.parametrize(
    "bad",
    [{"briefing_tokens": -1}, {"timezone": "Mars/Olympus"}, {"timezone": "../x"}, {"timezone": ""}, {"timezone": 2}],
)
def test_a_bad_setting_is_refused_by_name(open_memory, bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        open_memory(**bad)


class Failing:
    """A store whose profile cannot be read."""

    def __init__(self, url, fault):
        self._store, self._fault = open_store(url), fault
        self.commit, self.owner, self.shelves = self._store.commit, self._store.owner, self._store.shelves
        self.scrub, self.close = self._store.scrub, self._store.close

    def read(self, shelf, *, keys=(), **options):
        if "profile" in keys:
            self._fault()
        return self._store.read(shelf, keys=keys, **options)


def broken():
    raise StoreError("broken")


@pytest.mark.parametrize("fault", [broken, lambda: time.sleep(2)], ids=["error", "late"])
def test_it_fails_open(wrapped, open_memory, tmp_path, events, fault):
    wrapped.memory.flush()
    app = wrapped.but(memory=open_memory(Failing(tmp_path / "memory.db", fault), recall_timeout=0.3))
    app.say("Hello")
    assert [text_of(message) for message in app.turns[0].messages] == ["Hello"]
    assert "briefing" in {event.part for event in events if event.kind == "degraded"}


def test_a_new_process_briefs_without_reading_the_history(alex, open_memory, tmp_path):
    class Counting(Failing):
        rows = 0

        def read(self, shelf, **options):
            snapshot = self._store.read(shelf, **options)
            self.rows += len(snapshot.rows) + sum(map(len, snapshot.spans))
            return snapshot

    alex.chat(*[f"Message {number}" for number in range(1000)])
    alex.memory.flush()
    store = Counting(tmp_path / "memory.db", None)
    assert ALLERGY in open_memory(store).user("alex").briefing().text
    assert store.rows < 50


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_warm_turn_waits_for_two_round_trips_and_five_follow_it(person, fresh_url, kind):
    with Relay(fresh_url(kind)) as relay:
        alex, counts = person(relay.url), []
        alex.says(ALLERGY)
        for number in range(5):
            alex.memory.flush()
            before = relay.round_trips
            with alex.user.conversation("c").turn(f"What is {number} squared?") as turn:
                loaded = relay.round_trips
                turn.finish("A square.")
            alex.memory.flush()
            counts.append((loaded - before, relay.round_trips - loaded))
    assert counts[2:] == [(1, 6)] * 3


@pytest.mark.anyio
async def test_the_async_handles_have_it_too(tmp_path):
    async with AsyncMemory(tmp_path / "memory.db", recall_timeout=30) as memory:
        alex = memory.user("alex")
        [fact] = await alex.profile()
        async with alex.conversation("c").turn("Hello", timezone="Asia/Tokyo") as turn:
            assert fact.text in turn.briefing.text
        await alex.dismiss(fact.id)
        assert fact.text not in (await alex.briefing()).text
