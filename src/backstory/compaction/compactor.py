"""Folds a conversation's backlog into digests, off the path of any turn."""

import time
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass
from functools import partial

from backstory import limits, tokens
from backstory.compaction.lease import Lease
from backstory.compaction.summarizers import INSTRUCTIONS, Summarizer, Unusable
from backstory.compaction.transcript import pieces
from backstory.compaction.windows import Window
from backstory.errors import Conflict
from backstory.events import Compacted, Events
from backstory.formats import refusals
from backstory.formats.repair import clip
from backstory.ledger import digests
from backstory.ledger.rows import Head
from backstory.ledger.shelf import Chat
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
class Request:
    chat: Chat
    through: int
    head: Head  # as the turn that asks saw it
    summarizer: Summarizer
    window: Window  # the summariser's
    ceiling: int
    scale: float


class Compactor:
    def __init__(self, events: Events) -> None:
        self.jobs = Jobs("compact", 8)
        self.calls = Workers("summarize", 16)
        self._events = events
        self._breakers: Lru[str, Breaker] = Lru(1000)

    def schedule(self, request: Request, needs_thread: int | None) -> None:
        window, key = request.window, request.chat.key
        if not self._breaker(request).paused and not (window.shared and window.summarising - {key}):
            window.summarising.add(key)
            self.jobs.run(key, partial(self._run, request), needs_thread)

    def _breaker(self, request: Request) -> Breaker:
        return self._breakers.get_or_make(request.summarizer.model, Breaker)

    def _run(self, request: Request) -> None:
        chat, lease, breaker = request.chat, Lease(request.chat), self._breaker(request)
        request.window.summarising.add(chat.key)
        try:
            if _target(request, chat.read()[0].head) and breaker.allows() and lease.hold():
                try:
                    with traced("compact"):
                        self._fold_within_window(request, lease)
                finally:
                    lease.release()
                breaker.succeeded()
        except (Conflict, CancelledError):
            pass  # an edit, an erasure or exit overtook it, and a later turn will ask again
        except Exception as error:
            breaker.failed()
            self._events.degraded("compaction", error, chat.shelf.user, chat.id)
        finally:
            request.window.summarising.discard(chat.key)

    def _fold_within_window(self, request: Request, lease: Lease) -> None:
        ceiling = request.ceiling
        through = _target(request, request.chat.read()[0].head)
        for refolds_left in reversed(range(_REFOLDS + 1)):
            limit = min(request.window.summary_limit(request.ceiling), ceiling)
            try:
                return self._fold(request, through, limit, lease)
            except Exception as error:
                overflow = refusals.overflow(str(error))
                if overflow is None or not refolds_left:
                    raise
                if overflow.limit:
                    request.window.learn(overflow.limit)
                ceiling = overflow.limit if overflow.limit and overflow.limit < limit else limit // 2
        return None

    def _fold(self, request: Request, through: int, limit: int, lease: Lease) -> None:
        chat, summarizer = request.chat, request.summarizer
        view, digest = digests.read(chat)
        summary, replaced = (digest.summary, digest.replaced_messages) if digest else (None, 0)
        cap = min(limit // 4, _MOST_SUMMARY_TOKENS)
        # The window holds the instructions, the previous summary, the piece and the new summary.
        room = max(int((limit - 2 * cap) / request.scale * 0.9) - tokens.estimate(INSTRUCTIONS), limit // 8)
        for piece in pieces(chat.records(view.head.digest, through), room):
            summary = self._summarize(summarizer, summary and clip(summary, cap), piece.text, cap, lease)
            replaced += piece.entries
            if piece.through is not None:
                digest = Digest(piece.through, summary, replaced, summarizer.model)
                digests.add(chat, digest, view.head.revision)
                self._events.emit(Compacted(chat.shelf.user, chat.id, digest))

    def _summarize(self, summarizer: Summarizer, previous: str | None, text: str, cap: int, lease: Lease) -> str:
        call = self.calls.submit(partial(summarizer.summarize, previous, text, cap))
        deadline = time.monotonic() + _CALL_SECONDS
        while not wait([call], 0.1).done:
            if self.jobs.stopping or not lease.hold():
                raise CancelledError
            if time.monotonic() > deadline:
                raise Unusable(f"the summariser did not answer in {_CALL_SECONDS} s")
        summary = limits.checked_text(call.result(), "summary", limits.MESSAGE_BYTES).strip()
        if len(summary) >= len(previous or "") + len(text):
            raise Unusable("the summary was no shorter than what it summarised")
        return summary


def _target(request: Request, head: Head) -> int:
    """Return the seq to summarise through, or 0. A request that another summary or an edit overtook is void."""
    current = (head.digest, head.revision) == (request.head.digest, request.head.revision)
    through = max(request.through if current else 0, head.trim)
    return through if through > head.digest else 0
