"""The REST API, and the read models behind the inspector."""

import subprocess
import sys

import pytest
from apps import App, Wrapped, assistant, eventually, filler, text_of, user

from backstory import Memory
from backstory.engine import binding_of
from backstory.testing import Call, Reply

HERE = {"user": "alex", "conversation": "c"}


@pytest.fixture
def call(http):
    def call(method, path, body=None, **query):
        return http.request(method, f"/api/{path}", params=HERE | query, json=body).raise_for_status().json()

    return call


@pytest.mark.parametrize("name", ["c", "../a/b?c#d %41 é\n"])
def test_a_conversation_is_written_listed_paged_and_erased(call, memory, name):
    ids = {"user": name, "conversation": name}
    added = call("POST", "entries", {"messages": [user("one"), assistant("two"), user("three")]}, **ids)
    call("PATCH", "conversation", {"title": "Counting", "metadata": {"a": 1}}, **ids)
    assert call("GET", "users") == [name]
    [listed] = call("GET", "conversations", **ids)
    assert (listed["id"], listed["title"], listed["metadata"]) == (name, "Counting", {"a": 1})
    assert call("GET", "entries", limit=1, before=3, **ids) == added[1:2]
    assert call("GET", "conversation", **ids)["tail"] == added
    assert call("DELETE", "conversation", **ids)["entries"] == 3
    assert memory.user(name).conversations() == []


def test_adopting_versions_and_pages_that_stay_right(call, memory):
    memory.user(None).conversation("c").append([user("one"), assistant("two")])
    call("POST", "conversation/adopt")
    call("POST", "entries", {"messages": [assistant("three")], "after": 1})
    assert [text_of(entry["message"]) for entry in call("GET", "versions", seq=2)] == ["two", "three"]

    for name in "de":
        call("POST", "entries", {"messages": [user("hi")]}, conversation=name)
    last = call("GET", "conversations", limit=2)[-1]
    call("POST", "entries", {"messages": [user("more")]}, conversation=last["id"])
    assert [info["id"] for info in call("GET", "conversations", before=last["id"], before_at=last["updated_at"])] == [
        "c"
    ]


def test_notes_search_recall_and_forget(call, http):
    note = call("POST", "notes", {"text": "My locker code is 4471", "tags": ["gym"], "at": "2026-01-02T03:04:05Z"})
    assert call("GET", "notes") == [note]
    assert [hit["id"] for hit in call("POST", "search", {"query": "locker", "tags": ["gym"]})] == [note["id"]]
    assert "4471" in call("POST", "recall", {"message": "What is my locker code?"})["text"]
    assert call("DELETE", f"memories/{note['id']}")["notes"] == 1
    assert http.delete(f"/api/memories/{note['id']}", params=HERE).status_code == 404


def test_users_are_filtered_and_paged_in_any_namespace(call, memory):
    for name in ("Ana", "Bo", "Dana", "Hana"):
        memory.namespace("a").namespace("b").user(name).remember("x")
    assert call("GET", "users") == []
    assert call("GET", "users", namespace=["a", "b"], contains="AN", after="Ana", limit=1) == ["Dana"]


def test_erasing_a_user_needs_the_name(memory, route):
    url = route.serve(memory, user="alex")
    memory.user("alex").remember("x")
    assert route.http.delete(f"{url}/api/user").status_code == 400
    assert route.http.delete(f"{url}/api/user?user=alex").json()["notes"] == 1


def test_an_export_imports_into_another_store(http, memory, tmp_path):
    memory.user("alex").conversation("c").append("hello")
    (tmp_path / "file").write_bytes(http.get("/api/export", headers={"Backstory-User": "alex"}).content)
    with Memory("memory://", recall=False) as other:
        other.user("alex").import_(tmp_path / "file")
        assert [entry.message for entry in other.user("alex").conversation("c").entries()] == [user("hello")]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "entries?user=sam&conversation=c", None, 403, "another caller"),
        ("GET", "inspect/transcript?conversation=c", None, 403, "another caller"),
        ("POST", "entries?user=alex&conversation=c", {"messages": [user("x")], "expect": 7}, 409, "last seq"),
        ("POST", "notes?user=alex", {"text": "x", "pined": True}, 400, "pined"),
        ("POST", "notes", {"text": "x"}, 403, "anonymous"),
        ("GET", "entries?user=alex", None, 400, "conversation"),
        ("GET", "nothing", None, 404, "openapi.json"),
    ],
)
def test_an_error_names_its_cause(http, memory, method, path, body, status, cause):
    memory.user("alex").conversation("c").append("mine")
    response = http.request(method, f"/api/{path}", json=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def test_a_turn_is_explained_by_what_was_recalled_into_it(app, call, memory):
    app.but(conversation="old").say("My locker code is 4471")
    memory.user("alex").remember("Call me Al", pinned=True)
    app.say("What is my locker code?")
    app.say("thanks")
    why = call("GET", "inspect/why", seq=2)
    reasons = {each["hit"]["text"]: each["hit"]["why"] for each in why["quoted"]}
    assert reasons["Call me Al"] == "pinned"
    assert "locker" in reasons["My locker code is 4471"]
    assert text_of(app.turns[1].messages[0]).startswith(why["block"] + "\n\nWhat")
    assert [line["recalled"] for line in call("GET", "inspect/transcript")["lines"]] == [len(reasons)] * 2 + [0, 0]
    assert {each["hit"]["text"] for each in call("GET", "inspect/why", seq=4)["quoted"] if each["earlier"]} == set(
        reasons
    )

    memory.user("alex").conversation("old").erase()
    why = call("GET", "inspect/why", seq=2)
    assert why["gone"] == len(reasons) - 1
    assert "4471" not in str(why)


def test_a_transcript_has_calls_and_what_an_edit_set_aside_but_nothing_erased(app, call, fake):
    fake.script(Reply(calls=[Call("weather", '{"city":"Oslo"}')]), "Wet.")
    app.say(app.results(app.say("Rain?"), "12 mm"))
    app.say("a secret")
    app.but(after=4).say("changed")
    app.memory.user("alex").forget(app.chat.entries()[-1].id)
    lines = call("GET", "inspect/transcript")["lines"]
    assert [line["parts"][0]["text"] for line in lines] == [
        "Rain?",
        '{"city":"Oslo"}',
        "12 mm",
        "Wet.",
        "a secret",
        "reply 1",
        "changed",
    ]
    assert [line["seq"] for line in lines if line["aside"]] == [5, 6]
    assert (lines[1]["parts"][0]["label"][:7], lines[2]["role"]) == ("weather", "tool")
    page = call("GET", "inspect/transcript", limit=2, before=4)
    assert (page["lines"], page["earlier"]) == (lines[1:3], True)


def test_the_budget_is_that_of_the_program_that_took_the_turn(memory, call, fake):
    app = App(memory, Wrapped(fake), "anthropic", context_tokens=8000)
    app.say(filler(500))
    app.chat.compact(app.chat.load(), filler(140), "someone")
    memory.user("alex").remember("Call me Al", pinned=True)
    fake.script(Reply(calls=[Call("look")]))
    app.say(app.results(app.say(filler(300), system=filler(200)), filler(400)), system=filler(200))
    transcript = call("GET", "inspect/transcript")
    spent = transcript["spending"]
    assert (transcript["digest"]["covers_through"], spent["limit"], spent["reply"]) == (2, 8000, 100)
    parts = [spent[part] for part in ("recall", "summary", "instructions", "messages")]
    assert parts == sorted(parts)
    assert parts[0] > 0
    assert sum(parts) == pytest.approx(fake.requests[-1].tokens, rel=0.1)


def test_a_crash_is_logged_without_its_message(http, memory, monkeypatch, caplog):
    def crash(*_, **__):
        raise KeyError("my private words".upper())

    monkeypatch.setattr(binding_of(memory).engine.store, "shelves", crash)
    response = http.get("/api/users")
    assert (response.status_code, response.json()["error"]["code"]) == (500, "internal_error")
    eventually(lambda: "KeyError" in caplog.text)
    assert "PRIVATE" not in caplog.text + response.text


def test_metrics_count_requests_and_name_nobody(http):
    http.get("/api/notes?user=alex")
    http.delete("/api/memories/alex?user=alex")
    http.get("/v1/alex")
    http.get("/alex")
    text = http.get("/metrics").text
    assert 'backstory_requests_total{route="/api/notes",status="200"} 1.0' in text
    assert "alex" not in text


def test_schemathesis_finds_no_server_error_and_no_answer_off_its_schema(url, memory, tmp_path):
    memory.user("alex").conversation("c").append([user("hello"), assistant("hi")])
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    options = f"--checks {checks} --phases fuzzing --max-examples 10 --seed 1 --generation-database none"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed" in done.stdout


def test_the_profile_is_read_corrected_and_dismissed(call, http):
    call("POST", "entries", {"messages": [user("I'm allergic to cashews. I live in Lyon.")]})
    allergy, home = call("GET", "profile")
    assert (allergy["text"], allergy["kind"], allergy["origin"]) == ("I'm allergic to cashews.", "health", "quoted")
    assert "Today is Wed 2031-01-01." in call("GET", "briefing", now="2031-01-01T12:00:00Z")["text"]
    call("POST", "notes", {"text": "Lives in Lille.", "replaces": home["id"]})
    call("DELETE", f"profile/{allergy['id']}")
    [fact] = call("GET", "profile")
    assert (fact["text"], fact["replaced"][0]["text"]) == ("Lives in Lille.", "I live in Lyon.")
    assert http.delete(f"/api/profile/{fact['id']}", params={"user": "sam"}).status_code == 400
