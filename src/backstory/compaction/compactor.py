"""Folds a conversation's backlog into digests, off the path of any turn."""

from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial

from backstory import limits, tokens
from backstory.compaction.calls import Calls, within_window
from backstory.compaction.scribes import Unusable
from backstory.compaction.summarizers import INSTRUCTIONS, Summarizer
from backstory.compaction.transcript import pieces
from backstory.compaction.windows import Window
from backstory.errors import Conflict
from backstory.events import Compacted, Events
from backstory.formats.reading import without_thinking
from backstory.formats.repair import clip
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.log import Log
from backstory.ledger.lease import Lease
from backstory.ledger.rows import Head
from backstory.records import Digest
from backstory.runtime.breaker import PAUSED, Breakers
from backstory.runtime.jobs import Jobs
from backstory.runtime.lru import Lru
from backstory.tracing import traced

_MOST_SUMMARY_TOKENS = 8192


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


class Compactor:
    def __init__(self, events: Events) -> None:
        self._jobs = Jobs("compact", 8)
        self._calls = Calls("summarize", 16)
        self._events = events
        self._breakers: Lru[str, Breakers] = Lru(1000)

    def schedule(self, backlog: Backlog, needs_thread: int | None) -> None:
        window, key = backlog.window, backlog.log.key
        if self._breaker(backlog).paused(backlog.log.shelf.name):
            self._events.degraded("compaction", PAUSED, backlog.log.shelf.user, backlog.log.id)
        elif not (window.shared and window.summarising - {key}):
            window.summarising.add(key)
            self._jobs.run(key, partial(self._run, backlog), needs_thread)

    def flush(self, timeout: float | None) -> bool:
        return self._jobs.wait(timeout)

    def close(self, timeout: float) -> None:
        self._calls.close()
        self._jobs.close(timeout)

    def _breaker(self, backlog: Backlog) -> Breakers:
        """Users may bring their own keys, so no failures of some stop the others' summaries."""
        return self._breakers.get_or_make(backlog.summarizer.model, partial(Breakers, shared=False))

    def _run(self, backlog: Backlog) -> None:
        log, lease, breaker = backlog.log, Lease(backlog.log.shelf, backlog.log.key), self._breaker(backlog)
        backlog.window.summarising.add(log.key)
        try:
            if _target(backlog, log.view().head) and breaker.allows(log.shelf.name) and lease.hold():
                try:
                    with traced("compact"):
                        fold = partial(self._fold, backlog, _target(backlog, log.view().head), lease)
                        within_window(backlog.window, backlog.ceiling, fold)
                finally:
                    lease.release()
                breaker.succeeded(log.shelf.name)
        except (Conflict, CancelledError):
            pass  # an edit, an erasure or exit overtook it, and a later turn will ask again
        except Exception as error:
            breaker.failed(log.shelf.name)
            self._events.degraded("compaction", error, log.shelf.user, log.id)
        finally:
            backlog.window.summarising.discard(log.key)

    def _fold(self, backlog: Backlog, through: int, lease: Lease, limit: int) -> None:
        log, summarizer = backlog.log, backlog.summarizer
        (view, digest), era = digests.newest(log), log.shelf.era
        summary, replaced = (digest.summary, digest.replaced_messages) if digest else (None, 0)
        cap = min(limit // 4, _MOST_SUMMARY_TOKENS)
        # The window holds the instructions, the previous summary, the piece and the new summary.
        room = max(int((limit - 2 * cap) / backlog.scale * 0.9) - tokens.estimate(INSTRUCTIONS), limit // 8)
        for piece in pieces(log.records(view.head.digest, through), room):
            summary = self._summarize(summarizer, summary and clip(summary, cap), piece.text, cap, lease)
            replaced += piece.entries
            if piece.through is not None:
                digest = Digest(piece.through, summary, replaced, summarizer.model)
                if log.view().head.last < piece.through or log.shelf.era != era:
                    raise Conflict("The store was restored while the conversation was being summarised.")
                digests.add(log, digest, view.head.revision)
                self._events.emit(Compacted(log.shelf.user, log.id, digest))

    def _summarize(self, summarizer: Summarizer, previous: str | None, text: str, cap: int, lease: Lease) -> str:
        written = self._calls.make(partial(summarizer.summarize, previous, text, cap), lease, f"{previous} {text}")
        summary = limits.checked_text(written, "summary", limits.MESSAGE_BYTES)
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
