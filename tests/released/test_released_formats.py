"""What a release wrote opens whole. Each folder holds a store and an export of one format version: never edit them."""

import json
import shutil
from pathlib import Path

import pytest
from apps import App, Wrapped, assistant, texts, user

from backstory import AccessDenied

VERSION_1 = Path(__file__).parent / "version-1"


@pytest.fixture
def store(tmp_path):
    return shutil.copy(VERSION_1 / "memory.db", tmp_path / "released.db")


@pytest.fixture(params=["store", "export"])
def memory(request, open_memory, store):
    if request.param == "store":
        return open_memory(store)
    memory = open_memory()
    memory.user("alex").import_(VERSION_1 / "export.jsonl")
    return memory


def lines_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()[1:]]


def test_all_that_was_written_is_there(memory, tmp_path):
    alex = memory.user("alex")
    alex.export(tmp_path / "again.jsonl")
    assert lines_of(tmp_path / "again.jsonl") == lines_of(VERSION_1 / "export.jsonl")
    assert [note.text for note in alex.notes()] == ["Lives in Lima", "Answer briefly"]
    assert texts(alex.conversation("health")) == ["I'm allergic to peanuts. 花生 🥜", "Noted.", "Kept."]
    assert (alex.conversations()[-1].title, alex.search("花生")[0].speaker) == ("Health", "Ana")
    with pytest.raises(AccessDenied):
        memory.user("sam").conversation("health").entries()


def test_a_conversation_goes_on(memory, fake, format):
    app = App(memory, Wrapped(fake), format, conversation=format)
    stored = app.chat.entries()
    app.say([user("After the edit"), assistant("Second try."), user("Cut short"), assistant("Half"), user("Go on")])
    assert all(part in app.prompt for part in ("They said hello.", "Looking.", "allergic to peanuts", "Half"))
    assert "Before the edit" not in app.prompt
    assert (stored[-1].interrupted, app.chat.entries()[:-2]) == (True, stored)


def test_an_erased_message_stays_out_of_a_resend(memory, fake):
    app = App(memory, Wrapped(fake), "chat", conversation="health")
    app.but(after=2).say([assistant("Noted."), user("A secret to forget")])
    assert "A secret to forget" not in texts(app.chat)


def test_the_store_keeps_its_other_owners(open_memory, store):
    memory = open_memory(store)
    assert texts(memory.user(None).conversation("visitor")) == ["An anonymous message"]
    assert memory.namespace("tenant").user("sam").notes()[0].text == "In a namespace"
