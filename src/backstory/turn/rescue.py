"""The way back from a refusal: the cure that it names, or else a plainer prompt, and then smaller ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from backstory.formats import refusals
from backstory.formats.plainer import Plainness
from backstory.ledger.rows import Lessons
from backstory.turn.lessons import Terms, limited
from backstory.turn.prompt.budget import LEAST_WINDOW, Budget

MOST_REFUSALS = 6  # in one turn; the last of them is final
_SURELY_SMALL = 1000  # tokens


@dataclass(slots=True)
class Rescue:
    """One turn's refusals so far."""

    lessons: Lessons
    named_limit: int = 0
    smallest_refused: int = 0  # in estimated tokens, as are all sizes here
    _shrunk: int = 0
    _cured: set[type[refusals.Refusal]] = field(default_factory=set)

    def tries(
        self, refusal: refusals.Refusal, terms: Terms, budget: Budget, size: int, is_last: bool
    ) -> Iterator[Terms]:
        """Yield the terms to try, until one of them changes the prompt. `size` is that of the refused one."""
        self.smallest_refused, is_new = min(self.smallest_refused or size, size), type(refusal) not in self._cured
        self._cured.add(type(refusal))
        if not is_last:
            if is_new and (cure := self._cure(refusal, terms, budget, size)):
                yield (terms := cure)
            if not isinstance(refusal, refusals.Overflow):
                for plainness in (each for each in Plainness if each > terms.plainness):
                    yield replace(terms, plainness=plainness, unmarked=True, unsigned=True)
                terms = replace(terms, plainness=terms.plainness or Plainness.PLAIN, unmarked=True)
            yield from self._smaller(terms, size)
        yield replace(terms, most=0)

    def learned(self, terms: Terms, size: int) -> Lessons:
        """Return the lessons, now that a prompt of this size was taken on these terms."""
        lessons = msgspec.structs.replace(self.lessons, plainness=terms.plainness.value, unmarked=terms.unmarked)
        if self.named_limit:
            lessons = limited(lessons, limit=self.named_limit)
        # If a prompt was refused that is smaller than one it took before, the trouble was in what has now been cut.
        is_of_size = self.smallest_refused > lessons.accepted or refusals.Overflow in self._cured
        if terms.most < self.smallest_refused and is_of_size:
            known = lessons.accepted if lessons.accepted < self.smallest_refused else 0
            return limited(msgspec.structs.replace(lessons, accepted=max(known, size)), most=max(known, size))
        return lessons

    def _cure(self, refusal: refusals.Refusal, terms: Terms, budget: Budget, size: int) -> Terms | None:
        match refusal:
            case refusals.StaleSignature():
                return replace(terms, unsigned=True)
            case refusals.Marked():
                return replace(terms, unmarked=True)
            case refusals.Overflow(int(limit), sent) if limit >= LEAST_WINDOW:
                self.named_limit = limit
                scale = (sent or (limit - replace(budget, limit=limit).reply) * 1.1) / size
                return replace(terms, limit=min(limit, terms.limit), least_scale=scale)
        return None

    def _smaller(self, terms: Terms, size: int) -> Iterator[Terms]:
        """First as much as it took before. After that, or with nothing to go by, big steps: each costs a call."""
        self._shrunk += 1
        if self._shrunk == 1 and 0 < self.lessons.accepted < size:
            yield replace(terms, most=self.lessons.accepted)
        if self._shrunk <= 2:
            yield replace(terms, most=max(size // 16, min(size // 3, _SURELY_SMALL)), fills=True)
