"""A conversation is a tree. Moves the end of its live branch, and reads along and across branches."""

from collections.abc import Iterator
from itertools import islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from backstory.errors import InvalidInput
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import TRAIL_MESSAGES, Head, Record, trail_of


class Move(Struct, frozen=True):
    """What has to be written so that the live branch ends at another entry."""

    head: Head
    fork: int  # the last entry that the old and the new branch share
    leaving: list[Record]  # as they are now, as are those that join
    joining: list[Record]

    def written(self, *, hides: bool) -> list[Record]:
        """Return them as they will be. Those that leave are set aside, or else become a side branch."""
        return [*(replace(record, aside=hides, side=not hides) for record in self.leaving), *map(joined, self.joining)]


def joined(record: Record) -> Record:
    return replace(record, aside=False, side=False)


def back_from(log: Log, tip: int, after: int = 0, first: int = 4) -> Iterator[Record]:
    """Yield the branch that ends at `tip`, newest first, with its tombstones."""
    wanted: int | None = tip  # None once it has met the live branch
    for record in log.records(after, tip, reverse=True, first=first):
        if wanted is not None and record.seq <= wanted:
            wanted = record.parent if record.seq == wanted and not record.on_branch else None
            if wanted is not None:
                yield record
        if wanted is None and record.on_branch:
            yield record


def plan_move(log: Log, head: Head, tip: int, seen: int) -> Move:
    """Plan to continue from `tip`. Entries after `seen` came from concurrent turns, and stay."""
    if tip > head.last:
        raise InvalidInput(f"Cannot continue after seq {tip}: the conversation's last entry is {head.last}.")
    revived = list(takewhile(lambda record: not record.on_branch, back_from(log, tip)))
    fork = revived[-1].parent if revived else tip
    later = [record for record in log.records(fork) if record.on_branch]
    shared = (record for record in back_from(log, fork, first=3 * TRAIL_MESSAGES) if not record.erased)
    newest_first = [*(r for r in reversed(later) if r.seq > seen), *revived, *islice(shared, 2 * TRAIL_MESSAGES)]
    digest = digests.widest(log, fork) if head.digest > fork else head.digest
    moved = replace(
        head,
        tip=max(tip, newest_first[0].seq) if newest_first else tip,
        user_seq=newest_first[0].user_seq if newest_first else 0,
        trail=trail_of("".join(record.mark for record in reversed(newest_first))),
        digest=digest,
        trim=head.trim if head.trim < fork else 0,
        revision=head.revision + 1,
        exchange=None,
    )
    return Move(moved, fork, [record for record in later if record.seq <= seen], revived[::-1])
