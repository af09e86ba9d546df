"""Moves the end of a conversation's live branch, for an edit or a regenerated reply."""

from itertools import islice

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
    hidden: list[Record]
    revived: list[Record]


def plan_move(log: Log, head: Head, tip: int, seen: int) -> Move:
    """Plan to continue from `tip`. Entries after `seen` came from concurrent turns, and stay."""
    if tip > head.last:
        raise InvalidInput(f"Cannot continue after seq {tip}: the conversation's last entry is {head.last}.")
    revived: list[Record] = []
    fork = tip
    for record in log.records(through=tip, reverse=True, first=4):
        if record.seq == fork and record.aside:
            revived.append(replace(record, aside=False))
            fork = record.parent
        elif record.seq <= fork:
            break
    later = [record for record in log.records(fork) if not record.aside]
    hidden = [replace(record, aside=True) for record in later if record.seq <= seen]
    shared = (record for record in log.records(through=fork, reverse=True, first=3 * TRAIL_MESSAGES) if record.live)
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
    return Move(moved, fork, hidden, revived[::-1])
