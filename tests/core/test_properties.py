"""Random conversations against the strict fake and a simple model of the log."""

import random
import threading
from contextlib import suppress

import anthropic
import openai
import pytest
from apps import App, Wrapped, assistant, call_ids, filler, is_summary, text_of, user

from backstory.testing import Call, Reply


def shape(messages):
    """What the log must agree with the application on: who said what, and the call ids."""
    return [
        (message.get("role") or message["type"], text_of(message), call_ids([message]))
        for message in messages
        if message.get("type") != "reasoning"
    ]


class Session:
    """An application that keeps its own history, which is the model of the log."""

    def __init__(self, app, seed, open_memory, settings):
        self.app, self.rng, self.history, self.branches = app, random.Random(seed), [], []
        self.restart_memory = lambda: open_memory(**settings)
        self.restart()
        self.count = 0
        for _ in range(2):  # or a message by itself could be taken for an edit of the first
            self.turn([user(self.words())], window=0)

    def words(self):
        self.count += 1
        return f"text number {self.count} " + filler(self.rng.choice([6, 6, 40]))

    def send(self, new, window=None):
        window = self.rng.choice([0, 4, len(self.history)]) if window is None else window
        earlier = self.history[len(self.history) - min(window, len(self.history)) :]
        # A window without a reply in it cannot be told from new messages.
        has_reply = any(message.get("role") == "assistant" or call_ids([message]) for message in earlier)
        return [*earlier, *new] if has_reply else new

    def turn(self, new, window=None):
        calls = [Call("tool", {"n": n}) for n in range(self.rng.choice([0, 0, 1, 3]))]
        self.app.fake.next = Reply(self.words(), calls, thinking=self.rng.choice([None, "hm"]))
        reply = self.app.say(self.send(new, window))
        self.history += [*new, *reply]
        if calls and self.rng.random() < 0.85:
            self.turn(self.app.results(reply, filler(self.rng.choice([3, 30, 900]))))

    def ask(self):
        self.turn([user(self.rng.choice(["yes", self.words()]))])

    def cut_stream(self):
        question = user(self.words())
        fault = self.rng.choice(["cut_after", "error_after"])
        text = self.words()
        self.app.fake.next = Reply(
            text, [Call("half", {"a": 1})], **{fault: self.rng.choice([3, len(text.split()) + 1])}
        )
        with suppress(openai.APIError, anthropic.APIError):
            self.app.say_streamed(self.send([question]))
        if self.rng.random() < 0.5:
            self.turn([question])
        else:
            cut = [entry.message for entry in self.app.chat.entries() if entry.interrupted][-1]
            self.history += [question, assistant(text_of(cut))]

    def fail(self):
        self.app.fake.next = Reply(status=500)
        with pytest.raises((openai.APIError, anthropic.APIError)):
            self.app.say(self.send([user(self.words())]))

    def edit(self):
        ends = [i for i in range(2, len(self.history)) if self.history[i - 1].get("role") == "assistant"]
        ends = [
            i for i in ends if self.history[i].get("role") == "user" and isinstance(self.history[i]["content"], str)
        ]
        if ends:
            self.branches.append(self.history)
            self.history = self.history[: self.rng.choice(ends)]
            self.branch()

    def go_back(self):
        if self.branches:
            self.history = self.branches.pop()
            self.branch()

    def branch(self):
        """A client that sends in changing styles is sure to have left a branch only once it goes on with another."""
        for _ in range(2):
            self.turn([user(self.words())], window=len(self.history))

    def restart(self):
        self.app = self.app.but(memory=self.restart_memory())

    def check_log(self):
        entries = self.app.chat.entries()
        stored = [assistant(text_of(e.message)) if e.interrupted else e.message for e in entries]
        assert shape(stored) == shape(self.history)
        assert [entry.seq for entry in entries] == sorted({entry.seq for entry in entries})
        history = self.app.chat.load()
        assert [e for e in entries if e.seq > history.watermark] == history.tail


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_resends_tools_edits_and_cuts_keeps_the_log_and_the_prefix(memory, open_memory, fake, format, seed):
    fake.respond = lambda _: fake.next
    session = Session(App(memory, Wrapped(fake), format), seed, open_memory, {})
    for _ in range(30):
        sent = len(fake.requests)
        action = session.rng.choice(["ask"] * 4 + ["cut_stream", "fail", "edit", "go_back", "restart"])
        previous, session.last_action = getattr(session, "last_action", None), action
        getattr(session, action)()
        session.check_log()
        if action == previous == "ask":
            assert all(b.extends(a) for a, b in zip(fake.requests[sent - 1 :], fake.requests[sent:], strict=False))
    assert fake.refusals == []


@pytest.mark.parametrize("seed", range(6))
def test_the_same_with_compaction_and_a_faulty_summariser(memory, open_memory, fake, format, seed):
    faults = random.Random(seed)
    summaries = ["So far."] * 4 + [
        Reply(status=429),
        Reply(""),
        Reply("It", finish="length"),
        Reply("Late.", wait=0.02),
    ]
    fake.respond = lambda request: faults.choice(summaries) if is_summary(request) else fake.next
    fake.context_tokens = 1500
    session = Session(App(memory, Wrapped(fake), format), seed, open_memory, {"context_tokens": 1500})
    for _ in range(35):
        getattr(session, session.rng.choice(["ask"] * 5 + ["cut_stream", "fail", "edit", "go_back", "restart"]))()
        session.check_log()
    assert fake.refusals == []
    assert any(map(is_summary, fake.requests))


def test_concurrent_turns_and_appends_all_land_whole_during_compaction(open_memory, store_url, fake, format):
    fake.context_tokens = 1500
    fake.respond = lambda r: "So far." if is_summary(r) else Reply(f"to {text_of(r.messages[-1])[-6:]}", thinking="hm")
    app = App(open_memory(store_url, context_tokens=1500), Wrapped(fake), format)

    def write(who):
        for n in range(15):
            question, answer = f"{filler(30)} <{who}.{n:02}>", f"to <{who}.{n:02}>"
            app.say(question) if who else app.chat.append([user(question), assistant(answer)])

    writers = [threading.Thread(target=write, args=(who,)) for who in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    app.memory.flush()
    entries, history = app.chat.entries(), app.chat.load()
    said = [text_of(entry.message)[-6:] for entry in entries if entry.message.get("type") != "reasoning"]
    assert said[::2] == said[1::2]
    assert len(set(said)) * 2 == len(said) == 120
    assert history.digest.replaced_messages + len(history.tail) == len(entries)
    assert fake.refusals == []
