"""A visitor logs in, and their anonymous conversation becomes theirs."""

from itertools import count

import pytest
from apps import App, Wrapped, assistant, texts, user
from traces import stored_bytes

from backstory import AccessDenied, AsyncMemory, StoreError
from backstory.stores import open_store

SAID = [user("I am allergic to peanuts."), assistant("Noted."), user("Where is my parcel?"), assistant("On its way.")]


class Dying:
    """A store written to the documented protocol, whose process dies after so many commits."""

    def __init__(self, store, commits):
        self._store, self.commits = store, commits
        self.read, self.owner, self.shelves, self.scrub = store.read, store.owner, store.shelves, store.scrub

    def commit(self, shelf, commit):
        self.commits -= commit.durable
        if self.commits < 0:
            raise StoreError("killed")
        return self._store.commit(shelf, commit)

    def close(self):
        self._store.close()


def test_the_conversation_moves_whole_and_the_visitor_loses_it(open_memory, store_url, fake):
    memory = open_memory(store_url)
    visitor, alex = App(memory, Wrapped(fake), "chat", user=None), memory.user("alex")
    assert alex.search("peanuts") == []
    entries = visitor.chat.append(SAID)
    visitor.chat.update(title="Parcel")
    digest = visitor.chat.compact(visitor.chat.load(), "A parcel is on its way.", "model")

    chat = alex.adopt("c")
    assert (chat.entries(), chat.load().digest) == (entries, digest)
    assert [(info.id, info.title) for info in alex.conversations()] == [("c", "Parcel")]
    assert alex.search("peanuts")[0].id == entries[0].id
    assert [fact.text for fact in alex.profile()] == ["I am allergic to peanuts."]
    for denied in (
        visitor.chat.entries,
        visitor.chat.erase,
        lambda: visitor.say("Hi"),
        lambda: memory.user("sam").adopt("c"),
    ):
        with pytest.raises(AccessDenied):
            denied()

    visitor.but(user="alex").say([*SAID, user("Thanks")])
    assert texts(alex.adopt("c"))[4:] == ["Thanks", "reply 1"]
    chat.erase()
    assert [entry.seq for entry in chat.append("Anew")] == [7]


def test_only_an_anonymous_conversation_can_be_adopted(memory):
    memory.user("sam").conversation("sams").append(SAID)
    memory.user(None).conversation("c").append(SAID)
    with pytest.raises(AccessDenied):
        memory.user("alex").adopt("sams")
    with pytest.raises(AccessDenied):
        memory.user(None).adopt("c")
    assert memory.user("alex").adopt("never used").entries() == []
    assert memory.namespace("other").user("alex").adopt("c").entries() == []
    assert (memory.users(), len(memory.user(None).conversation("c").entries())) == (["sam"], 4)


def test_the_visitors_turn_in_flight_is_refused_and_keeps_its_reply(memory):
    visitor = memory.user(None).conversation("c")
    visitor.append(SAID)
    with visitor.turn("One more thing") as turn:
        memory.user("alex").adopt("c")
        with pytest.raises(AccessDenied) as refused:
            turn.finish("Yes?")
    assert (refused.value.reply, len(memory.user("alex").conversation("c").entries())) == ("Yes?", 4)


def test_what_the_visitor_erased_is_not_stored_by_a_resend_after_the_login(memory, fake):
    visitor = memory.user(None)
    visitor.forget(visitor.conversation("c").append(SAID)[2].id)
    app = App(memory, Wrapped(fake), "chat")
    memory.user("alex").adopt("c")
    app.say(SAID[:3])
    assert "Where is my parcel?" not in texts(app.chat)


@pytest.mark.parametrize("then", ["read", "adopt", "erase"])
def test_a_kill_at_any_point_loses_nothing_and_leaves_no_copy(open_memory, tmp_path, then):
    for commits in count():
        path = str(tmp_path / f"{commits}.db")
        memory = open_memory(path, recall=False)
        entries = memory.user(None).conversation("c").append(SAID)
        try:
            open_memory(Dying(open_store(path), commits), recall=False).user("alex").adopt("c")
            break
        except StoreError:
            alex = memory.user("alex")
        if not commits:
            assert memory.user(None).conversation("c").entries() == entries
            continue
        if then != "erase":
            assert (alex.adopt("c") if then == "adopt" else alex.conversation("c")).entries() == entries
        assert alex.erase().entries == 4
        assert b"peanuts" not in stored_bytes(path)
    assert commits == 5


@pytest.mark.anyio
async def test_the_async_twins():
    async with AsyncMemory("memory://", recall=False) as memory:
        entries = await memory.user(None).conversation("c").append(SAID)
        chat = await memory.user("alex").adopt("c")
        assert await chat.versions(2) == entries[1:2]
