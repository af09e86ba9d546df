"""What Backstory puts before the text of a user's message. It is stored as quotes, and replayed on later turns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from backstory.formats.base import Format
from backstory.ledger import sources
from backstory.ledger.rows import Quote, Record
from backstory.ledger.shelf import Shelf
from backstory.recall import block
from backstory.recall.values import Match
from backstory.records import Json

K = TypeVar("K")


class Rider(NamedTuple):
    recalled: Sequence[Match] = ()

    @property
    def matches(self) -> Sequence[Match]:
        return self.recalled

    def text(self) -> str:
        return block.render(self.recalled)

    def onto(self, wire: Format, message: Json) -> Json:
        return wire.prefixed(message, text + "\n\n") if (text := self.text()) else message

    def plus(self, more: "Rider") -> "Rider":
        return Rider([*self.recalled, *more.recalled])

    def stored_in(self, record: Record) -> Record:
        """Return the record with this rider's quotes after any that it has."""
        return replace(record, quotes=record.quotes + tuple(match.quote() for match in self.recalled))


NO_RIDER = Rider()


def resolve(own: Shelf, also: Sequence[Shelf], stored: Mapping[K, Sequence[Quote]]) -> dict[K, Rider]:
    """Look up what is left of stored riders, in one read for each shelf."""
    left = sources.resolve(own, also, (quote for quotes in stored.values() for quote in quotes))
    return {
        key: Rider(matches)
        for key, quotes in stored.items()
        if (matches := [Match.of(quote, left[quote]) for quote in quotes if quote in left])
    }


def strip(text: str) -> str:
    """Return a message's text without the rider that it starts with."""
    return block.strip(text)
