"""What each kind of erasure removes, and what it leaves, on every durable store."""

from datetime import UTC, datetime, timedelta

import pytest
from apps import App, Wrapped, assistant, filler, texts, user
from traces import stored_bytes

from backstory import AccessDenied, Erased, InvalidInput
from backstory.integrations.tools import MemoryTools
from backstory.testing import Call, Reply

SECRET = "zanzibar7731"
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def memory(open_memory, durable_url):
    return open_memory(durable_url)


@pytest.fixture
def app(memory, fake):
    return App(memory, Wrapped(fake), "chat")


@pytest.fixture
def held(memory, durable_url):
    """Tells which of the words are anywhere in the store, once background work is over."""

    def held(*words):
        memory.flush()
        everything = stored_bytes(durable_url)
        return [word for word in words if word.encode() in everything]

    return held


def copying_summary(previous, transcript):
    return f"They spoke{f' of {SECRET}' * (SECRET in f'{previous}{transcript}')}."


def test_a_forgotten_message_leaves_summaries_recall_other_processes_and_the_disk(open_memory, durable_url, fake, held):
    first, second = (open_memory(durable_url, context_tokens=1500, summarize=copying_summary) for _ in range(2))
    app = App(first, Wrapped(fake), "chat")
    for text in ("Good morning to you", f"My bicycle lock code is {SECRET}", *[filler(120)] * 12):
        app.say(text)
        first.flush()
    assert SECRET in app.chat.load().digest.summary
    elsewhere = app.but(second, conversation="other")
    elsewhere.say("What is my bicycle lock code?")
    assert SECRET in elsewhere.prompt
    app.but(second).say("Go on")
    assert SECRET in app.prompt

    erased = first.user("alex").forget(app.chat.entries()[2].id)
    assert (erased.entries, erased.digests > 0) == (1, True)
    assert held(SECRET, "Good morning") == ["Good morning"]
    fake.requests.clear()
    for memory in (second, first):
        assert all(SECRET not in hit.text for hit in memory.user("alex").search(f"bicycle lock code {SECRET}"))
        for conversation in ("c", "other", "new"):
            app.but(memory, conversation=conversation).say("What is my bicycle lock code?")
        memory.flush()
    assert all(SECRET not in str(request.body) for request in fake.requests)
    assert app.chat.load().digest.summary == "They spoke."
    assert held(SECRET) == fake.refusals == []


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    ("format", "block"),
    [
        ("anthropic", {"type": "compaction", "content": f"The code is {SECRET}."}),
        ("responses", {"type": "compaction", "id": "cmp_1", "encrypted_content": SECRET}),
    ],
)
def test_forgetting_reaches_a_providers_compaction_block(app, held, format, block):
    app = app.but(format=format)
    app.fake.script("Noted.", Reply("Carrying on.", native=[block]))
    history = []
    for text in (f"My code is {SECRET}", "More"):
        history += [user(text), *app.say(text)]
    app.memory.user("alex").forget(app.chat.entries()[0].id)
    app.say([*history, user("Go on")])
    assert SECRET not in app.prompt
    assert "Carrying on." in app.prompt
    assert held(SECRET) == app.fake.refusals == []


def test_forgetting_an_unknown_id_is_told_apart(memory):
    alex = memory.user("alex")
    [entry], note = alex.conversation("c").append("one"), alex.remember("two")
    assert (alex.forget(entry.id), alex.forget(note.id)) == (Erased(entries=1), Erased(notes=1))
    for unknown in (entry.id, note.id, entry.id + "0", "0" * 24 + "-1", "nonsense", "log/"):
        assert not alex.forget(unknown)
    with pytest.raises(InvalidInput):
        alex.forget("")


def test_forgetting_a_message_takes_the_copies_that_regenerating_set_aside(app, held):
    history = [user("Good morning"), *app.say("Good morning"), user(f"My code is {SECRET}")]
    for _ in range(3):
        app.say(history)
    assert app.memory.user("alex").forget(app.chat.entries()[2].id) == Erased(entries=3)
    assert texts(app.chat) == ["Good morning", "reply 1", "reply 4"]
    assert held(SECRET) == []


def test_forgetting_a_note_takes_the_ones_that_it_superseded(app, held):
    alex = app.memory.user("alex")
    oslo, _, lima = (
        alex.remember(f"I live in {city}", key="home-town", pinned=True) for city in ("Oslo", "Rome", "Lima")
    )
    app.say("Hello")
    assert "Lima" in app.prompt
    assert alex.forget(oslo.id) == Erased(notes=1)
    assert held("Oslo", "Rome", "Lima") == ["Rome", "Lima"]
    assert alex.forget(lima.id) == Erased(notes=2)
    app.say("Where do I live?")
    assert "Lima" not in app.prompt
    assert held("Rome", "Lima", "home-town") == alex.notes() == []


@pytest.mark.parametrize("owner", ["alex", None])
def test_an_erased_conversation_keeps_only_its_owner_and_its_count(memory, held, owner):
    chat = memory.user(owner).conversation("divorce-papers")
    chat.append([user(SECRET), assistant("I see")], speaker="Marguerite")
    chat.update(title="Solicitors", metadata={"case": "Whitcombe"})
    chat.compact(chat.load(), "A sad business", "summariser")
    memory.user(owner).conversation("kept").append("Recipes")
    words = ("divorce-papers", SECRET, "Marguerite", "Solicitors", "Whitcombe", "A sad business")
    assert held(*words) == list(words)

    assert chat.erase() == Erased(conversations=1, entries=2, digests=1)
    assert held(*words, "Recipes") == ["Recipes"]
    assert (chat.entries(), chat.load().digest, chat.erase()) == ([], None, Erased())
    assert "divorce-papers" not in [info.id for info in memory.user(owner).conversations()]
    with pytest.raises(AccessDenied):
        memory.user("sam").conversation("divorce-papers").append("Mine now")
    assert [entry.seq for entry in chat.append("Again")] == [3]


def test_an_erased_user_leaves_no_name_and_others_are_untouched(app, open_memory, durable_url, held):
    app, other_process = app.but(user="alex@example.com", conversation="diary"), open_memory(durable_url)
    alex = app.memory.user("alex@example.com")
    app.say(f"My locker code is {SECRET}")
    app.but(conversation=None).say("I keep bees")
    alex.remember("Allergic to walnuts", pinned=True, tags=["medical"])
    app.but(user="sam", conversation="sams").say("My locker code is 4471")
    assert other_process.user(alex.id).search("locker code")

    assert alex.erase() == Erased(conversations=2, entries=4, notes=1)
    assert held(alex.id, "diary", SECRET, "keep bees", "walnuts", "medical", "code is 4471") == ["code is 4471"]
    assert other_process.users() == ["sam"]
    assert other_process.user(alex.id).search("locker code bees walnuts") == alex.conversations() == alex.notes() == []
    assert not alex.erase()
    app.but(other_process).say("What is my locker code?")
    assert app.turns[-1].messages == [user("What is my locker code?")]
    assert [entry.seq for entry in app.chat.entries()] == [3, 4]
    assert other_process.users() == [alex.id, "sam"]


def test_erasing_a_speaker_leaves_the_rest_of_the_group(app, held):
    for conversation in ("c", "d"):
        app.but(conversation=conversation, speaker="Marguerite").say(f"My code is {SECRET}")
        app.but(conversation=conversation, speaker="Bo").say("Pizza tonight?")
    app.chat.compact(app.chat.load(), f"The code is {SECRET}", "summariser")
    assert app.memory.user("alex").erase(speaker="Marguerite") == Erased(entries=2, digests=1)
    assert texts(app.chat) == ["reply 1", "Pizza tonight?", "reply 2"]
    app.but(conversation="d").say("What is the code?")
    assert SECRET not in app.prompt
    assert held(SECRET, "Marguerite") == []


def test_erasing_a_namespace_leaves_the_others(memory, held):
    tenant = memory.namespace("acme-corp")
    spaces = {"outer": memory, "tenant": tenant, "inner": tenant.namespace("inner")}
    for name, space in spaces.items():
        space.user(f"user-of-{name}").conversation("c").append(f"said-in-{name}")
        space.user(None).conversation("d").append(f"whispered-in-{name}")
    assert tenant.erase() == Erased(conversations=2, entries=2)
    for start in ("user-of", "said-in", "whispered-in"):
        assert held(*(f"{start}-{name}" for name in spaces), "acme-corp") == [f"{start}-outer", f"{start}-inner"]
    assert tenant.users() == []


def test_sweep_takes_idle_conversations_and_expired_notes(memory, held):
    alex, soon = memory.user("alex"), datetime.now(UTC) + timedelta(days=1)
    alex.conversation("old").append("stale talk", at=LONG_AGO)
    memory.user(None).conversation("nobodys").append("stale whisper", at=LONG_AGO)
    alex.conversation("revived").append("early talk", at=LONG_AGO)
    alex.conversation("revived").append("late talk")
    memory.namespace("tenant").user("alex").conversation("old").append("tenant talk", at=LONG_AGO)
    alex.remember("first hotel", key="hotel")
    alex.remember("second hotel", key="hotel", expires=LONG_AGO)
    kept = [alex.remember("old note", at=LONG_AGO), alex.remember("due tomorrow", expires=soon)]

    assert memory.sweep() == Erased(notes=2)
    assert memory.sweep(idle=timedelta(days=30)) == Erased(conversations=2, entries=2)
    assert held("stale talk", "stale whisper", "hotel", "early talk", "tenant talk") == ["early talk", "tenant talk"]
    assert alex.notes() == kept
    assert not memory.sweep(idle=timedelta(days=30))


@pytest.mark.parametrize("how", ["forget", "erase", "note"])
def test_erasure_reaches_a_models_own_search_results(wrapped, fake, held, how):
    alex = wrapped.memory.user("alex")
    tools, source = MemoryTools(alex), alex.conversation("source")
    secret = f"My locker code is {SECRET}"
    kept = alex.remember(secret) if how == "note" else source.append(secret)[0]
    for conversation in ("c", "c", "d"):
        app = wrapped.but(conversation=conversation)
        fake.script(Reply(calls=[Call("search", {"query": "locker code"})]))
        app.say(tools.results(app.say("Look it up"), app.format))
    assert SECRET in app.prompt
    erased = source.erase() if how == "erase" else alex.forget(kept.id)
    assert erased.entries + erased.notes == 1 + 3 * 2  # each search is a call and a result
    app.say("And now?")
    assert SECRET not in app.prompt
    assert not held(SECRET)
