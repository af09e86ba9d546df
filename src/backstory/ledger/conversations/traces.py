"""What an erased message leaves, so that a resend does not store it again: its mark, after the mark before it."""

from collections.abc import Iterable, Sequence

from backstory.ledger import ids
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Record
from backstory.ledger.schema import keys

_THREADS = "threads"


def of(record: Record) -> list[str]:
    """Return an entry's traces: as it was stored, and as its client resent it."""
    return [record.follows + mark for mark in (record.mark, *(record.resent.marks if record.resent else ())) if mark]


def any_left(log: Log) -> bool:
    return bool(log.shelf.read(spans=[keys.under("erased", log.key, limit=1)]).spans[0])


def left(log: Log, traces: Sequence[str]) -> list[bool]:
    """Tell which of the traces are in the log."""
    return _exist(log, log.key, traces)


def left_in_threads(log: Log, traces: Sequence[str]) -> list[bool]:
    """Tell which of the traces are in any of its owner's threads."""
    return _exist(log, _THREADS, traces)


def all_of(log: Log) -> dict[str, int]:
    """Return the log's traces, each with the version that wrote it."""
    return {keys.parts(key)[-1]: written for key, written, _ in log.shelf.scan(keys.under("erased", log.key))}


def leave(log: Log, traces: Iterable[str], writes: Writes) -> None:
    writes.puts |= dict.fromkeys(_keys(log, traces), b"")


def lift(log: Log, traces: Iterable[str], writes: Writes) -> None:
    writes.deletes += map(keys.only, _keys(log, traces))


def _keys(log: Log, traces: Iterable[str]) -> list[str]:
    # Threads fork, so an erased message can be resent to any of them.
    groups = (log.key, _THREADS) if ids.is_thread_id(log.id) else (log.key,)
    return [f"erased/{group}/{trace}" for trace in traces for group in groups]


def _exist(log: Log, group: str, traces: Sequence[str]) -> list[bool]:
    wanted = [f"erased/{group}/{trace}" for trace in traces]
    rows = log.shelf.read(wanted).rows
    return [key in rows for key in wanted]
