"""Decides when a user's messages are learned from. A turn only counts them; all else is done on other threads."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.briefing.learning import pieces
from backstory.briefing.learning.learners import (
    INSTRUCTIONS,
    FunctionLearner,
    Learner,
    LearnFunction,
    room_for_messages,
)
from backstory.briefing.learning.run import Run
from backstory.briefing.service import Briefer
from backstory.compaction.calls import Calls
from backstory.events import Events
from backstory.ledger import learning
from backstory.ledger.conversations.log import Log
from backstory.ledger.learning import Behind
from backstory.ledger.lease import Lease
from backstory.ledger.shelf import Shelf
from backstory.records import CaughtUp
from backstory.runtime.jobs import Jobs
from backstory.runtime.lru import Lru
from backstory.runtime.workers import Workers

LearnSetting = bool | str | LearnFunction

QUIET_SECONDS = 300
_WORTH_A_CALL, _ENOUGH = 12, 24  # of the user's messages: once they have gone quiet, and at any time
_NEWEST_LOGS, _NEWEST_SECONDS = 24, 7 * 86400  # older history, as an import brings, is read only when that is asked for


class Estimate(NamedTuple):
    messages: int
    calls: int
    prompt_tokens: int  # without the facts that are known by then


@dataclass(slots=True)
class _Unread:
    """What this process has stored for one user since it last looked."""

    shelf: Shelf
    log_keys: set[str] = field(default_factory=set)
    messages: int = 0
    quiet_at: float = 0


class Learning:
    def __init__(self, setting: LearnSetting, ceiling: int, briefer: Briefer, events: Events) -> None:
        self.wants_a_model, self.model = not callable(setting), setting if isinstance(setting, str) else None
        self._function = FunctionLearner(setting, ceiling) if callable(setting) else None
        self._briefer, self._events = briefer, events
        self._jobs, self._calls, self._clock = Jobs("learn", 4), Calls("learner", 16), Workers("quiet", 1)
        self._offered: Lru[str, Learner] = Lru(10_000)
        self._seen: Lru[str, bool] = Lru(100_000)
        self._unread: dict[str, _Unread] = {}  # in the order in which they go quiet
        self._changed, self._is_watching = threading.Condition(), False
        self.flush = self._jobs.wait

    def offer(self, shelf: Shelf, learner: Learner) -> None:
        self._offered.put(shelf.name, learner)

    def learner_of(self, shelf: Shelf) -> Learner | None:
        return self._function or self._offered.get(shelf.name)

    def notice(self, log: Log, messages: int) -> None:
        """Count the user's messages that a commit has added."""
        name = log.shelf.name
        with self._changed:
            unread = self._unread[name] = self._unread.pop(name, _Unread(log.shelf))
            unread.log_keys.add(log.key)
            unread.messages, unread.quiet_at = unread.messages + messages, time.monotonic() + QUIET_SECONDS
            # A script may have ended before it could learn, so a process also looks when it first meets a user.
            if (unread.messages >= _ENOUGH or not self._seen.get(name)) and self._start(unread, _ENOUGH):
                unread.messages %= _ENOUGH
            if not self._is_watching:
                self._clock.submit(self._watch)
                self._is_watching = True

    def catch_up(self, shelf: Shelf, learner: Learner, progress: Callable[[float], object]) -> CaughtUp:
        lease = Lease(shelf, "learning")
        while not lease.hold():
            time.sleep(0.1)
        with self._holding(shelf, learner, lease) as run:
            total = self.estimate(shelf, learner).messages
            done = run.read(
                partial(learning.behind, shelf, None), 1, lambda read: progress(min(read / (total or 1), 1))
            )
        return replace(done, unread=self.estimate(shelf, learner).messages)

    def estimate(self, shelf: Shelf, learner: Learner) -> Estimate:
        room = room_for_messages(learner.window.summary_limit(learner.ceiling))
        sizes = (
            (pieces.messages_in(each), pieces.size(each)) for each in pieces.pieces(learning.behind(shelf, None), room)
        )
        calls = [(messages, size + tokens.estimate(INSTRUCTIONS)) for messages, size in sizes if messages]
        return Estimate(sum(messages for messages, _ in calls), len(calls), sum(size for _, size in calls))

    def close(self, timeout: float) -> None:
        self._calls.close()
        self._jobs.close(timeout)
        with self._changed:
            self._changed.notify()
        self._clock.close(timeout)

    def _watch(self) -> None:
        with self._changed:
            while self._unread and not self._jobs.stopping:
                name, first = next(iter(self._unread.items()))
                if (left := first.quiet_at - time.monotonic()) > 0:
                    self._changed.wait(left)
                else:
                    self._start(self._unread.pop(name), _WORTH_A_CALL)
            self._is_watching = False

    def _start(self, unread: _Unread, least: int) -> bool:
        if learner := self.learner_of(shelf := unread.shelf):
            self._seen.put(shelf.name, True)
            self._jobs.run(
                shelf.name, partial(self._run, shelf, learner, set(unread.log_keys), least), learner.needs_thread
            )
        return learner is not None

    def _run(self, shelf: Shelf, learner: Learner, log_keys: set[str], least: int) -> None:
        def find() -> list[Behind]:
            logs, since = learning.behind(shelf, {*log_keys, *learning.newest_logs(shelf, _NEWEST_LOGS)}), time.time()
            return [each for each in logs if each.log.key in log_keys or each.head.updated > since - _NEWEST_SECONDS]

        try:
            if least == _WORTH_A_CALL and not learning.has_begun(shelf):
                least = 1  # a new user is known after their first conversation
            lease, logs = Lease(shelf, "learning"), find()
            if sum(each.head.user_seq - each.after for each in logs) >= least and lease.hold():
                with self._holding(shelf, learner, lease) as run:
                    run.read(find, least, lambda _: None)
        except CancelledError:
            pass  # exit overtook it, and a later process reads the same
        except Exception as error:
            if not self._jobs.stopping:
                self._events.degraded("learning", error, shelf.user)

    @contextmanager
    def _holding(self, shelf: Shelf, learner: Learner, lease: Lease) -> Iterator[Run]:
        learner.window.summarising.add(shelf.name)
        try:
            yield Run(shelf, learner, self._briefer, self._calls, lease, self._events)
        finally:
            learner.window.summarising.discard(shelf.name)
            lease.release()
