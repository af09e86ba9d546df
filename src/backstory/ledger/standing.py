"""What a turn needs to know of its user, beyond its own conversation. It is read with that, in one snapshot."""

from collections.abc import Sequence
from typing import NamedTuple

from backstory.ledger import pins
from backstory.ledger.rows import Progress
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.stores.protocol import Row, Snapshot, Span

_RECENT_LOGS = 6

Wanted = Sequence[Span]

NOTHING: Wanted = ()
FOR_RECALL: Wanted = (pins.ALL,)
FOR_BRIEFING: Wanted = (
    pins.ALL,
    keys.only(keys.PROFILE_CHANGED),
    keys.under("unread", limit=2),
    keys.under("recent", limit=_RECENT_LOGS, reverse=True),
)


class Standing(NamedTuple):
    version: int
    epoch: int
    pinned: list[pins.Pinned]
    facts_version: int  # the shelf's version when facts were last written
    unread: list[str]  # the first few logs and notes that are yet to be read for facts
    recent: list[str]  # the keys of the newest logs, newest first
    read_through: int  # how far the turn's own log has been read for facts


def for_briefing(log_key: str) -> Wanted:
    return (*FOR_BRIEFING, keys.under("read", log_key))


def read(shelf: Shelf, wanted: Wanted) -> Standing:
    return parse(shelf.read(spans=wanted), wanted)


def parse(snapshot: Snapshot, wanted: Wanted) -> Standing:
    """Read a snapshot whose first spans are the wanted ones."""
    unwanted: list[list[Row]] = [[]] * (5 - len(wanted))
    pinned, changed, unread, recent, progress = snapshot.spans[: len(wanted)] + unwanted
    return Standing(
        snapshot.version,
        snapshot.epoch,
        pins.live(pinned) if pinned else [],
        changed[0][1] if changed else 0,
        [keys.parts(row[0])[0] for row in unread],
        [keys.parts(row[0])[1] for row in recent],
        decode(progress[0], Progress).seq if progress else 0,
    )
