"""What Backstory puts before the text of a user's message. It is stored as quotes, and replayed on later turns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from backstory.briefing import block as briefing
from backstory.formats.base import Format
from backstory.formats.reading import Content, Reading
from backstory.ledger import sources
from backstory.ledger.rows import Quote, Record, RiderRow, Stamp
from backstory.ledger.shelf import Shelf
from backstory.recall import block as recalled
from backstory.recall.values import Match
from backstory.records import Json

K = TypeVar("K")


class Rider(NamedTuple):
    briefed: Sequence[Match] = ()
    recalled: Sequence[Match] = ()
    stamp: Stamp = Stamp()

    def __bool__(self) -> bool:
        return bool(self.briefed or self.recalled or self.stamp.today)

    @property
    def matches(self) -> list[Match]:
        return [*self.briefed, *self.recalled]

    @property
    def quotes(self) -> list[Quote]:
        return [match.quote() for match in self.matches]

    def blocks(self) -> tuple[str, str]:
        """Return the briefing and the recalled block. Either may be empty."""
        return (
            (briefing.render(self.briefed, self.stamp), recalled.render(self.recalled, self.stamp.zone))
            if self
            else ("", "")
        )

    def onto(self, wire: Format, message: Json) -> Json:
        return wire.prefixed(message, self.text() + "\n\n") if self else message

    def alone(self, wire: Format) -> list[Json]:
        """Return it as a message of its own, for a caller that must have it before the user's message is known."""
        return wire.write(Reading("user", Content(self.text())))

    def plus(self, more: "Rider") -> "Rider":
        if not self:
            return more
        return Rider([*self.briefed, *more.briefed], [*self.recalled, *more.recalled], _joined(self.stamp, more.stamp))

    def stored_in(self, record: Record) -> Record:
        """Return the record with this rider after any that it has."""
        if not self:
            return record
        stamp = _joined(record.stamp or Stamp(), self.stamp) if record.rider else self.stamp
        return replace(record, quotes=(*record.quotes, *self.quotes), stamp=stamp)

    def text(self) -> str:
        return "\n\n".join(filter(None, self.blocks()))


NO_RIDER = Rider()


def resolve(own: Shelf, also: Sequence[Shelf], stored: Mapping[K, RiderRow | None]) -> dict[K, Rider]:
    """Look up what is left of stored riders, in one read for each shelf."""
    rows = {key: row for key, row in stored.items() if row}
    left = sources.resolve(own, also, (quote for row in rows.values() for quote in row.quotes))
    riders = {}
    for key, row in rows.items():
        matches = [Match.of(quote, left[quote]) for quote in row.quotes if quote in left]
        briefed, searched = (
            [m for m in matches if m.section != "recalled"],
            [m for m in matches if m.section == "recalled"],
        )
        if rider := Rider(briefed, searched, row.stamp or Stamp()):
            riders[key] = rider
    return riders


def strip(text: str) -> str:
    """Return a message's text without the rider that it starts with."""
    return recalled.strip(briefing.strip(text))


def _joined(first: Stamp, second: Stamp) -> Stamp:
    return replace(first, today=second.today or first.today, opens=first.opens or second.opens)
