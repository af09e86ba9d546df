"""Memory, User and Conversation, without a model."""

import asyncio
import inspect
from datetime import UTC, datetime, timedelta

import pytest
from apps import assistant, texts, user

import backstory
from backstory import AccessDenied, AsyncMemory, Conflict, InvalidInput, Memory

THEN = datetime(2020, 5, 17, 9, 30, 1, 123456, UTC)


@pytest.fixture
def memory(open_memory, store_url):
    return open_memory(store_url)


def test_entries_keep_the_providers_json_and_page_backwards(memory):
    chat = memory.user("alex").conversation("c")
    message = {"role": "user", "content": "hi", "name": "Ana", "unknown": {"nested": [1, 2.5, None]}}
    [entry] = chat.append([message], at=THEN)
    assert (entry.seq, entry.message, entry.format, entry.at, entry.speaker) == (1, message, "chat", THEN, "Ana")
    assert chat.entries() == [entry]
    chat.append([user(str(n)) for n in range(2, 400)])
    assert [entry.seq for entry in chat.entries(limit=3)] == [397, 398, 399]
    assert [entry.seq for entry in chat.entries(limit=200, before=200)] == list(range(1, 200))
    assert chat.entries(limit=0) == chat.entries(before=1) == []


def test_expect_turns_a_race_into_a_conflict(memory):
    chat = memory.user("alex").conversation("c")
    chat.append([user("one")], expect=0)
    with pytest.raises(Conflict, match="it is 1"):
        chat.append([user("two")], expect=0)
    assert texts(chat) == ["one"]


def test_the_first_write_claims_an_id_within_its_namespace(memory):
    assert memory.user("sam").conversation("c").load().tail == []
    memory.user("alex").conversation("c").append([user("mine")])
    for intruder in ("sam", None):
        chat = memory.user(intruder).conversation("c")
        for act in (chat.load, chat.entries, chat.erase, chat.update, lambda chat=chat: chat.append([user("x")])):
            with pytest.raises(AccessDenied, match="another caller"):
                act()
    memory.namespace("tenant").user("sam").conversation("c").append([user("elsewhere")])
    assert (memory.users(), memory.namespace("tenant").users()) == (["alex"], ["sam"])
    assert memory.namespace("tenant").user("alex").search("mine") == []


def test_the_anonymous_caller_has_nothing_across_conversations(memory):
    nobody = memory.user(None)
    nobody.conversation("c").append([user("My locker code is 4471")])
    assert nobody.conversations() == nobody.notes() == nobody.search("locker") == memory.users() == []
    assert nobody.recall("What is my locker code?").text == ""
    for act in (nobody.erase, lambda: nobody.remember("x")):
        with pytest.raises(AccessDenied, match="anonymous"):
            act()
    with pytest.raises(AccessDenied):
        memory.user("alex").conversation("c").entries()


def test_conversations_are_listed_newest_first_in_pages(memory):
    alex = memory.user("alex")
    for n in range(5):
        alex.conversation(f"c{n}").append([user("hi")], at=THEN + timedelta(days=n // 2))
    alex.conversation("c4").update(title="Trip", metadata={"tab": 2})
    alex.conversation("c4").update(title="The trip")
    first = alex.conversations(limit=2)
    assert first[0] == backstory.ConversationInfo("c4", "The trip", THEN + timedelta(days=2), {"tab": 2})
    assert [chat.id for chat in first + alex.conversations(before=first[-1])] == ["c4", "c3", "c2", "c1", "c0"]
    assert [chat.id for chat in alex.conversations(before=first[-1].updated_at)] == ["c1", "c0"]


def test_notes_supersede_by_key_expire_and_are_bounded_when_pinned(memory):
    alex = memory.user("alex")
    alex.remember("I live in Oslo", key="city", pinned=True)
    lima = alex.remember("I live in Lima", key="city", tags=["home"], pinned=True)
    alex.remember("I lived in Rome", key="city", at=THEN)
    alex.remember("I live in a hotel this week", expires=THEN)
    assert alex.notes() == [lima]
    assert [hit.text for hit in alex.search("live")] == [hit.text for hit in alex.recall("hi").hits] == [lima.text]
    with pytest.raises(InvalidInput, match="pinned notes"):
        alex.remember("x" * 1990, pinned=True)


def test_a_turn_by_hand_stores_only_when_it_is_finished(memory):
    chat = memory.user("alex").conversation("c")
    with chat.turn([user("dropped")]):
        pass
    for reply in ("a string", assistant("a message"), [assistant("a list")]):
        with chat.turn([{"role": "system", "content": "Be brief."}, user("hi")]) as turn:
            turn.messages[-1]["content"] = "changed by the caller"
            turn.finish(reply)[0].message.clear()
    assert texts(chat) == ["hi", "a string", "hi", "a message", "hi", "a list"]
    assert [message["content"] for message in turn.messages[:3]] == ["Be brief.", "hi", "a string"]
    with pytest.raises(InvalidInput, match="over"):
        turn.finish("twice")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": "hi"}, "role"),
        ({"role": "robot", "content": "hi"}, "robot"),
        ({"role": "tool", "content": "hi"}, "tool_call_id"),
        ({"role": "user", "content": 5}, "shape"),
        ({"role": "user", "content": [{"type": "text", "text": None}]}, "shape"),
        ({"role": "user", "content": "hi", "extra": object()}, "not JSON"),
        (5, "JSON object"),
    ],
)
def test_a_bad_message_is_refused_by_cause_and_nothing_is_written(open_memory, fake, message, cause):
    memory = open_memory()
    chat = memory.user("alex").conversation("c")
    with pytest.raises(InvalidInput, match=cause):
        chat.append([user("fine"), message])
    with pytest.raises(InvalidInput, match=cause):
        memory.wrap(fake.openai(), user="alex", conversation="c").chat.completions.create(model="m", messages=[message])
    assert chat.entries() == memory.users() == fake.requests == []


@pytest.mark.parametrize(
    "settings",
    [{"store": "ftp://x"}, {"context_tokens": 0}, {"summarize": True}, {"recall_timeout": -1}, {"embedder": 5}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InvalidInput):
        Memory(**{"store": "memory://"} | settings)


def test_the_none_store_remembers_nothing_and_every_call_succeeds(open_memory, fake):
    memory = open_memory("none://")
    alex, client = memory.user("alex"), memory.wrap(fake.openai(), user="alex", conversation="c")
    for _ in range(2):
        client.chat.completions.create(model="m", messages=[user("My locker code is 4471")])
        alex.remember("My locker code is 4471", pinned=True)
        alex.conversation("c").append([user("hi")], expect=7, after=3)
        memory.flush()
    chat = alex.conversation("c")
    chat.compact(chat.load(), "nothing", "mine")
    assert fake.requests[-1].messages == [user("My locker code is 4471")]
    assert chat.entries() == alex.notes() == alex.search("locker") == alex.conversations() == []
    assert not alex.erase()


def test_a_listener_that_raises_breaks_no_call(open_memory, caplog):
    chat = open_memory(on_event=lambda _: 1 / 0).user("alex").conversation("c")
    assert len(chat.append([user("hi")])) == 1
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("name", ["Memory", "User", "Conversation", "Turn"])
def test_the_async_front_has_every_name(name):
    def public(kind):
        return {name for name, _ in inspect.getmembers(getattr(backstory, kind)) if not name.startswith("_")}

    assert public(name) <= public("Async" + name)


def test_the_async_front_awaits_the_same_behaviour(store_url, fake):
    async def use():
        async with AsyncMemory(store_url, embedder=None, recall_timeout=30) as root:
            memory = root.namespace("tenant")
            alex, team = memory.user("alex"), memory.user("team")
            await team.remember("The locker code is 4471")
            async with alex.conversation("c").turn("hello") as turn:
                await turn.finish(f"You sent {len(turn.messages)}")
            client = memory.wrap(fake.async_openai(), user="alex", conversation="c", also=[team])
            await client.chat.completions.create(model="m", messages=[user("What is the locker code?")])
            return await memory.users(), len(await alex.conversation("c").entries())

    assert asyncio.run(use()) == (["alex", "team"], 4)
    assert all(part in str(fake.requests[0].messages) for part in ("You sent 1", "4471"))


def test_a_search_after_close_still_searches_everything(open_memory):
    open_memory().user("alex").remember("Keeps bees")
    memory = open_memory()
    memory.close()
    assert [hit.text for hit in memory.user("alex").search("bees")] == ["Keeps bees"]
