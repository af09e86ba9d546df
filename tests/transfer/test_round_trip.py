"""Backstory's own export: what it holds, and that another store carries on from it."""

import asyncio
import json
import random
import stat
from datetime import UTC, datetime, timedelta

import pytest
from apps import FORMATS, App, Wrapped, assistant, broken_prefixes, texts, user

from backstory import AccessDenied, AsyncMemory, Conflict, Exported, Imported, InvalidInput, PartlyImported
from backstory.stores import open_store
from backstory.testing import Call, Reply

LONG = "This reply is long enough not to be an example that a caller wrote."


@pytest.fixture
def exported(tmp_path):
    def exported(user):
        user.export(tmp_path / "scratch")
        return (tmp_path / "scratch").read_text()

    return exported


def fill(memory, fake):
    """Give alex one of everything."""
    alex, app = memory.user("alex"), App(memory, Wrapped(fake), "chat")
    alex.remember("Lives in Oslo", key="city", at=datetime(2020, 1, 1, tzinfo=UTC))
    alex.remember("Lives in Bergen", key="city", tags=["home"], pinned=True)
    alex.remember("Has a cold", expires=datetime.now(UTC) - timedelta(days=1))
    facts = alex.conversation("facts")
    facts.append([user("I am allergic to peanuts"), assistant("Noted"), user("My code is MARKER")], speaker="Al")
    facts.update(title="Facts ✓", metadata={"nested": [1, 2.5, None]})
    alex.forget(facts.entries()[-1].id)
    for format in FORMATS:
        each = app.but(format=format, conversation=format)
        fake.script(Reply(thinking="hm", calls=[Call("look", {"a": 1})]), LONG, Reply("cut off here", cut_after=1))
        each.say(each.results(each.say("Which peanuts am I allergic to?")))
        each.say_streamed("Go on")
    app.say("First")
    app.chat.compact(app.chat.load(), "A summary", "model")
    app.say("Second")
    app.but(after=2).say("Second, edited")
    fake.script(LONG)
    first = [user("Am I allergic to peanuts?"), assistant(LONG)]
    app.but(conversation=None).say(first[:1])
    app.but(conversation=None).say([*first, user("One way")])
    app.but(conversation=None).say([*first, user("Another way")])
    alex.conversation("untitled").update(metadata={"empty": True})
    alex.conversation("gone").append("MARKER again")
    alex.conversation("gone").erase()
    return alex


def test_an_export_moves_to_every_store_unchanged(memory, open_memory, store_url, fake, file, exported):
    alex, there = fill(memory, fake), open_memory(store_url).namespace("other").user("robin")
    counts = alex.export(file)
    assert there.import_(file) == Imported(counts.conversations, counts.entries, notes=3)
    assert exported(there) == file.read_text()
    assert there.import_(file) == alex.import_(file) == Imported()
    assert exported(there) == exported(alex) == file.read_text()
    assert there.notes() == alex.notes()
    assert there.conversations() == alex.conversations()
    assert there.conversation("c").load().digest == alex.conversation("c").load().digest
    assert "peanuts" in there.search("peanuts")[0].text


def test_an_export_holds_everything_but_what_was_erased(memory, fake, file):
    fill(memory, fake).export(file)
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    assert lines[0] == {"type": "backstory-export", "version": 2}
    assert {line["type"] for line in lines} >= {"entry", "erased", "note", "thread", "replay", "end"}
    fields = {
        "aside",
        "interrupted",
        "reply",
        "recalled",
        "thinking_prefix",
        "speaker",
        "superseded",
        "digests",
        "fork",
    }
    assert fields <= {field for line in lines for field in line}
    assert "MARKER" not in file.read_text()
    assert "gone" not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("where", ["same ids", "another namespace", "beside the original"])
def test_the_prompt_after_an_import_extends_the_one_before(memory, open_memory, fake, file, format, where):
    memory.user("alex").conversation("facts").append("I am allergic to peanuts")
    app = App(memory, Wrapped(fake), format)
    fake.script(Reply(LONG, thinking="hm"))
    app.say("Am I allergic to peanuts?")
    memory.user("alex").export(file)
    there = {"same ids": open_memory(), "another namespace": memory.namespace("n")}.get(where, memory)
    there.user("robin").import_(file)
    app.but(there, user="robin", conversation=there.user("robin").conversations()[0].id).say("Thanks")
    assert "I am allergic" in app.prompt
    assert (broken_prefixes(app.turns), fake.refusals) == (0, [])


@pytest.mark.parametrize("format", FORMATS)
def test_resends_and_edits_work_after_an_import(memory, open_memory, fake, file, format):
    app, history = App(memory, Wrapped(fake), format), []
    fake.script(Reply(LONG, thinking="hm"), "second", "other", "third", "back")
    for text in "one", "two":
        history += [user(text), *app.say([*history, user(text)])]
    start = history[: history.index(user("two"))]
    app.say([*start, user("edited")])
    memory.user("alex").export(file)
    app = app.but(open_memory())
    app.memory.user("alex").import_(file)
    app.say([*start, user("edited again")])
    assert list(filter(None, texts(app.chat))) == ["one", LONG, "edited again", "third"]
    app.say([*history, user("three")])
    assert list(filter(None, texts(app.chat))) == ["one", LONG, "two", "second", "three", "back"]


def test_a_resend_to_the_new_store_does_not_bring_back_a_forgotten_reply(memory, open_memory, fake, file):
    app, history = App(memory, Wrapped(fake), "chat"), []
    fake.script(LONG, "MARKER")
    for text in "one", "two":
        history += [user(text), *app.say([*history, user(text)])]
    memory.user("alex").forget(app.chat.entries()[-1].id)
    memory.user("alex").export(file)
    app = app.but(open_memory())
    app.memory.user("alex").import_(file)
    app.say([*history, user("three")])
    assert texts(app.chat)[:-1] == ["one", LONG, "two", "three"]


def test_an_unnamed_thread_goes_on_after_an_import(memory, open_memory, fake, file):
    app = App(memory, Wrapped(fake), "chat", conversation=None)
    app.say("one")
    memory.user("alex").export(file)
    there = open_memory().namespace("n")
    there.user("alex").import_(file)
    app.but(there).say([user("one"), assistant("reply 1"), user("two")])
    [thread] = there.user("alex").conversations()
    assert len(there.user("alex").conversation(thread.id).entries()) == 4


@pytest.mark.parametrize("seed", range(25))
def test_a_mirror_follows_newer_exports_and_ignores_older_ones(open_memory, tmp_path, exported, seed):
    chance, source, mirror = random.Random(seed), open_memory().user("a"), open_memory().user("b")
    for round in range(5):
        for step in range(chance.randrange(1, 6)):
            chat = source.conversation(chance.choice("xy"))
            last = max((entry.seq for entry in chat.entries()), default=0)
            after = chance.choice([None, None, chance.randint(0, last)])
            chat.append([user(chance.choice(["yes", f"{round}.{step}"])), assistant("ok")], after=after)
            if chance.random() < 0.3:
                chat.compact(chat.load(), f"summary {round}.{step}", "model")
            if chance.random() < 0.3:
                source.remember(f"note {round}.{step}", key=chance.choice(["k", None]))
        source.export(tmp_path / str(round))
        mirror.import_(tmp_path / str(round))
        assert mirror.import_(tmp_path / str(chance.randint(0, round))) == Imported()
        for id in "xy":
            assert mirror.conversation(id).entries() == source.conversation(id).entries()
            # The mirror may keep a digest that the source dropped when it left a branch and came back.
            watermark = mirror.conversation(id).load().watermark
            assert watermark >= source.conversation(id).load().watermark
            assert watermark in {0, *(entry.seq for entry in source.conversation(id).entries())}
        here, there = ({line for line in exported(u).splitlines() if "digests" not in line} for u in (source, mirror))
        assert here >= there


def test_a_conversation_continued_in_both_stores_keeps_both(alex, open_memory, file):
    there = open_memory().user("alex")
    alex.conversation("c").append("shared")
    alex.export(file)
    there.import_(file)
    there.conversation("c").append("said there")
    alex.conversation("c").append("said here")
    alex.conversation("c").compact(alex.conversation("c").load(), "knows nothing of there", "model")
    alex.export(file)
    assert [there.import_(file), there.import_(file)] == [Imported(1, 1), Imported()]
    assert texts(there.conversation("c")) == ["shared", "said there", "said here"]
    assert there.conversation("c").load().digest is None


def test_erasing_a_user_and_importing_their_export_restores_them(memory, fake, file, exported):
    alex = fill(memory, fake)
    alex.export(file)
    alex.erase()
    App(memory, Wrapped(fake), "chat", save=False).say("Anything?")
    assert alex.import_(file).erased == 0
    assert exported(alex) == file.read_text()
    app = App(memory, Wrapped(fake), "chat")
    app.but(after=0).say("First")
    assert texts(app.chat)[0] == "First"
    assert "peanuts" in alex.search("peanuts")[0].text


def test_narrower_erasures_stay_done_until_restored(alex, file, exported):
    chat, other, note = alex.conversation("c"), alex.conversation("other"), alex.remember("MARKER note")
    entries = chat.append([user("before"), user("MARKER entry"), user("after")])
    chat.compact(chat.load(), "MARKER summary", "model")
    other.append("MARKER conversation")
    alex.export(file)
    alex.forget(entries[1].id), alex.forget(note.id), other.erase()
    assert alex.import_(file) == Imported(erased=3)
    assert "MARKER" not in exported(alex)
    assert alex.import_(file, restore_erased=True) == Imported(conversations=2, entries=2, notes=1)
    assert chat.entries() == entries
    assert len(alex.search("MARKER")) == 3
    assert alex.import_(file) == Imported()


def test_an_erased_conversation_stays_erased_when_its_id_is_used_again(alex, file):
    chat = alex.conversation("c")
    chat.append("MARKER")
    alex.export(file)
    chat.erase()
    chat.append("a new start")
    assert alex.import_(file) == Imported(erased=1)
    assert texts(chat) == ["a new start"]


def test_other_entries_never_get_the_numbers_of_erased_ones(alex, open_memory, file):
    elsewhere = open_memory().user("alex")
    elsewhere.conversation("c").append("from elsewhere")
    elsewhere.export(file)
    [erased] = alex.conversation("c").append("erased")
    alex.erase()
    alex.import_(file)
    assert [entry.seq for entry in alex.conversation("c").entries()] == [erased.seq + 1]


def test_erasing_the_user_stops_an_import(alex, open_memory, file):
    for id in "abc":
        alex.conversation(id).append(id)
    alex.export(file)
    there = open_memory().user("alex")
    with pytest.raises(Conflict):
        there.import_(file, progress=lambda _: there.conversations() and there.erase())
    assert there.conversations() == []


def test_what_is_erased_during_an_export_is_not_in_it(open_memory, file, monkeypatch):
    alex = open_memory(store := open_store("memory://"), recall=False).user("alex")
    chat, read = alex.conversation("c"), store.read
    chat.append("MARKER")

    def erase_before_the_notes_are_read(shelf, spans=(), **others):
        if any(span.start == "note/" for span in spans):
            monkeypatch.undo()
            chat.erase()
        return read(shelf, spans=spans, **others)

    monkeypatch.setattr(store, "read", erase_before_the_notes_are_read)
    assert alex.export(file) == Exported(0, 0, 0)
    assert "MARKER" not in file.read_text()


def test_an_import_waits_for_the_disk_once_also_when_it_is_stopped(alex, open_memory, file, monkeypatch):
    for id in "abc":
        alex.conversation(id).append(id)
    alex.export(file)
    there = open_memory(store := open_store("memory://"), recall=False).user("alex")
    there.remember("A store's very first commit also records its migrations.")
    durable, commit = [], store.commit
    monkeypatch.setattr(store, "commit", lambda shelf, it: durable.append(it.durable) or commit(shelf, it))
    with pytest.raises(ZeroDivisionError):
        there.import_(file, progress=lambda _: 1 / (1 - len(durable)))
    assert there.import_(file) == Imported(2, 2)
    assert durable == [False, True, False, False, True]


def test_a_newer_version_is_refused_by_name(alex, file):
    file.write_text('{"type":"backstory-export","version":99}\n{"type":"novelty"}\n')
    with pytest.raises(InvalidInput, match=r"format version 99.*reads versions up to 2"):
        alex.import_(file)


def test_a_file_cut_at_any_line_is_named_and_gives_only_whole_conversations(alex, open_memory, file):
    for id in "ab":
        alex.conversation(id).append([user("q"), assistant("a")])
    alex.export(file)
    lines = file.read_text().splitlines(keepends=True)
    for kept in range(1, len(lines)):
        file.write_text("".join(lines[:kept]))
        there = open_memory().user("alex")
        with pytest.raises(PartlyImported, match=f"line {kept}: .*cut short"):
            there.import_(file)
        assert [texts(there.conversation(c.id)) for c in there.conversations()] == [["q", "a"]] * ((kept - 1) // 3)


def test_a_broken_entry_costs_its_conversation_only(alex, open_memory, file):
    alex.conversation("a").append([user("q"), assistant("a")])
    alex.conversation("b").append("kept")
    alex.export(file)
    file.write_text(file.read_text().replace('"role":"user","content":"q"', '"content":"q"'))
    there = open_memory().user("alex")
    with pytest.raises(PartlyImported) as raised:
        there.import_(file)
    [problem] = raised.value.problems
    assert problem.startswith("file, line 3: ")
    assert "'role'" in problem
    assert [each.id for each in there.conversations()] == ["b"]


def test_an_export_replaces_no_database_and_leaves_no_draft(open_memory, tmp_path):
    alex = open_memory(tmp_path / "memory.db").user("alex")
    alex.remember("kept")
    for path in tmp_path / "memory.db", tmp_path, tmp_path / "missing" / "file", "":
        with pytest.raises(InvalidInput):
            alex.export(path)
    assert alex.export(tmp_path / "out") == Exported(0, 0, 1)
    assert not list(tmp_path.glob(".backstory*"))


def test_the_anonymous_caller_has_no_export_or_import(memory, file):
    for method in memory.user(None).export, memory.user(None).import_:
        with pytest.raises(AccessDenied):
            method(file)


def test_the_async_front(alex, file):
    async def move():
        async with AsyncMemory("memory://", recall=False) as memory:
            return await memory.user("a").import_(file), await memory.user("a").export(file)

    alex.remember("a note")
    alex.export(file)
    assert asyncio.run(move()) == (Imported(notes=1), Exported(0, 0, 1))
