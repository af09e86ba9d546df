"""Has a learner read one user's logs, a piece at a time, and stores what is proven."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial

from msgspec.structs import replace

from backstory.briefing.learning import pieces, proof
from backstory.briefing.learning.learners import Answer, Learner, ModelLearner, room_for_messages
from backstory.briefing.learning.pieces import Part, Piece
from backstory.briefing.listing import facts_of
from backstory.briefing.service import Briefer
from backstory.compaction.calls import Calls, within_window
from backstory.errors import StoreError
from backstory.events import Events
from backstory.formats.repair import clip
from backstory.ledger import learning
from backstory.ledger.learning import Behind, Found
from backstory.ledger.lease import Lease
from backstory.ledger.rows import Bookmark, LearnedRow
from backstory.ledger.shelf import Shelf
from backstory.records import CaughtUp
from backstory.tracing import traced

_MOST_FAILURES = 3  # in a row: on one log before the background goes past it, and in one run before that stops
_TITLE_TOKENS, _RECAP_TOKENS = 30, 150


class Run:
    """The caller holds the lease."""

    def __init__(
        self, shelf: Shelf, learner: Learner, briefer: Briefer, calls: Calls, lease: Lease, events: Events
    ) -> None:
        self._shelf, self._learner, self._briefer, self._calls = shelf, learner, briefer, calls
        self._lease, self._events = lease, events
        self._counts, self._failures = Counter[str](), 0
        self._piece: Piece = []
        self._error: str | None = None

    def read(self, find: Callable[[], list[Behind]], least: int, progress: Callable[[int], object]) -> CaughtUp:
        """Read until fewer than `least` of the user's messages are left. `progress` is given the number dealt with."""
        failed: set[str] = set()
        epoch, logs = self._shelf.read().epoch, find()
        while logs and self._failures < _MOST_FAILURES:
            try:
                with traced("learn"):
                    found = within_window(self._learner.window, self._learner.ceiling, partial(self._next, logs, least))
            except (CancelledError, StoreError):
                raise
            except Exception as error:
                self._note(error)
                failed.update(found := {part.behind.log.key: Found(_failed(part)) for part in self._piece})
            if not found:
                break
            if learning.save(self._shelf, epoch, found):
                self._count(found, is_read=failed.isdisjoint(found))
                logs = [each for each in _after(logs, found) if each.log.key not in failed]
            else:
                self._failures += 1
                epoch, logs = self._shelf.read().epoch, [each for each in find() if each.log.key not in failed]
            progress(self._counts["messages"])
        return CaughtUp(**self._counts, error=self._error)

    def _next(self, logs: Sequence[Behind], least: int, limit: int) -> dict[str, Found]:
        coming = pieces.pieces(logs, room_for_messages(limit))
        piece = self._piece = next(coming)
        if not pieces.messages_in(piece):
            return {part.behind.log.key: Found(_read(part)) for part in piece}
        if pieces.messages_in(piece) < least and next(coming, None) is None:
            return {}
        profile, own = self._briefer.profile(self._shelf), [source for part in piece for source in part.own]
        call = partial(self._learner.learn, facts_of(self._shelf, profile), piece, limit)
        self._counts["calls"] += 1
        answer = self._calls.make(call, self._lease, " ".join(text for part in piece for _, text in part.said))
        known, is_of_a_model = {each.id: each for each in profile.known}, isinstance(self._learner, ModelLearner)
        facts = list(proof.proven(answer.learned, own, known, is_of_a_model=is_of_a_model))
        dropped = answer.malformed + len(answer.learned) - len(facts)
        self._counts.update(dropped=dropped, prompt_tokens=answer.prompt_tokens, reply_tokens=answer.reply_tokens)
        return {part.behind.log.key: _found(part, facts, answer) for part in piece}

    def _note(self, error: Exception) -> None:
        self._failures, self._error = self._failures + 1, f"{type(error).__name__}: {error}"
        self._events.degraded("learning", error, self._shelf.user)

    def _count(self, found: dict[str, Found], is_read: bool) -> None:
        if is_read:
            self._failures = 0
            self._counts.update(
                messages=pieces.messages_in(self._piece), facts=sum(len(f.facts) for f in found.values())
            )
            self._briefer.read_later(self._shelf)


def _found(part: Part, facts: Sequence[LearnedRow], answer: Answer) -> Found:
    own = {source.id for source in part.own}
    title, recap = (" ".join(text.split()) for text in answer.recaps.get(part.behind.log.key, ("", "")))
    last = part.said[-1][0].seq if part.said else None
    return Found(
        _read(part),
        [fact for fact in facts if fact.basis.id in own],
        (last, recap) if last and recap and clip(recap, _RECAP_TOKENS) == recap else None,
        title if clip(title, _TITLE_TOKENS) == title else None,
    )


def _read(part: Part) -> Bookmark:
    before = part.behind.bookmark
    goes_back = before.missed is not None and part.behind.after < before.seq
    missed = (part.through if part.through < before.seq else None) if goes_back else before.missed
    return Bookmark(max(part.through, before.seq), 0, missed)


def _failed(part: Part) -> Bookmark:
    before = part.behind.bookmark
    if before.failures + 1 < _MOST_FAILURES or part.through <= before.seq:
        return replace(before, failures=before.failures + 1)
    return Bookmark(part.through, 0, before.seq if before.missed is None else before.missed)


def _after(logs: Sequence[Behind], found: dict[str, Found]) -> list[Behind]:
    """Return the logs as they stand once this is stored."""
    moved = []
    for each in logs:
        if now := found.get(each.log.key):
            goes_back = each.after < each.bookmark.seq and now.bookmark.missed is not None
            each = each._replace(
                bookmark=now.bookmark, after=(now.bookmark.missed if goes_back else now.bookmark.seq) or 0
            )
        if each.head.user_seq > each.after:
            moved.append(each)
    return moved
