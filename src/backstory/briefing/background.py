"""Reads what users wrote for facts, off the path of any turn. The queue is in the store, so any process can do it."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from backstory.briefing.facts import statement
from backstory.briefing.profiles import Profiles
from backstory.events import Events
from backstory.ledger import facts, standing
from backstory.ledger.conversations.append import speaker_hash
from backstory.ledger.shelf import Shelf
from backstory.recall.embed.encoder import Encoder
from backstory.recall.embed.model import Model
from backstory.recall.embed.multilingual import Multilingual
from backstory.recall.service import Recaller
from backstory.runtime.forks import no_fork
from backstory.runtime.jobs import Jobs
from backstory.runtime.lull import PATIENCE

_GLANCE = 0.005  # seconds
_PRETENCE_SECONDS = 3 * 3600  # after such a pause, someone who was in a role is taken to be themselves again


class _Run:
    """The reading of one shelf, from when it is asked for until its queue is empty."""

    def __init__(self) -> None:
        self.asked = self.began = time.monotonic()
        self.hurried = threading.Event()  # someone is waiting
        self.encoder_by = math.inf  # from when to go on by words, if the encoder is still loading
        self.overdue = False  # a turn has waited for it in vain, so no other does
        self.is_thorough = False
        self.has_new_facts = False
        self.ended = threading.Event()
        self.error: Exception | None = None


class Readers:
    def __init__(self, profiles: Profiles, recaller: Recaller, events: Events) -> None:
        self._profiles, self._recaller, self._events = profiles, recaller, events
        self._jobs = Jobs("profile", 4)
        self._runs: dict[str, _Run] = {}
        self._rough: dict[str, tuple[Shelf, Model]] = {}  # read without a model that was on its way
        self._lock = threading.Lock()

    def schedule(self, shelf: Shelf, *, thorough: bool = False) -> _Run:
        """A `thorough` run also looks for what was read without the encoder, and then has the profile ready."""
        with self._lock:
            if (run := self._runs.get(shelf.name)) is None:
                run = _Run()
                self._jobs.run(shelf.name, partial(self._run, shelf, run))
                self._runs[shelf.name] = run
            run.asked = time.monotonic()
            self._recaller.lull.stir(shelf.name)
            run.is_thorough |= thorough
        return run

    def hurry(self, shelf: Shelf, seconds: float) -> None:
        """Wait a little for the shelf to be read, unless it has so much unread that this was tried in vain."""
        run = self.schedule(shelf)
        run.encoder_by = min(run.encoder_by, time.monotonic() + seconds * 0.7)
        run.hurried.set()
        run.overdue = run.overdue or self._jobs.stopping or not run.ended.wait(seconds)

    def finish(self, shelf: Shelf) -> None:
        """Wait until the shelf is read, and raise what stopped that."""
        run = self.schedule(shelf, thorough=True)
        run.hurried.set()
        while not (run.ended.wait(0.1) or self._jobs.stopping):
            pass
        if run.error:
            raise run.error

    def flush(self, timeout: float | None) -> bool:
        for shelf, _ in list(self._rough.values()):
            self.schedule(shelf)
        for run in list(self._runs.values()):
            run.hurried.set()
        return self._jobs.wait(timeout)

    def close(self, timeout: float) -> None:
        self._jobs.close(timeout)

    def _run(self, shelf: Shelf, run: _Run) -> None:
        self._recaller.lull.wait(run.began + PATIENCE, run.hurried.wait)  # a conversation needs no facts from itself
        asked, more = run.asked, False
        try:
            more = self._read_batch(shelf, run) or self._queue_rough(shelf, run)
            if (run.has_new_facts or run.is_thorough) and not more:
                self._profiles.load(shelf, standing.read(shelf, standing.FOR_BRIEFING)).prepare()
        except Exception as error:
            run.error = error
            if not self._jobs.stopping:
                self._events.degraded("briefing", error, shelf.user)
        with self._lock:
            if not run.error and (more or run.asked != asked):  # or more was written since the queue was read
                self._jobs.run(shelf.name, partial(self._run, shelf, run))  # behind the other users
                return
            del self._runs[shelf.name]
        run.ended.set()

    def _read_batch(self, shelf: Shelf, run: _Run) -> bool:
        """Read and store some of the queue, and tell whether there may be more."""
        batch = facts.next_unread(shelf)
        if not batch.items:
            return False
        with no_fork:
            from backstory.briefing.facts import reading  # noqa: F401
            from backstory.recall.text import detection  # noqa: F401

        bodies, pretending, is_rough = dict[str, bytes](), {}, False

        def encoder_for(text: str) -> tuple[str, Encoder | Multilingual | None]:
            nonlocal is_rough
            language, model = self._recaller.built_in(text)
            if model and self._is_ready(shelf, run, model):
                return language, model.built_in
            if model:
                self._rough[shelf.name] = shelf, model
            # A language that no model reads must not go back in the queue for ever.
            is_rough |= bool(model) or self._recaller.english_model is None
            return language, None

        for item in batch.items:
            if self._jobs.stopping:
                return False
            read, pretending[item.name] = _read(item, encoder_for)
            bodies |= read
        run.has_new_facts |= bool(bodies) or any(item.progress.again for item in batch.items)
        return not facts.save(shelf, batch, bodies, pretending, rough=is_rough)

    def _queue_rough(self, shelf: Shelf, run: _Run) -> bool:
        """Once the encoder is there, have it read what was read without it, here or by another process."""
        _, awaited = self._rough.get(shelf.name, (shelf, None))
        model = awaited or (self._recaller.english_model if run.is_thorough else None)
        if not (model and self._is_ready(shelf, run, model)):
            return False
        run.is_thorough = True
        self._rough.pop(shelf.name, None)
        return facts.queue_rough(shelf)

    def _is_ready(self, shelf: Shelf, run: _Run, model: Model) -> bool:
        """Wait for a model that is on this machine, but not for a download."""
        self._recaller.fetch(shelf, model)
        while not model.looked_locally.wait(_GLANCE) and time.monotonic() < run.encoder_by and not self._jobs.stopping:
            pass
        return model.ready


def _read(
    item: facts.Unread, encoder_for: Callable[[str], tuple[str, Encoder | Multilingual | None]]
) -> tuple[dict[str, bytes], dict[str, float]]:
    """Return the statements of each source that has any, and who is in a role at the end. A role states no facts."""
    from backstory.briefing.facts.reading import read

    bodies, pretending = {}, dict(item.progress.pretending)
    for source in item.sources:
        speaker = speaker_hash(source.speaker or "")
        statements, opens, closes = read(source, *encoder_for(source.learned.said if source.learned else source.text))
        in_role = source.at - pretending.pop(speaker, -math.inf) < _PRETENCE_SECONDS and not closes
        if in_role or opens:
            pretending[speaker] = source.at
        if statements and not in_role:
            bodies[source.id] = statement.encode(statements)
    return bodies, pretending
