"""What an erased message leaves, so that a resend does not store it again.

A trace is the first digits of its mark, after those of the mark before it. That tells it from nearly any other message
in its place, and is too little to tell one guess at it from many others.
"""

from collections.abc import Iterable, Sequence

from backstory.formats.reading import MARK_LENGTH
from backstory.ledger import ids
from backstory.ledger.conversations.blurring import DIGITS
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Record
from backstory.ledger.schema import keys

THREADS = "threads"


def after(before: str, mark: str) -> str:
    return before[:DIGITS] + mark[:DIGITS]


def own_digits(trace: str) -> str:
    return trace[-DIGITS:]


def shortened(trace: str) -> str:
    """Format 1 has both marks whole."""
    return after(trace[:-MARK_LENGTH], trace[-MARK_LENGTH:]) if len(trace) >= MARK_LENGTH else trace


def of(record: Record) -> list[str]:
    """Return an entry's traces: as it was stored, and as its client resent it."""
    marks = record.mark, *(record.resent.marks if record.resent else ())
    return [after(record.follows, mark) for mark in marks if mark]


def any_left(log: Log) -> bool:
    return bool(log.shelf.read(spans=[keys.under("erased", log.key, limit=1)]).spans[0])


def left(log: Log, traces: Sequence[str]) -> list[bool]:
    """Tell which of the traces are in the log."""
    return _exist(log, log.key, traces)


def left_in_threads(log: Log, traces: Sequence[str]) -> list[bool]:
    """Tell which of the traces are in any of its owner's threads."""
    return _exist(log, THREADS, traces)


def all_of(log: Log) -> dict[str, int]:
    """Return the log's traces, each with the version that wrote it."""
    return {keys.parts(key)[-1]: written for key, written, _ in log.shelf.scan(keys.under("erased", log.key))}


def leave(log: Log, traces: Iterable[str], writes: Writes) -> None:
    writes.puts |= dict.fromkeys(_keys(log, traces), b"")


def lift(log: Log, traces: Iterable[str], writes: Writes) -> None:
    writes.deletes += map(keys.only, _keys(log, traces))


def _keys(log: Log, traces: Iterable[str]) -> list[str]:
    # Threads fork, so an erased message can be resent to any of them.
    groups = (log.key, THREADS) if ids.is_thread_id(log.id) else (log.key,)
    return [f"erased/{group}/{trace}" for trace in traces for group in groups]


def _exist(log: Log, group: str, traces: Sequence[str]) -> list[bool]:
    wanted = [f"erased/{group}/{trace}" for trace in traces]
    rows = log.shelf.read(wanted).rows
    return [key in rows for key in wanted]
