"""Folds a conversation's backlog into digests, off the path of any turn."""

import time
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass
from functools import partial

from backstory import limits, tokens
from backstory.compaction.summarizers import INSTRUCTIONS, Summarizer, Unusable
from backstory.compaction.transcript import pieces
from backstory.compaction.windows import Window
from backstory.errors import Conflict
from backstory.events import Compacted, Events
from backstory.formats import refusals
from backstory.formats.reading import without_thinking
from backstory.formats.repair import clip
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.lease import Lease
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Head
from backstory.records import Digest
from backstory.runtime.breaker import Breaker
from backstory.runtime.jobs import Jobs
from backstory.runtime.lru import Lru
from backstory.runtime.workers import Workers
from backstory.tracing import traced

_CALL_SECONDS = 120
_MOST_SUMMARY_TOKENS = 8192
_REFOLDS = 3


@dataclass(frozen=True)
class Backlog:
    """The entries of a log that are due to be summarised, and by whom."""

    log: Log
    through: int
    head: Head  # as the turn that asks saw it
    summarizer: Summarizer
    window: Window  # the summariser's
    ceiling: int
    scale: float


@dataclass
class _TooLarge(Exception):
    """A summariser refused a piece, perhaps for its size."""

    error: Exception
    limit: int | None


class Compactor:
    def __init__(self, events: Events) -> None:
        self._jobs = Jobs("compact", 8)
        self._calls = Workers("summarize", 16)
        self._events = events
        self._breakers: Lru[str, Breaker] = Lru(1000)

    def schedule(self, backlog: Backlog, needs_thread: int | None) -> None:
        window, key = backlog.window, backlog.log.key
        if not self._breaker(backlog).paused and not (window.shared and window.summarising - {key}):
            window.summarising.add(key)
            self._jobs.run(key, partial(self._run, backlog), needs_thread)

    def flush(self, timeout: float | None) -> bool:
        return self._jobs.wait(timeout)

    def close(self, timeout: float) -> None:
        self._jobs.close(timeout)
        self._calls.close(0.1)  # a model's call that hangs is not waited for

    def _breaker(self, backlog: Backlog) -> Breaker:
        return self._breakers.get_or_make(backlog.summarizer.model, Breaker)

    def _run(self, backlog: Backlog) -> None:
        log, lease, breaker = backlog.log, Lease(backlog.log), self._breaker(backlog)
        backlog.window.summarising.add(log.key)
        try:
            if _target(backlog, log.view().head) and breaker.allows() and lease.hold():
                try:
                    with traced("compact"):
                        self._fold_within_window(backlog, lease)
                finally:
                    lease.release()
                breaker.succeeded()
        except (Conflict, CancelledError):
            pass  # an edit, an erasure or exit overtook it, and a later turn will ask again
        except Exception as error:
            breaker.failed()
            self._events.degraded("compaction", error, log.shelf.user, log.id)
        finally:
            backlog.window.summarising.discard(log.key)

    def _fold_within_window(self, backlog: Backlog, lease: Lease) -> None:
        ceiling, named = backlog.ceiling, None
        through = _target(backlog, backlog.log.view().head)
        for refolds_left in reversed(range(_REFOLDS + 1)):
            limit = min(backlog.window.summary_limit(backlog.ceiling), ceiling)
            try:
                self._fold(backlog, through, limit, lease)
            except _TooLarge as refused:
                if not refolds_left:
                    raise refused.error from None
                named = refused.limit
                ceiling = named if named and named < limit else limit // 2
            else:
                return backlog.window.learn(named) if named else None
        return None

    def _fold(self, backlog: Backlog, through: int, limit: int, lease: Lease) -> None:
        log, summarizer = backlog.log, backlog.summarizer
        view, digest = digests.newest(log)
        summary, replaced = (digest.summary, digest.replaced_messages) if digest else (None, 0)
        cap = min(limit // 4, _MOST_SUMMARY_TOKENS)
        # The window holds the instructions, the previous summary, the piece and the new summary.
        room = max(int((limit - 2 * cap) / backlog.scale * 0.9) - tokens.estimate(INSTRUCTIONS), limit // 8)
        for piece in pieces(log.records(view.head.digest, through), room):
            summary = self._summarize(summarizer, summary and clip(summary, cap), piece.text, cap, lease)
            replaced += piece.entries
            if piece.through is not None:
                digest = Digest(piece.through, summary, replaced, summarizer.model)
                digests.add(log, digest, view.head.revision)
                self._events.emit(Compacted(log.shelf.user, log.id, digest))

    def _summarize(self, summarizer: Summarizer, previous: str | None, text: str, cap: int, lease: Lease) -> str:
        call = self._calls.submit(partial(summarizer.summarize, previous, text, cap))
        deadline = time.monotonic() + _CALL_SECONDS
        while not wait([call], 0.1).done:
            if self._jobs.stopping or not lease.hold():
                raise CancelledError
            if time.monotonic() > deadline:
                raise Unusable(f"the summariser did not answer in {_CALL_SECONDS} s")
        if isinstance(error := call.exception(), Exception):
            failure = refusals.Failure.of(error)
            refusal = refusals.classify(failure, f"{previous} {text}")
            if isinstance(refusal, refusals.Overflow) or (failure.status and refusal == refusals.Unexplained()):
                raise _TooLarge(error, getattr(refusal, "limit", None))
        summary = limits.checked_text(call.result(), "summary", limits.MESSAGE_BYTES)
        if not (summary := without_thinking(summary).strip()):
            raise Unusable("the summary was only thinking")
        if len(summary) >= len(previous or "") + len(text):
            raise Unusable("the summary was no shorter than what it summarised")
        return summary


def _target(backlog: Backlog, head: Head) -> int:
    """Return the seq to summarise through, or 0. One that another summary or an edit overtook is void."""
    current = (head.digest, head.revision) == (backlog.head.digest, backlog.head.revision)
    through = max(backlog.through if current else 0, head.trim)
    return through if through > head.digest else 0
