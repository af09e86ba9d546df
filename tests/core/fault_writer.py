"""One writer of the fault test. It talks, erases and looks, and notes each step in a journal that all writers share.

Every message holds a token, such as Q17x3Z for a question and A17x3Z for its answer, so that its fate can be followed.
"""

import itertools
import json
import os
import random
import re
import time
import zlib
from contextlib import suppress

from backstory import Conflict, Learned, Memory, StoreError
from backstory.briefing.learning import service

TOKEN = re.compile(r"[QA]\d+x\d+Z")
USERS, CHATS = 3, 2
GENERATION_BYTES = 400_000  # of journal, after which writers move on to new users and leave the old ones to be checked
TOPICS = ("am allergic to peanuts", "live in Lima", "work as a nurse", "have two cats")  # each makes a fact


class Journal:
    """One write a line, so the order of the lines is the order in time, and a kill loses none."""

    def __init__(self, path):
        self.path, self._file = path, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, kind, id, **facts):
        # A kill can cut a write short. The newline before the next line keeps that one whole.
        os.write(self._file, b"\n" + json.dumps({"kind": kind, "id": id, **facts}).encode())

    def size(self):
        return os.fstat(self._file).st_size

    def lines(self):
        with open(self.path) as file:
            for line in file:
                with suppress(ValueError):
                    yield json.loads(line)


class WordEmbedder:
    name = "words"

    def embed(self, texts):
        return [[float(zlib.crc32(f"{n}{text[:24]}".encode()) % 9 - 4) for n in range(16)] for text in texts]


def summarize(previous, transcript):
    time.sleep(0.01)
    return "They said " + " ".join(TOKEN.findall(f"{previous} {transcript}")[-12:])


def learn(facts, entries):
    time.sleep(0.01)
    asked = (TOKEN.search(entry.message["content"])[0] for entry in entries if entry.message["role"] == "user")
    return [Learned(f"Asked {token}.", f"{token} I") for token in asked]


def look(journal, id, memory, user, chat):
    """Note all that a conversation, its summary, a search, the profile and a briefing show."""
    journal.note("looking", id)
    conversation = memory.user(user).conversation(chat)
    entries = conversation.entries()
    log = {entry.seq: entry.message["content"] for entry in entries}
    whole = {seq: TOKEN.search(text)[0] for seq, text in log.items() if text.endswith("the end")}
    derived = [conversation.load(limit=0).digest, *memory.user(user).search(" ".join(TOPICS), limit=20)]
    derived += [
        profile := memory.user(user).profile(),
        memory.user(user).briefing(),
        memory.user(user).mentions("Asked"),
    ]
    if any(fact.origin == "learned" for fact in profile):
        journal.note("learned", "")
    if profile:
        journal.note("profiled", "")
    journal.note("looked", id, chat=chat, log=whole, torn=len(log) - len(whole), shown=TOKEN.findall(str(derived)))
    return entries


class Writer:
    """`unfinished` is a file that holds the erasure in progress, which a killed writer's successor repeats."""

    def __init__(self, url, journal, number, seed, unfinished):
        self._journal, self._unfinished, self._random = journal, unfinished, random.Random(f"{seed}/{number}")
        self._ids = (f"{number}x{step}Z" for step in itertools.count())
        service._ENOUGH = 3  # a writer does not live long
        self._memory = Memory(
            url, context_tokens=1000, summarize=summarize, learn=learn, embedder=WordEmbedder(), on_event=self._hear
        )

    def run(self):
        parent = os.getppid()
        if self._unfinished.exists():
            self._erase(json.loads(self._unfinished.read_text()))
        while os.getppid() == parent:
            user = f"user{self._journal.size() // GENERATION_BYTES * USERS + self._random.randrange(USERS)}"
            chat = f"{user}-chat{self._random.randrange(CHATS)}"
            [act] = self._random.choices([self._talk, self._look, self._look_and_erase], [85, 8, 7])
            try:
                act(user, chat)
            except StoreError as error:
                self._journal.note("failed", "", error=str(error))

    def _hear(self, event):
        if event.kind == "compacted":
            self._journal.note("summarised", "")

    def _talk(self, user, chat):
        id, speaker = next(self._ids), self._random.choice(["Ann", "Bo", "Cy"])
        words = f"{self._random.choice(TOPICS)}. {'and so on ' * self._random.randrange(5, 25)}the end"
        self._journal.note("asking", id, user=user, chat=chat, speaker=speaker)
        with self._memory.user(user).conversation(chat).turn(f"Q{id} I {words}", speaker=speaker) as turn:
            self._journal.note("prompted", id, shown=TOKEN.findall(str(turn.messages)))
            time.sleep(self._random.uniform(0, self._random.choice([0.01, 0.01, 0.01, 0.2])))
            self._journal.note("answered", id)
            entries = []
            with suppress(Conflict):
                entries = turn.finish(f"A{id} So you {words}")
        log = {entry.seq: TOKEN.search(entry.message["content"])[0] for entry in entries}
        self._journal.note("saved" if entries else "refused", id, log=log)

    def _look(self, user, chat):
        return look(self._journal, next(self._ids), self._memory, user, chat)

    def _look_and_erase(self, user, chat):
        if not (entries := self._look(user, chat)):
            return
        entry = self._random.choice(entries)
        reaches = [
            {"token": TOKEN.search(entry.message["content"])[0], "entry": entry.id},
            {"speaker": "Bo"},
            {"chat": chat},
            {},
        ]
        erasure = {"id": next(self._ids), "user": user} | self._random.choices(reaches, [12, 3, 3, 2])[0]
        draft = self._unfinished.with_suffix(".draft")
        draft.write_text(json.dumps(erasure))
        draft.rename(self._unfinished)
        self._erase(erasure)

    def _erase(self, erasure):
        user = self._memory.user(erasure["user"])
        while self._unfinished.exists():
            self._journal.note("erasing", **erasure)
            with suppress(StoreError):
                if "entry" in erasure:
                    user.forget(erasure["entry"])
                elif "chat" in erasure:
                    user.conversation(erasure["chat"]).erase()
                else:
                    user.erase(speaker=erasure.get("speaker"))
                self._journal.note("erased", erasure["id"])
                self._unfinished.unlink()
