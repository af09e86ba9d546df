"""A large user's index loads from packs, and finds just what it would without them."""

import pytest
from apps import assistant, user
from traces import stored_bytes

from backstory.engine import binding_of
from backstory.recall.index import backlog, batch
from backstory.stores import Commit, Span

QUERIES = ("walrus 7 3", "Where is the walrus?", "figurine on shelf 11", "zanzibar7731")
PACKS = Span("pack/", "pack/~")


@pytest.fixture(params=[None, "a key that only the tests know"], ids=["plain", "encrypted"])
def reopen(request, open_memory, monkeypatch):
    monkeypatch.setattr(backlog, "PACK_SOURCES", 10)
    monkeypatch.setattr(backlog, "LEAST_PACKED", 20)
    with open_memory(encryption_key=request.param) as memory:
        for chat in range(7):
            said = [
                m for n in range(2 + 9 * (chat == 3)) for m in (user(f"walrus {chat} {n}"), assistant(f"shelf {n}"))
            ]
            memory.user("alex").conversation(f"c{chat}").append(
                [*said, user("My code is zanzibar7731")][: len(said) + (chat == 3)]
            )
        memory.flush()
    return lambda: open_memory(encryption_key=request.param).user("alex")


def packs(person):
    return binding_of(person).scope.shelf.read(spans=[PACKS]).spans[0]


def rewrite(person, **change):
    shelf = binding_of(person).scope.shelf
    shelf.commit(Commit(epoch=shelf.read().epoch, **change))


def found(person):
    return [[(hit.id, round(hit.score, 3)) for hit in person.search(query, limit=60)] for query in QUERIES]


@pytest.mark.parametrize("then", ["nothing", "more is said", "an edit", "a pack is damaged"])
def test_packs_change_no_result(reopen, monkeypatch, then):
    alex = reopen()
    assert len(packs(alex)) == 4
    monkeypatch.setattr(backlog, "LEAST_PACKED", 10**6)
    if then == "a pack is damaged":
        rewrite(alex, puts={key: body[:99] for key, _, body in packs(alex)[:1]})
    elif then != "nothing":
        alex.conversation("c3").append("The walrus has moved", after=2 if then == "an edit" else None)
    binding_of(alex).engine.flush(None)
    with_packs = found(reopen())
    rewrite(alex, deletes=[Span("pack", "pack~")])
    assert with_packs == found(reopen())


def test_an_erasure_takes_the_packs_of_its_conversation_and_they_are_made_again(reopen, tmp_path):
    alex = reopen()
    alex.search("walrus")
    alex.forget(*(hit.id for hit in alex.mentions("zanzibar")))
    assert not any(b"zanzibar" in body for _, _, body in packs(alex))
    binding_of(alex).engine.flush(None)
    assert (len(packs(alex)), "zanzibar" in str(reopen().search("zanzibar7731"))) == (4, False)
    assert b"zanzibar" not in stored_bytes(str(tmp_path / "memory.db"))


def test_a_pack_is_made_again_once_its_text_proves_to_be_boilerplate(reopen):
    header = "This message was sent through the company's gateway, and may be kept for as long as the law allows. "
    for chat in range(4):
        alex = reopen()
        alex.conversation(f"g{chat}").append([user(f"{header}Tell me of narwhal {chat}"), *[assistant("No")] * 19])
        alex.search("narwhal")
        binding_of(alex).engine.flush(None)
    packed = [batch.decode(body) for _, _, body in packs(alex)]
    assert sum(len(each.boilerplate) for each in packed) == 4
