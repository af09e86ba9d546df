"""A user's profile: their facts in order of importance, and which of them replaced which."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from backstory.briefing.facts.statement import Statement
from backstory.briefing.facts.topics import KIND_OF, TOPICS
from backstory.ledger import ids
from backstory.ledger.rows import Passage
from backstory.records import FactKind
from backstory.runtime.cached import cached_property
from backstory.runtime.forks import no_fork

if TYPE_CHECKING:
    from backstory.briefing.facts.needs import Needs


class Known(Struct, frozen=True, array_like=True, gc=False):
    """A current fact."""

    statement: Statement  # the newest that says it
    topic: int
    is_sure: bool  # one that is not stays out of the profile, and is only recalled when a request needs it
    is_request: bool  # the user's own standing request about how to be answered
    is_doubted: bool  # a later fact may well have replaced it
    repeats: tuple[Passage, ...] = ()  # where else it was said, newest first
    replaced: tuple[Passage, ...] = ()  # newest first
    doubts: tuple[Passage, ...] = ()  # what it may have replaced: that stays, but never without this

    @property
    def kind(self) -> FactKind:
        return KIND_OF[TOPICS[self.topic]]

    @property
    def id(self) -> str:
        return ids.fact_id(self.statement.passage.id, self.statement.passage.start)

    @property
    def passages(self) -> tuple[Passage, ...]:
        return self.statement.passage, *self.repeats


BySource = dict[str, list[tuple[Passage, Known]]]


class Profile(Struct, frozen=True, dict=True):
    """It was worked out from the facts of one `version`, at one `epoch`."""

    version: int
    epoch: int
    known: list[Known] = []  # most important first
    dismissed: list[Passage] = []
    expires: float = math.inf  # when the first of its notes does

    @cached_property
    def outdated(self) -> BySource:
        """Each passage that must not stand alone, with the fact that must then be there too."""
        return self._by_source(lambda known: known.replaced + known.doubts)

    @cached_property
    def repeated(self) -> BySource:
        """Each passage that says a fact which is also said elsewhere, with that fact."""
        return self._by_source(lambda known: known.passages if known.repeats else ())

    @cached_property
    def needs(self) -> "Needs":
        with no_fork:
            from backstory.briefing.facts.needs import Needs

        return Needs([known.statement for known in self.known])

    @cached_property
    def leading(self) -> dict[tuple[str | None, int], list[Known]]:
        """What `compose` chose, by speaker and budget."""
        return {}

    def with_newer(self, known: Known) -> list[Known]:
        """Return the fact, and those without which it must not be shown."""
        together = [known]
        for each in together:
            together += [newer for newer in self.newer_than(each.statement.passage) if newer not in together]
        return together

    def newer_than(self, passage: Passage) -> Iterator[Known]:
        for outdated, known in self.outdated.get(passage.id, ()):
            if outdated.overlap(passage.start, passage.end):
                yield known

    def prepare(self) -> None:
        """Work out what turns look up, so that none of them has to."""
        _ = self.outdated, self.repeated, self.needs

    def _by_source(self, passages_of: Callable[[Known], Iterable[Passage]]) -> BySource:
        by_source: BySource = {}
        for known in self.known:
            for passage in passages_of(known):
                by_source.setdefault(passage.id, []).append((passage, known))
        return by_source


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Profile).decode
