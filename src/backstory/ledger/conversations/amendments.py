"""Writes live entries again: with what the application resent in their place, or with more riding on them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from backstory.ledger.conversations import digests
from backstory.ledger.conversations.blurring import blurred
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head, Record, Spoken, Stretches


class Amendments(NamedTuple):
    records: Mapping[int, Record] = {}  # by seq
    rewritten_from: int = 0  # the first of them that now tells something else, so that no summary of it holds
    spoken: Sequence[tuple[str, int, Spoken]] = ()  # the replies' new marks, each with its seq

    def head(self, log: Log, head: Head) -> Head:
        """Return the head once they are written."""
        if not self.records:
            return head
        head = with_left_out(replace(head, amendments=head.amendments + 1), self.records.values())
        # A summary in flight stops short of the last exchange, which many clients rework on every turn.
        if self.rewritten_from and not (head.exchange and self.rewritten_from > max(head.exchange.parent, head.digest)):
            head = replace(head, revision=head.revision + 1)
        if 0 < self.rewritten_from <= head.digest:
            head = replace(head, digest=digests.widest(log, self.rewritten_from - 1), trim=head.cut)
        return head

    def write(self, log: Log, head: Head, writes: Writes, moved: Sequence[Record]) -> Head:
        """`moved` has the records that the same commit takes onto the live branch or off it."""
        places = {record.seq: record for record in moved}
        for seq, record in self.records.items():
            place = places.get(seq, record)
            writes.record(record := replace(record, aside=place.aside, side=place.side))
            for line in record.lines():
                writes.quoting(seq, line.reading)
        for mark, seq, spoken in self.spoken:
            writes.spoken(mark, seq, replace(spoken, trail=blurred(spoken.trail, head)))
        if 0 < self.rewritten_from <= head.digest:
            writes.drop_digests_after(self.rewritten_from - 1)
        return self.head(log, head)


def with_left_out(head: Head, records: Iterable[Record]) -> Head:
    omits = {record.seq: bool(record.resent and record.resent.omits) for record in records}
    seqs = sorted(seq for seq in {*seqs_in(head.left_out), *omits} if omits.get(seq, True))
    runs = ([seq for _, seq in run] for _, run in groupby(enumerate(seqs), lambda pair: pair[1] - pair[0]))
    return replace(head, left_out=tuple((run[0], run[-1]) for run in runs))


def seqs_in(stretches: Stretches) -> Iterable[int]:
    return (seq for first, last in stretches for seq in range(first, last + 1))
