"""What ChatGPT's and Claude's exports hold beside plain chats, and other ways in which such files are saved."""

import json
from datetime import UTC, datetime

import pytest
from apps import App, Wrapped, texts
from exports import START, as_json, as_lines, as_zip, chatgpt, chatgpt_node, claude, messages

from backstory import Imported, PartlyImported

PRIVATE = chatgpt("c", "I have diabetes, and take insulin daily", "Mind your insulin", title="Diabetes")


def with_nodes(conversation, *nodes):
    for number, (role, content, fields) in enumerate(nodes):
        conversation["mapping"][f"n{number}"] = chatgpt_node(conversation["current_node"], role, content, **fields)
        conversation["current_node"] = f"n{number}"
    return conversation


def knows(person):
    return bool(person.search("insulin") or person.profile() or "iabetes" in person.briefing().text)


@pytest.mark.parametrize("imported_before", [False, True])
def test_a_chat_that_is_not_to_be_remembered_is_only_a_transcript(
    open_memory, memory, alex, file, fake, imported_before
):
    if imported_before:
        alex.import_(as_json(file, PRIVATE))
        assert knows(alex)
    assert alex.import_(as_json(file, PRIVATE | {"is_do_not_remember": True})).unrecalled == 1
    assert alex.import_(file) == Imported()
    alex.export(file)
    (moved := open_memory().user("alex")).import_(file)
    assert [(knows(each), len(texts(each.conversation("c")))) for each in (alex, moved)] == [(False, 2)] * 2
    app = App(memory, Wrapped(fake), "chat", user="alex", conversation="c")
    app.say("Go on")
    assert [message["role"] for message in fake.requests[-1].messages] == ["user", "assistant", "user"]


def test_documents_are_kept_citations_go_and_the_rest_is_counted(alex, file):
    made = json.dumps({"name": "Letter", "type": "document", "content": "Dear council, the bins."})
    changed = json.dumps({"updates": [{"pattern": "(a+)+$", "replacement": "the bins on Tuesday"}]})
    report = {"report_message": {"content": {"content_type": "text", "parts": ["Bees decline【12†L3-L9】."]}}}
    conversation = with_nodes(
        chatgpt("c", "【重要】 Write it", "As the law says【6†source】【7:0†bins.pdf】."),
        ("assistant", {"content_type": "code", "text": made}, {"recipient": "canmore.create_textdoc"}),
        ("tool", "Successfully created text document", {}),
        ("assistant", changed, {"recipient": "canmore.update_textdoc"}),
        ("assistant", "{ cut off", {"recipient": "canmore.update_textdoc"}),
        ("system", "", {}),
        ("tool", "", {"metadata": {"chatgpt_sdk": {"widget_state": json.dumps(report)}}}),
    )
    assert alex.import_(as_json(file, conversation)) == Imported(conversations=1, entries=5, skipped=2)
    kept = ["As the law says.", "Letter\n\nDear council, the bins.", "the bins on Tuesday", "Bees decline."]
    assert texts(alex.conversation("c")) == ["【重要】 Write it", *kept]


def test_a_manifest_says_what_to_download_and_a_folder_of_those_zips_is_read(alex, tmp_path):
    names = ["conversations-000.zip", "memories-000.zip", "projects-000.zip"]
    manifest = {"data_files": [{"filename": name, "export_url": "https://example.com/secret"} for name in names]}
    (path := tmp_path / "manifest-1.json").write_text(json.dumps(manifest, indent=1))
    with pytest.raises(PartlyImported, match=r"download conversations-000\.zip, memories-000\.zip into one folder"):
        alex.import_(path)
    as_zip(tmp_path / names[0], {"conversations.json": {"conversations": [claude("c", "Hi", "Hello")]}})
    as_zip(tmp_path / names[1], {"memories/account.json": {"conversations_memory": "Keeps bees."}})
    assert alex.import_(tmp_path) == Imported(conversations=1, entries=2, notes=1)


def test_claudes_memories_are_notes_that_follow_their_source_and_stay_erased(alex, file):
    files = [{"path": "/tea.md", "content": "Likes tea.", "updated_at": "2026-08-01T00:00:00Z"}]
    saved = {"conversations_memory": "Lives in Lyon.", "project_memories": {"p": "x" * 20_001}, "memory_files": files}
    assert (alex.import_(as_json(file, saved)).notes, alex.import_(file).notes) == (4, 0)
    alex.forget(alex.search("tea")[0].id)
    moved = as_json(file, saved | {"conversations_memory": "Lives in Turin."})
    assert alex.import_(moved) == Imported(notes=1, erased=1)
    assert [note.text for note in alex.notes() if "x" not in note.text] == ["Lives in Turin."]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(("before", "after"), [({}, {}), ({}, {"version": 1}), ({"version": 1}, {})])
def test_conversations_may_be_wrapped_in_an_object(alex, file, before, after, indent):
    file.write_text(
        json.dumps(before | {"conversations": [claude("a", "Hi"), chatgpt("b", "Ho")]} | after, indent=indent)
    )
    assert alex.import_(file) == Imported(conversations=2, entries=2)


@pytest.mark.parametrize("time", [START, START * 1000, int(START * 1000), str(int(START * 1000))])
def test_a_time_may_be_in_milliseconds(alex, file, time):
    conversation = chatgpt("b", "Ho") | {"create_time": time, "update_time": time}
    conversation["mapping"]["root/Ho"]["message"]["create_time"] = time
    alex.import_(as_json(file, messages("a", "Hi", start=time), conversation))
    assert {alex.conversation(id).entries()[0].at for id in "ab"} == {datetime.fromtimestamp(START, UTC)}


@pytest.mark.parametrize("ending", [b"\r", b"\r\n", b"\r\r"])
def test_lines_may_end_in_any_way(alex, file, ending):
    as_lines(file, messages("a", "Zoë… \u0085"), messages("b", "Ho"))
    file.write_bytes(file.read_bytes().replace(b"\n", ending))
    assert alex.import_(file) == Imported(conversations=2, entries=2)
