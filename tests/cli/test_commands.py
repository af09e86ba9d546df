"""Every command but chat."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from apps import assistant, texts, user
from exports import as_json, as_zip, chatgpt
from servers import free_port

from backstory import Memory

HOSTILE = "walrus \x1b]0;title\x07 \x1b[2J \x9b31m \r\b \u202e \u2066 \x7f [red]markup[/red] [/]"


def is_inert(text):
    return not re.search("[\x1b\x07\x9b\r\b\u202e\u2066\x7f]", text)


def test_two_lines_make_a_chatgpt_history_searchable(run, tmp_path):
    export = as_zip(tmp_path / "x.zip", {"conversations.json": [chatgpt("c", "I keep bees", "Nice", title="Hobby")]})
    assert run("import", export).out.startswith("Added 2 messages in 1 conversation for the user 'me'.\n")
    assert re.search(r"2023-11-1\d \d\d:\d\d  Hobby .*\n  I keep bees", run("search", "my", "bees").out)
    assert run("import", export).out == "There was nothing new.\n"
    [hit, *_] = run("search", "bees", "--json").json
    assert run("show", hit["id"]).out == run("show", "c").out
    assert run("search", "bees", "--since", "2024-01-01", "--json").json == []
    assert "list users" in run("search", "bees", "--user", "sam").err


def test_an_import_ends_with_the_first_lines_of_the_profile(run, tmp_path):
    said = chatgpt("c", "Dinner ideas? I'm allergic to peanuts.", "Pasta")
    private = chatgpt("p", "I have diabetes.", "Noted") | {"is_do_not_remember": True}
    ran = run("import", as_json(tmp_path / "x.json", said, private))
    assert re.search(r"own words:\n  2023-11-1\d  I'm allergic to peanuts", ran.out)
    assert ("diabetes" in ran.out, "Kept 1 conversation out of recall" in ran.err) == (False, True)


def test_a_broken_import_reports_both_sides_and_fails(run, tmp_path):
    ran = run("import", as_json(tmp_path / "x.json", chatgpt("c", "q"), 7), "--json")
    assert (ran.code, ran.json["entries"]) == (1, 1)
    assert "x.json, record 2" in ran.err


def test_export_erase_and_restore(run, me, tmp_path):
    me.conversation("c").append("kept")
    assert run("export", "out.jsonl").code == 0
    assert run("erase", "c", "--yes").out == "Erased 1 conversation, 1 message.\n"
    assert run("export", "out.jsonl").code == 1
    assert "--restore-erased" in run("import", "out.jsonl").err
    assert run("import", "out.jsonl", "--restore-erased").code == 0
    assert texts(me.conversation("c")) == ["kept"]


def test_adopt(run, me, memory):
    memory.user(None).conversation("visit").append("kept")
    assert run("adopt", "visit").out == "Adopted.\n"
    assert texts(me.conversation("visit")) == ["kept"]
    assert "no conversation 'other'" in run("adopt", "other").err


def test_lists_and_notes(run, me, memory):
    me.conversation("old").append("first", at=datetime(2020, 1, 1, tzinfo=UTC))
    me.conversation("new").append([user("the question"), assistant("the answer")])
    memory.namespace("n").user("sam").remember("elsewhere")
    run("remember", "Oslo", "--key", "city")
    id = run("remember", "Lives", "in", "Bergen", "--key", "city", "--tag", "home", "--pin").out.strip()
    assert [each["id"] for each in run("list", "--json").json] == ["new", "old"]
    assert run("list", "-n", 1).out.endswith("  new  the question\n")
    assert [each["id"] for each in run("list", "--before", "new", "--json").json] == ["old"]
    assert run("list", "notes").out.endswith(f"{id}  [pinned] [key city] [home] Lives in Bergen\n")
    assert run("list", "users", "--namespace", "n").out == "sam\n"
    assert [each["message"] for each in run("show", "new", "-n", 1, "--json").json] == [assistant("the answer")]


@pytest.mark.parametrize("command", ["forget ID", "erase c", "erase --all", "erase --speaker Al", "sweep --idle 90d"])
def test_nothing_is_destroyed_without_a_yes(run, me, command):
    [entry] = me.conversation("c").append("secret", speaker="Al", at=datetime.now(UTC) - timedelta(days=91))
    arguments = command.replace("ID", entry.id).split()
    for refusal in "", "\n", "n\n":
        assert run(*arguments, stdin=refusal).code == 1
    assert texts(me.conversation("c")) == ["secret"]
    assert "1 message" in run(*arguments, stdin="y\n").out
    assert texts(me.conversation("c")) == []


def test_stored_text_cannot_drive_the_terminal(run, me, memory):
    chat = me.conversation(HOSTILE)
    [entry] = chat.append(HOSTILE, speaker=HOSTILE)
    chat.update(title=HOSTILE)
    me.remember(HOSTILE, tags=[HOSTILE])
    memory.user(HOSTILE).remember("x")
    reading = [["search", "walrus"], ["list"], ["list", "notes"], ["list", "users"], ["show", HOSTILE]]
    for arguments in [*reading, *([*each, "--json"] for each in reading), ["forget", entry.id], ["erase", HOSTILE]]:
        ran = run(*arguments)
        assert "[red]markup[/red]" in ran.out + ran.err
        assert is_inert(ran.out + ran.err)
    assert run("show", HOSTILE, "--json").json[0]["message"]["content"] == HOSTILE


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("import missing.zip", "no file"),
        ("export missing/out", "no folder"),
        ("show nothing", "no conversation"),
        ("show sams", "another caller"),
        ("erase nothing -y", "no conversation"),
        ("erase", "exactly one"),
        ("forget nothing -y", "no message or note"),
        ("list things", "notes and users"),
        ("list --store mysql://x", "not understood"),
        ("list --store not-a-store", "not-a-store"),
        ("search x -n -1", "limit"),
        ("search x --since 01/02/2024", "2026-03-31"),
        ("sweep --idle 90", "90d"),
        ("remember x --user=", "must not be empty"),
        ("chat --model x", "--base-url"),
        ("chat --base-url localhost:1", "must look like"),
        ("chat -c sams", "another caller"),
    ],
)
def test_errors_name_their_cause(run, memory, tmp_path, command, cause):
    memory.user("sam").conversation("sams").append("x")
    (tmp_path / "not-a-store").write_text("some text " * 100)
    ran = run(*command.split())
    assert ran.code in (1, 2)
    assert cause in ran.err


def test_a_fault_of_our_own_has_no_traceback_either(run, monkeypatch):
    monkeypatch.delenv("BACKSTORY_DEBUG")
    monkeypatch.setattr(Memory, "users", lambda _: 1 / 0)
    ran = run("list", "users")
    assert (ran.code, "unexpected ZeroDivisionError" in ran.err) == (1, True)


def test_a_terminal_gets_the_query_s_words_in_colour(run, me, monkeypatch):
    me.remember("She keeps bees in the garden")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert re.findall(r"\x1b\[33m\x1b\[1m(\w+)", run("search", "keeping the bee").out) == ["keeps", "bees"]


def test_doctor_shows_no_password(run):
    for scheme in "postgresql", "redis":
        ran = run("doctor", "--store", f"{scheme}://name:MARKER@127.0.0.1:{free_port()}/0")
        assert (ran.code, "MARKER" in ran.out + ran.err) == (1, False)


def test_doctor_counts_the_backlog_and_reindex_clears_it(run):
    with Memory(recall=False) as memory:
        memory.user("a").conversation("c").append([user(f"text {i}") for i in range(200)])
        memory.user("b").remember("a note")
    ran = run("doctor")
    assert (ran.code, "201 texts" in ran.out) == (0, True)
    assert run("reindex", "--user", "b").out == "Indexed 1 text.\n"
    assert run("reindex").out == "Indexed 200 texts.\n"
    assert {"name": "backlog", "ok": True, "detail": "none"} in run("doctor", "--json").json


def test_doctor_sees_another_process_s_fault_without_its_text_for_an_hour(run, tmp_path, monkeypatch):
    script = """if True:
        from backstory import Memory
        def summarize(previous, transcript):
            raise ZeroDivisionError("MARKER")
        chat = (memory := Memory(recall=False, summarize=summarize, context_tokens=1000)).user("a").conversation("c")
        for _ in range(12):
            with chat.turn("word " * 100) as turn:
                turn.finish("ok")
        memory.flush()
    """
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    ran = run("doctor")
    assert (ran.code, "ZeroDivisionError in compaction" in ran.out) == (1, True)
    assert not any(b"MARKER" in path.read_bytes() for path in tmp_path.iterdir())
    assert run("list", "users").out == "a\n"
    monkeypatch.setattr("backstory.cli.upkeep._RECENT", timedelta(0))
    assert run("doctor").code == 0


def test_doctor_fails_on_a_bad_store(run, tmp_path):
    (tmp_path / "other").write_text("some text " * 100)
    ran = run("doctor", "--store", "other", "--json")
    assert (ran.code, ran.json[0]["name"], ran.json[0]["ok"]) == (1, "store", False)


def test_without_the_encoder_or_a_network_keywords_serve_and_doctor_says_so(tmp_path):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_CACHE": str(tmp_path)}
    offline = os.environ | hub | {"BACKSTORY_EMBEDDER": "default"}

    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "backstory", *arguments]
        return subprocess.run(command, env=offline, input=stdin, capture_output=True, text=True)

    assert run("import", as_json(tmp_path / "x.json", chatgpt("c", "My locker code is 4471"))).returncode == 0
    chat, doctor = run("chat", stdin="What is my locker code?"), run("doctor")
    assert (chat.returncode, "4471" in chat.stdout) == (0, True)
    assert (doctor.returncode, "FAIL  encoder" in doctor.stdout) == (1, True)


def test_help_loads_nothing_heavy():
    ran = subprocess.run([sys.executable, "-X", "importtime", "-m", "backstory", "--help"], capture_output=True)
    loaded = set(re.findall(r"\| +([\w.]+)$", ran.stderr.decode(), re.M))
    assert "typer" in loaded
    assert not loaded & {"rich", "msgspec", "numpy", "httpx2", "asyncio", "backstory.memory"}


def test_the_profile_is_printed_corrected_and_dismissed(run):
    assert "Nothing is known" in run("profile").err
    run("chat", stdin="I'm allergic to cashews.\nI live in Lyon.")
    allergy, home = run("profile", "--json").json
    assert "would be briefed with:" in (out := run("chat").out)
    assert allergy["text"] in out
    run("remember", "Lives in Lille.", "--replaces", home["id"])
    assert "replaced [" in run("profile").out
    assert run("dismiss", allergy["id"]).code == 0
    briefing = run("briefing", "--timezone", "Asia/Tokyo").out
    assert ("Lille" in briefing, "Lyon" in briefing, "cashews" in briefing) == (True, False, False)
    assert "IANA" in run("briefing", "--timezone", "Nowhere").err


def test_chat_shows_what_it_was_briefed_with(run, me, fake, url):
    me.conversation("earlier").append("I'm allergic to cashews.")
    out = run("chat", "--base-url", url, "--model", "fake", stdin="Hello").out
    assert out.index("briefed with:") < out.index("I'm allergic to cashews.") < out.index("reply 1")


def test_forgetting_a_subject_shows_what_will_go_and_asks(run, me):
    me.conversation("c").append([{"role": "user", "content": "I have diabetes"}, {"role": "user", "content": "Hello"}])
    me.remember("Diabetes since 2019")
    assert len(run("mentions", "diabetes", "--json").json) == 2
    refused = run("forget", "--mentions", "diabetes", stdin="n\n")
    assert (refused.code, "I have diabetes" in refused.err, "2 places" in refused.err) == (1, True, True)
    assert run("forget", "--mentions", "diabetes", "--yes").out == "Erased 1 message, 1 note.\n"
    assert (me.mentions("diabetes"), run("forget").code) == ([], 2)


def test_learn_gives_an_estimate_and_asks_before_it_spends(run, me, fake, url):
    me.conversation("c").append("I am allergic to cashews.")
    refused = run("learn", "--base-url", url, "--model", "small", stdin="n\n")
    assert ("about 1 call and" in refused.err, fake.requests) == (True, [])
    fake.script("No.", '{"facts": [{"text": "Allergic to cashews.", "quote": "allergic to cashews"}]}')
    failed = run("learn", "--base-url", url, "--model", "small", "--yes")
    assert (failed.code, "Left 1 message for another run" in failed.err) == (1, True)
    assert run("learn", "--base-url", url, "--model", "small", "--yes").out.startswith("Learned 1 fact from 1 message")
    assert [fact.text for fact in me.profile()] == ["Allergic to cashews."]
