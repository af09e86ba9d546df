"""What an erasure changes in the rows that stay: they lose their hashes of what is erased, and replies are muted."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from backstory.formats import FORMATS
from backstory.ledger import ids
from backstory.ledger.conversations import links, threads
from backstory.ledger.conversations.blurring import UNBOUND, blurred
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head, Record, Spoken
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.stores.protocol import Span


def rewrite(log: Log, head: Head, gone: Collection[int], writes: Writes, *, has_summaries: bool) -> None:
    """`head` knows what to blur, and `gone` has the erased seqs. Any provider's summaries of those go too."""
    first = min(gone, default=0)
    for record in log.records(first):
        if record.erased or record.seq in gone:
            continue
        if (left := _without(_unsummarised(record) if has_summaries else record, head, gone)) != record:
            writes.record(left)
            if left.muted:
                writes.deletes.append(keys.under("derived", ids.entry_id(log.key, record.seq)))
    for row in log.shelf.scan(keys.under("said", log.key)):
        _, mark, seq = keys.parts(row[0])
        if int(seq) in gone:
            writes.deletes.append(keys.only(row[0]))
        elif int(seq) > first and (trail := blurred((spoken := decode(row, Spoken)).trail, head)) != spoken.trail:
            writes.spoken(mark, int(seq), replace(spoken, trail=trail))


def _unsummarised(record: Record) -> Record:
    """A provider's compaction block is a digest that lies in the log: as an entry, or as a part of one."""
    if record.read().summary is None:
        return record
    rest = FORMATS[record.format].without_summary(record.message)
    return replace(record, message=rest, resent=None) if rest else record.tombstone()


def _without(record: Record, head: Head, gone: Collection[int]) -> Record:
    follows, muted = blurred(record.follows, head), record.muted or record.user_seq in gone
    return replace(record, follows=follows, muted=muted, prefix=record.prefix and UNBOUND)


def links_to(shelf: Shelf, gone: Mapping[str, Collection[int] | None]) -> list[Span]:
    """Return the links that may be hashes of what threads lose: some seqs each, or with None all.

    A link to an exchange is a hash of it and of the reply before it. One to a rider does not say where it is from.
    """
    ends = list(threads.all_ends(shelf))
    forks = {link: end for link, end in ends if threads.is_fork(link) and end.log_key in gone}
    touched = {key: dict(_touched(Log(shelf, key), seqs)) for key, seqs in gone.items() if seqs is not None}
    for key, end in forks.items():
        if end.log_key not in touched or end.seq in touched[end.log_key]:
            touched[key] = dict(_touched(Log(shelf, key), [0])) | touched.get(key, {})
    stale = (
        link
        for link, end in ends
        if not threads.is_fork(link)
        if gone.get(end.log_key, ()) is None or link not in touched.get(end.log_key, {}).get(end.seq, [link])
    )
    return [keys.under("replay"), *(keys.only(threads.end_key(link)) for link in stale)]


def _touched(log: Log, gone: Collection[int]) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield the end of each exchange that has an erased entry or follows one, with the links of what is left."""
    follows_one = 0 in gone
    for _, run in groupby(log.records(), lambda record: record.batch):
        batch = list(run)
        left = [record for record in batch if not record.erased and record.seq not in gone]
        if follows_one or len(left) < len(batch):
            yield batch[-1].seq, links.of_exchange([(record.read(), record.mark) for record in left])
        follows_one = len(left) < len(batch)
