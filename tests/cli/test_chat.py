"""`backstory chat`, against a fake model on loopback."""

import os
import pty
import select
import signal
import subprocess
import sys
import threading

import pytest
from apps import filler, prompt_of, texts
from servers import free_port

from backstory.testing import FakeProvider, Reply

WITHOUT_SDKS = "import sys; sys.modules.update(openai=None, anthropic=None, httpx=None); import backstory.__main__"


@pytest.fixture(params=["OPENAI", "ANTHROPIC"])
def provider(request, url, monkeypatch):
    monkeypatch.setenv(f"{request.param}_API_KEY", "the-key")
    monkeypatch.setenv(f"{request.param}_BASE_URL", url + "/v1" * (request.param == "OPENAI"))
    return request.param


def test_with_no_model_it_stores_and_shows_what_it_would_recall(run, me):
    first = run("chat", stdin="My locker code is 4471\n\nI like tea\n")
    assert (first.code, "No model is set" in first.err) == (0, True)
    assert "would recall" in (second := run("chat", stdin="What is my locker code?").out)
    assert "4471" in second
    assert [len(texts(me.conversation(each.id))) for each in me.conversations()] == [1, 2]


def test_it_answers_recalls_and_continues(run, fake, me, provider):
    fake.script("Noted \x1b[2J [red]", "It is 4471", "Again")
    assert "Noted \\x1b[2J [red]\n" in run("chat", "-c", "one", stdin="My locker code is 4471").out
    asked = run("chat", "--system", "Be brief", "--briefing-tokens", 0, stdin="What is my locker code?")
    assert "recalled" in asked.out
    assert all(text in prompt_of(fake.requests[-1]) for text in ("4471", "Be brief"))
    run("chat", "-c", "one", "--model", "named", stdin="Thanks")
    request = fake.requests[-1]
    assert (request.format == "anthropic", request.body["model"]) == (provider == "ANTHROPIC", "named")
    assert "the-key" in str(request.headers.raw)
    assert texts(me.conversation("one")) == ["My locker code is 4471", "Noted \x1b[2J [red]", "Thanks", "Again"]


def test_a_base_url_gets_no_key_but_its_own(run, fake, url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    ran = run("chat", "--base-url", url, stdin="Hello")
    assert f"Talking to {fake.requests[-1].body['model']} at" in ran.err
    assert not any("secret" in str(request.headers.raw) for request in fake.requests)
    monkeypatch.setenv("BACKSTORY_MODEL_KEY", "its-own")
    run("chat", "--base-url", f"{url}/v1/", stdin="Hello")
    assert fake.requests[-1].headers["authorization"] == "Bearer its-own"


def test_a_small_window_is_learnt_and_summarised(run, me):
    with FakeProvider(context_tokens=1500, overflow="llama.cpp").serve() as url:
        ran = run("chat", "--base-url", url, "-c", "c", stdin="".join(f"{i} {filler(80)}\n" for i in range(30)))
    assert (ran.code, len(texts(me.conversation("c")))) == (0, 60)
    assert me.conversation("c").load().digest


@pytest.mark.parametrize(
    ("reply", "cause", "stored"),
    [
        (Reply(status=401, error="Wrong \x1b key"), "answered 401: Wrong \\x1b key", 0),
        (Reply("one two three", cut_after=1), "broke off", 2),
        (Reply("one two three", error_after=1), "broke off", 2),
        (Reply("one two three", cut_after=1, drop=True), "connection", 2),
    ],
)
def test_a_failure_ends_a_piped_chat(run, fake, me, provider, reply, cause, stored):
    fake.script(reply)
    ran = run("chat", "-c", "c", stdin="first\nsecond")
    assert (ran.code, cause in ran.err, len(texts(me.conversation("c")))) == (1, True, stored)


def test_a_server_that_is_down_is_named(run):
    ran = run("chat", "--base-url", f"http://127.0.0.1:{(port := free_port())}")
    assert (ran.code, f"127.0.0.1:{port} failed" in ran.err) == (1, True)


def test_at_a_terminal_ctrl_c_keeps_the_text_so_far_and_no_sdk_is_needed(fake, me, provider):
    fake.script(Reply("begun and never finished", hold=(hold := threading.Event())), Reply(status=500), "next reply")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", WITHOUT_SDKS, "chat", "-c", "c"]
    chat = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    seen = bytearray()

    def expect(text):
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen.extend(os.read(ours, 4096))
        del seen[: seen.index(text) + len(text)]

    try:
        expect(b"> ")
        os.write(ours, b"first\n")
        expect(b"begun")
        chat.send_signal(signal.SIGINT)
        for line, answer in (b"refused\n", b"answered 500"), (b"second\n", b"next reply"), (b"\4", b"\n"):
            expect(b"> ")
            os.write(ours, line)
            expect(answer)
        assert chat.wait(60) == 0
    finally:
        hold.set()
        chat.kill()
        os.close(ours), os.close(theirs)
    assert [text.strip() for text in texts(me.conversation("c"))] == ["first", "begun", "second", "next reply"]
    assert [entry.interrupted for entry in me.conversation("c").entries()] == [False, True, False, False]
