"""Links the exchanges of a user who names no conversation. Each run of them is stored as a *thread*.

A link is a hash that the next request can work out again. It leads to where an exchange was stored, or to what
rode on it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from backstory.ledger import ids, sources, standing
from backstory.ledger.rows import Quote, RiderRow, ThreadEnd
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import ReadAhead, Shelf, until_won
from backstory.runtime.lru import Lru
from backstory.stores.protocol import Commit, Row

_READ_AHEAD_KEYS = 100_000


class Links(NamedTuple):
    """What to store with an exchange."""

    ends: Sequence[str]  # these lead to the exchange's end
    replays: Mapping[str, RiderRow]
    forked: ThreadEnd | None  # set if the exchange begins a thread that continues another

    def rows(self, end: ThreadEnd) -> dict[str, bytes]:
        forks = {end.log_key: self.forked} if self.forked else {}
        return _rows(dict.fromkeys(self.ends, end) | forks, self.replays)


class Followed(NamedTuple):
    """Where a request's links led, in one snapshot."""

    shelf: Shelf  # answers from that snapshot what it can
    standing: standing.Standing
    end: ThreadEnd | None
    start: ThreadEnd | None  # where the first exchange that the request carries ends
    replays: dict[str, RiderRow]


class Threads:
    """Remembers which rows the turn after each exchange will want, so that its first read can fetch them all."""

    def __init__(self) -> None:
        self._expected: Lru[str, set[str]] = Lru(_READ_AHEAD_KEYS)

    def follow(
        self, shelf: Shelf, ends: Sequence[str], starts: Sequence[str], replays: Sequence[str], wanted: standing.Wanted
    ) -> Followed:
        """`ends` are the links of a request's last exchange, and `starts` those of its first, the surest first."""
        expected = next(filter(None, (self._expected.get(shelf.name + link) for link in ends)), set[str]())
        riders = {link: _replay(link) for link in replays}
        snapshot = shelf.read(list({*map(end_key, (*ends, *starts)), *riders.values(), *expected}), wanted)
        rows = snapshot.rows
        end, start = (
            next((decode(rows[end_key(k)], ThreadEnd) for k in each if end_key(k) in rows), None)
            for each in (ends, starts)
        )
        return Followed(
            replace(shelf, ahead=ReadAhead(expected, snapshot, set())),
            standing.parse(snapshot, wanted),
            end,
            start,
            {link: _rider(rows[key]) for link, key in riders.items() if key in rows},
        )

    def expect(self, shelf: Shelf, log_key: str, links: Links) -> None:
        """Expect the next turn to read what this one read from `Followed.shelf`, and what it is about to store."""
        quotes = (quote for replay in links.replays.values() for quote in replay.quotes)
        wanted = {*(shelf.ahead.asked if shelf.ahead else ()), keys.head(log_key), end_key(log_key)}
        wanted.update(sources.keys_for(quotes))
        for link in links.ends:
            self._expected.put(shelf.name + link, wanted, len(wanted))


def forked_from(shelf: Shelf, log_key: str) -> ThreadEnd | None:
    return shelf.get(end_key(log_key), ThreadEnd)


def all_ends(shelf: Shelf) -> Iterator[tuple[str, ThreadEnd]]:
    """Yield each link to an exchange, and each key of a forked thread, with where it leads."""
    return ((keys.parts(row[0])[0], decode(row, ThreadEnd)) for row in shelf.scan(keys.under("thread")))


def is_fork(link: str) -> bool:
    return len(link) == ids.LOG_KEY_LENGTH


def all_replays(shelf: Shelf) -> Iterator[tuple[str, RiderRow]]:
    return ((keys.parts(row[0])[0], _rider(row)) for row in shelf.scan(keys.under("replay")))


def restore(
    shelf: Shelf, ends: Mapping[str, ThreadEnd], replays: Mapping[str, RiderRow], check: Callable[[int], None]
) -> None:
    """Store the links that are not there yet. `check` is given the epoch before each try, and may raise."""
    rows = _rows(ends, replays)

    def attempt() -> int | None:
        snapshot = shelf.read(list(rows))
        check(snapshot.epoch)
        puts = {key: body for key, body in rows.items() if key not in snapshot.rows}
        return shelf.commit(Commit(epoch=snapshot.epoch, puts=puts)) if puts else snapshot.version

    if rows:
        until_won(attempt)


def _rows(ends: Mapping[str, ThreadEnd], replays: Mapping[str, RiderRow]) -> dict[str, bytes]:
    rows = {end_key(link): encode(end) for link, end in ends.items()}
    return rows | {_replay(link): encode(rider if rider.stamp else rider.quotes) for link, rider in replays.items()}


def _rider(row: Row) -> RiderRow:
    """A rider with no stamp is stored as only its quotes."""
    return decode(row, RiderRow) if row[2].startswith(b"{") else RiderRow(decode(row, tuple[Quote, ...]))


def end_key(link: str) -> str:
    return f"thread/{link}"


def _replay(link: str) -> str:
    return f"replay/{link}"
