"""Other products' files."""

import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from apps import FORMATS, App, Wrapped, assistant, texts, user
from exports import START, as_json, as_lines, as_zip, chatgpt, chatgpt_node, claude, claude_message, messages

from backstory import Imported, InvalidInput, PartlyImported, limits

each_product = pytest.mark.parametrize("make", [chatgpt, claude, messages])


@each_product
def test_titles_and_dates_are_kept_and_the_text_is_found(alex, file, make):
    as_json(file, make("c", "I keep bees", "Nice", title="Bees"), make("empty"))
    assert alex.import_(file) == Imported(conversations=1, entries=2)
    assert [(each.id, each.title) for each in alex.conversations()] == [("c", "Bees")]
    hit = alex.search("bees")[0]
    assert (hit.text, hit.at) == ("I keep bees", datetime.fromtimestamp(START, UTC))
    assert alex.import_(file) == Imported()


@pytest.mark.parametrize("form", ["lines", "indented", "one object", "bom and crlf", "zip", "parts", "folder"])
def test_every_container(alex, file, form):
    a, b = chatgpt("a", "é 漢字 😀"), chatgpt("b", "two")
    parts = {"conversations-000.json": [a], "conversations-001.json": [b], "shared_conversations.json": [{"id": 1}]}
    match form:
        case "lines":
            as_lines(file, a, b)
        case "indented":
            file.write_text(json.dumps([a, b], indent=2, ensure_ascii=False))
        case "one object":
            file.write_text(json.dumps(a, indent=2) + json.dumps(b, indent=2))
        case "bom and crlf":
            file.write_bytes(f"\ufeff{json.dumps(a)}\r\n\r\n{json.dumps(b)}".encode())
        case "zip":
            as_zip(file, {"x/conversations.json": [a, b], "__MACOSX/x/conversations.json": b"\0", "user.json": {}})
        case "parts":
            as_zip(file, parts)
        case "folder":
            file.mkdir()
            for name, records in parts.items():
                as_json(file / name, *records)
    shares = []
    assert alex.import_(file, progress=shares.append) == Imported(2, 2)
    assert texts(alex.conversation("a")) == ["é 漢字 😀"]
    assert (shares, shares[-1]) == (sorted(shares), 1)


def test_records_that_cross_the_reading_window(alex, file):
    said = ['é\\"\n' * 30_000 * size for size in (1, 9, 2, 20, 3)]
    as_json(file, *(messages(str(i), text) for i, text in enumerate(said)))
    alex.import_(file)
    assert [texts(alex.conversation(str(i)))[0] for i in range(5)] == said


def test_chatgpt_gives_what_the_user_saw_on_the_current_branch(alex, file):
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    spoken = {"content_type": "audio_transcription", "text": "half an emoji \ud83d"}
    cited = 'Go to \ue200entity\ue202["city","Oslo",0]\ue201.\ue200cite\ue202turn0search1\ue201'
    steps = [
        ("system", "You are ChatGPT", {}),
        ("user", {"content_type": "user_editable_context", "user_profile": "x"}, {}),
        ("user", "hidden", {"metadata": {"is_visually_hidden_from_conversation": True}}),
        ("user", {"content_type": "multimodal_text", "parts": [picture, "Where?", spoken]}, {"metadata": None}),
        ("assistant", {"content_type": "thoughts", "thoughts": [{"content": "hm"}]}, {}),
        ("assistant", {"content_type": "code", "text": "search()"}, {"recipient": "web"}),
        ("tool", {"content_type": "tether_quote", "text": "a page"}, {}),
        ("assistant", "", {}),
        ("assistant", cited, {"status": "finished_partial_completion"}),
    ]
    mapping = {str(i): chatgpt_node(str(i - 1), role, said, **more) for i, (role, said, more) in enumerate(steps)}
    mapping["other"] = chatgpt_node("3", "assistant", "regenerated", START + 9)
    record = chatgpt("c", title=None) | {"mapping": mapping, "current_node": "8"}
    alex.import_(
        as_json(file, record, record | {"conversation_id": "d", "current_node": None}, {"create_time": 1, "id": "e"})
    )
    assert texts(alex.conversation("c")) == ["[image]\nWhere?\nhalf an emoji \ufffd", "Go to Oslo."]
    assert [entry.interrupted for entry in alex.conversation("c").entries()] == [False, True]
    assert texts(alex.conversation("d"))[1:] == ["regenerated"]


def test_claude_gives_the_newest_branch_with_its_attachments(alex, file):
    root = "00000000-0000-4000-8000-000000000000"
    attached = [{"file_name": "paste.txt", "extracted_content": "pasted"}]
    blocks = [{"type": "thinking", "thinking": "hm"}, {"type": "tool_use"}, {"type": "text", "text": "new"}]
    record = claude("c") | {
        "chat_messages": [
            claude_message("q", "human", "Read", START, parent_message_uuid=root, attachments=attached, content=[]),
            claude_message("new", "assistant", "hm new", START + 2, parent_message_uuid="q", content=blocks),
            claude_message("old", "assistant", "old", START + 1, parent_message_uuid="q"),
        ]
    }
    alex.import_(as_json(file, record, record | {"uuid": "d", "current_leaf_message_uuid": "old"}))
    assert texts(alex.conversation("c")) == ["Read\n\n[file: paste.txt]\n\npasted", "new"]
    assert texts(alex.conversation("d"))[1:] == ["old"]


def test_messages_without_ids_grow_in_place_and_never_hide_each_other(alex, file):
    system, start = {"role": "system", "content": "Be brief"}, [user("q"), assistant("a")]
    alex.import_(as_lines(file, {"messages": [system, *start]}))
    as_lines(file, {"messages": [*start, user("more")]}, {"messages": [*start, user("other")]}, {"messages": start})
    assert [alex.import_(file), alex.import_(file)] == [Imported(2, 4), Imported()]
    found = sorted(texts(alex.conversation(each.id)) for each in alex.conversations())
    assert found == [["q", "a", "more"], ["q", "a", "other"]]


def test_a_file_of_single_messages_is_one_conversation_kept_verbatim(alex, file):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    said = [user("q") | {"name": "Al"}, {"role": "assistant", "tool_calls": [call], "weight": 0}]
    alex.import_(as_lines(file, *said))
    said.append({"role": "tool", "tool_call_id": "1", "content": "r"})
    assert alex.import_(as_json(file, *said)) == Imported(1, 1)
    assert [entry.message for entry in alex.conversation(alex.conversations()[0].id).entries()] == said


def test_a_message_with_no_content_does_not_spoil_later_prompts(memory, alex, fake, file):
    alex.import_(as_lines(file, {"id": "c", "messages": [{"role": "user"}, assistant([])]}))
    App(memory, Wrapped(fake), "chat").say("Go on")
    assert texts(alex.conversation("c")) == ["", "", "Go on", "reply 1"]


def test_a_session_file_of_the_agents_sdk(memory, alex, fake, file):
    agents = pytest.importorskip("agents")
    items = [
        user("Weather in Oslo?"),
        {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"},
        {"type": "function_call", "call_id": "2", "name": "wind", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "rain"},
        {"type": "function_call_output", "call_id": "2", "output": "calm"},
    ]
    session, other = agents.SQLiteSession("c", file), agents.SQLiteSession("d", file, "sessions", "said")
    asyncio.run(session.add_items(items[:3])), asyncio.run(other.add_items([user("other")]))
    assert alex.import_(file) == Imported(2, 4)
    asyncio.run(session.add_items(items[3:]))
    session.close(), other.close()
    assert [alex.import_(file), alex.import_(file)] == [Imported(1, 2), Imported()]
    entries = alex.conversation("c").entries()
    assert [entry.message for entry in entries] == items
    assert abs((datetime.now(UTC) - entries[0].at).total_seconds()) < 600
    for format in FORMATS:
        App(memory, Wrapped(fake), format).say("And tomorrow?")
        assert "calm" in json.dumps(fake.requests[-1].body)

    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE said SET message_data = '{'")
    with pytest.raises(PartlyImported, match="session 'd': Row 1: It is not valid JSON"):
        alex.import_(file)


def test_an_advanced_session_gives_its_main_branch(alex, file):
    extensions = pytest.importorskip("agents.extensions.memory")

    async def write():
        session = extensions.AdvancedSQLiteSession(session_id="c", db_path=file, create_tables=True)
        await session.add_items([user("one"), assistant("a"), user("two"), assistant("b")])
        await session.create_branch_from_turn(2)
        await session.add_items([user("on a branch")])
        session.close()

    asyncio.run(write())
    alex.import_(file)
    assert texts(alex.conversation("c")) == ["one", "a", "two", "b"]


@each_product
def test_two_users_import_the_same_file(open_memory, store_url, file, make):
    memory = open_memory(store_url)
    as_json(file, make("c", "q", "a"))
    assert memory.user("alex").import_(file) == Imported(1, 2)
    assert [memory.user("sam").import_(file) for _ in "12"] == [Imported(1, 2, renamed=1), Imported()]


@each_product
def test_a_newer_export_adds_what_is_new_and_an_older_one_nothing(alex, file, make):
    alex.import_(as_json(file, make("c", "q", "a")))
    assert alex.import_(as_json(file, make("c", "q", "a", "q", "a"), make("d", "new"))) == Imported(2, 3)
    alex.conversation("c").update(title="Mine")
    assert alex.import_(as_json(file, make("c", "q", "a"))) == Imported()
    assert texts(alex.conversation("c")) == ["q", "a", "q", "a"]
    assert {each.title for each in alex.conversations()} == {"Mine", "A title"}


@each_product
def test_a_branch_switched_at_the_source_is_followed(alex, file, make):
    chat = alex.conversation("c")
    alex.import_(as_json(file, make("c", "q", "walrus")))
    chat.compact(chat.load(), "of the old branch", "model")
    assert alex.search("walrus")
    assert alex.import_(as_json(file, make("c", "q", "new", start=START + 50))) == Imported(1, 1)
    assert (texts(chat), chat.load().digest, alex.search("walrus")) == (["q", "new"], None, [])
    alex.import_(as_json(file, make("c", "q", "walrus"), make("c", "q", "older still", start=START - 50)))
    assert texts(chat) == ["q", "new"]
    alex.import_(as_json(file, make("c", "q", "walrus", start=START + 99)))
    assert texts(chat) == ["q", "walrus"]


@each_product
def test_what_was_said_here_is_never_hidden(memory, alex, fake, file, make):
    alex.import_(as_json(file, make("c", "q", "a")))
    fake.script("answered here")
    App(memory, Wrapped(fake), "chat").say([user("q"), assistant("a"), user("asked here")])
    as_json(file, make("c", "q", "a", "asked there", start=4e9))
    assert [alex.import_(file), alex.import_(file)] == [Imported(1, 1), Imported()]
    assert texts(alex.conversation("c")) == ["q", "a", "asked here", "answered here", "asked there"]


@each_product
def test_erasures_outlast_newer_exports_and_a_move_to_another_store(alex, open_memory, file, tmp_path, make):
    alex.import_(as_json(file, make("c", "MARKER", "a"), make("d", "MARKER")))
    alex.forget(alex.conversation("c").entries()[0].id), alex.conversation("d").erase()
    as_json(file, make("c", "MARKER", "a", "new"), make("d", "MARKER", "more"))
    assert alex.import_(file) == Imported(1, 1, erased=3)
    assert (texts(alex.conversation("c")), alex.search("MARKER")) == (["a", "new"], [])
    there = open_memory().user("alex")
    alex.export(tmp_path / "own"), there.import_(tmp_path / "own")
    there.import_(file)
    assert texts(there.conversation("c")) == ["a", "new"]
    alex.erase()
    assert [alex.import_(file), alex.import_(file)] == [Imported(2, 5), Imported()]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (chatgpt("b", "q") | {"mapping": {"a": {"parent": "a"}}}, "loop"),
        (chatgpt("b") | {"mapping": {"a": {}, "c": {"parent": "b"}}, "current_node": "c"}, "before 'c' is missing"),
        (chatgpt("b", "q") | {"create_time": "soon"}, "neither an RFC 3339 date"),
        (chatgpt(None, "q"), "no conversation id"),
        (claude("b", "q") | {"chat_messages": [{"sender": "robot"}]}, "robot"),
        ({"messages": [user("q"), {"content": "no role"}]}, "Message 2: .*'role'"),
        (messages("b", "half \ud83d"), "surrogate"),
        ({"prompt": "q"}, "no conversation of"),
    ],
)
def test_a_broken_record_is_named_and_the_rest_is_imported(alex, file, broken, cause):
    with pytest.raises(PartlyImported, match=f"file, record 2: .*{cause}") as raised:
        alex.import_(as_json(file, chatgpt("a", "q"), broken, claude("c", "q")))
    assert raised.value.imported == Imported(2, 2)
    assert {each.id for each in alex.conversations()} == {"a", "c"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not JSON"),
        ('[{"messages": []}]'.encode("utf-16"), "UTF-8"),
        (b'{"messages": []}\n{"messages": [\n', "line 2: .*not valid JSON"),
        (b'[{"messages": []}, {"messages": [', "record 2: .*cut off"),
        (b'[{"messages": []}', "record 2: .*the file ends"),
        (b"[" * 100_000, "too deeply"),
        (b"PK\3\4 and no more", "damaged zip"),
        (b"SQLite format 3\0" + b"x" * 200, "database"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(alex, file, content, cause):
    file.write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        alex.import_(file)


def test_other_files_say_what_to_do(open_memory, tmp_path, file):
    alex = open_memory(tmp_path / "memory.db").user("alex")
    alex.remember("a note")
    for path, cause in {
        tmp_path / "missing": "no file",
        tmp_path / "memory.db": "export from it",
        as_zip(file, {"inner.zip": b""}): "zip inside",
    }.items():
        with pytest.raises(InvalidInput, match=cause):
            alex.import_(path)


@pytest.mark.parametrize("start", [b'["', b'{"messages": "'])
def test_a_record_over_the_limit_is_refused(alex, file, start, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 2**21)
    with pytest.raises(PartlyImported, match="over the limit"):
        alex.import_(as_zip(file, {"conversations.json": start + b"x" * 2**23}))
