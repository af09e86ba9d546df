"""Brings what was erased under format 1, which kept whole hashes and muted no reply, into today's form."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from backstory.ledger.conversations import traces
from backstory.ledger.conversations.blurring import with_blurred
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.erasure import neighbours
from backstory.ledger.rows import Head
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit


def clear_hashes(shelf: Shelf) -> None:
    groups = {keys.parts(row[0])[0] for row in shelf.scan(keys.under("erased"))}
    if not groups:
        return
    gone = {log_key: until_won(partial(_clear_log, shelf, log_key)) for log_key in groups - {traces.THREADS}}
    if traces.THREADS in groups:
        until_won(partial(_clear_threads, shelf, {log_key: seqs or None for log_key, seqs in gone.items()}))
    shelf.store.scrub()


def _clear_log(shelf: Shelf, log_key: str) -> set[int] | None:
    """Return the erased seqs, or none if the log has no entry left."""
    snapshot, writes = shelf.read([keys.head(log_key)]), Writes(log_key)
    head = decode(row := snapshot.rows[keys.head(log_key)], Head)
    log, short = Log(shelf, log_key, head.id), _shorten(shelf, log_key, writes)
    head = with_blurred(head, map(traces.own_digits, short))
    unerased = {record.seq for record in log.records() if not record.erased}
    gone = set(range(1, head.last + 1)) - unerased
    neighbours.rewrite(log, head, gone, writes, has_summaries=False)
    head = replace(head, erased_user_seq=head.user_seq if head.user_seq in gone else head.erased_user_seq)
    puts = writes.puts | {row[0]: encode(head)}
    commit = Commit(epoch=snapshot.epoch, expect={row[0]: row[1]}, deletes=writes.deletes, puts=puts, withdraws=True)
    if shelf.commit(commit) is None:
        return None
    return gone if unerased else set()


def _clear_threads(shelf: Shelf, gone: dict[str, Collection[int] | None]) -> int | None:
    epoch, writes = shelf.read().epoch, Writes(traces.THREADS)
    _shorten(shelf, traces.THREADS, writes)
    deletes = writes.deletes + neighbours.links_to(shelf, gone)
    return shelf.commit(Commit(epoch=epoch, deletes=deletes, puts=writes.puts))


def _shorten(shelf: Shelf, group: str, writes: Writes) -> set[str]:
    stored = [keys.parts(row[0])[1] for row in shelf.scan(keys.under("erased", group))]
    for trace in stored:
        if (short := traces.shortened(trace)) != trace:
            writes.deletes.append(keys.only(f"erased/{group}/{trace}"))
            writes.puts[f"erased/{group}/{short}"] = b""
    return set(map(traces.shortened, stored))
