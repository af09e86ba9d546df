"""The rows that one commit to a log puts and deletes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from backstory.formats.reading import Reading
from backstory.ledger import derivations, ids
from backstory.ledger.rows import Head, Record, Spoken, moment
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import encode
from backstory.records import Digest
from backstory.stores.protocol import Span

TIE_DIGITS = 12

_YEAR_ONE, _MICROSECOND = datetime(1, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


@dataclass(slots=True)
class Writes:
    """What one commit to a log changes besides its head."""

    log_key: str
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[Span] = field(default_factory=list)
    withdraws: bool = False  # it takes something out of sight, so caches must start again

    def record(self, record: Record) -> None:
        self.puts[keys.numbered("log", self.log_key, record.seq)] = encode(record)

    def spoken(self, mark: str, seq: int, spoken: Spoken) -> None:
        self.puts[keys.numbered("said", f"{self.log_key}/{mark}", seq)] = encode(spoken)

    def quoting(self, seq: int, reading: Reading) -> None:
        """Have the entry erased with anything that its tool results quote."""
        for source_id in (quoted for result in reading.results for quoted in ids.quoted_in(result.content.text)):
            self.puts[derivations.copy_key(source_id, ids.entry_id(self.log_key, seq))] = b""

    def moved(self, records: Sequence[Record]) -> None:
        """Write records that were set aside, which takes their facts, or brought back."""
        for record in records:
            self.record(record)
            if record.aside and record.user_seq == record.seq:
                self.deletes += derivations.facts_of(ids.entry_id(self.log_key, record.seq))
        if not all(record.aside for record in records):
            self.unread(from_start=True)

    def muted(self, record: Record) -> None:
        """Write a record that has left recall, which takes its analyses and its facts."""
        self.record(record)
        entry_id, self.withdraws = ids.entry_id(self.log_key, record.seq), True
        self.deletes += [keys.under("derived", entry_id), *derivations.facts_of(entry_id)]

    def unread(self, *, from_start: bool = False) -> None:
        """Have the log read for facts."""
        self.puts[keys.of("unread", self.log_key)] = b""
        if from_start:
            self.deletes.append(keys.under("read", self.log_key))

    def listed(self, head: Head, version: int) -> Head:
        """Move the log to where its last message puts it in the list. A version orders those of one instant.

        It keeps that version when its time changes, so that the place that it had can be worked out from the old time.
        """
        instant = order_at(head.updated)
        has_moved = head.listed and not head.listed.startswith(instant)
        order = instant + (head.listed[-TIE_DIGITS:] if has_moved else f"{version:0{TIE_DIGITS}}")
        if head.listed:
            self.deletes.append(keys.only(keys.recent(head.listed, self.log_key)))
        self.puts[keys.recent(order, self.log_key)] = b""
        return replace(head, listed=order)

    def digest(self, digest: Digest) -> None:
        self.puts[keys.numbered("digest", self.log_key, digest.covers_through)] = encode(digest)

    def withdraw_after(self, seq: int) -> None:
        """Note that entries after this seq change, which takes the digests and recaps that cover them."""
        self.drop_digests_after(seq)
        self.deletes.append(derivations.recaps_after(self.log_key, seq))
        self.withdraws = True

    def drop_digests_after(self, seq: int) -> None:
        self.deletes.append(derivations.digests_after(self.log_key, seq))


def order_at(seconds: float) -> str:
    """Return digits that sort as times do."""
    return f"{(moment(seconds) - _YEAR_ONE) // _MICROSECOND:018}"
