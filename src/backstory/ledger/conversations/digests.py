"""Reads a conversation's history, and stores the summaries that stand in for its older entries."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from backstory.errors import Conflict, Damaged, InvalidInput
from backstory.ledger import damage
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head, Line, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import FIRST_PAGE, until_won
from backstory.records import Digest, History
from backstory.stores.protocol import Row


class Whole(NamedTuple):
    """All of a log, as it was at one moment."""

    head: Head
    records: list[Record]
    digests: list[Digest]
    traces: list[str]


def newest(log: Log) -> tuple[View, Digest | None]:
    view, snapshot = log.read([keys.under("digest", log.key, limit=1, reverse=True)])
    return view, next(iter(_decoded(log, view.head, snapshot.spans[0])), None)


def ending_at(log: Log, seq: int) -> Digest | None:
    if not seq:
        return None
    with suppress(Damaged):
        if digest := log.shelf.get(keys.numbered("digest", log.key, seq), Digest):
            return digest
    newest(log)  # raises, unless an erasure took the digest since the caller read the head
    return None


def widest(log: Log, through: int) -> int:
    """Return the watermark of the widest digest that covers nothing after `through`."""
    row = next(log.shelf.scan(keys.between("digest", log.key, 0, through, reverse=True), first=1), None)
    return int(keys.parts(row[0])[-1]) if row else 0


def widened(log: Log, head: Head) -> Head:
    """Return the head without the cuts that were made under a learned limit."""
    digest, trim = head.wide_cut or (head.digest, head.trim)
    return replace(head, digest=widest(log, min(digest, head.digest)), trim=min(trim, head.trim), wide_cut=None)


def newest_live(log: Log, after: int, through: int, limit: int | None) -> list[Record]:
    """Return up to `limit` of the newest live records in the range, oldest first."""
    records = log.records(after, through, reverse=True, first=min(limit or FIRST_PAGE, FIRST_PAGE))
    return list(islice((record for record in records if record.live), limit))[::-1]


def transcript(log: Log, limit: int | None, before: int | None) -> list[Record]:
    last = log.view().head.last
    return newest_live(log, 0, last if before is None else min(last, max(before - 1, 0)), limit)


def history(log: Log, limit: int | None) -> History:
    def attempt() -> History | None:
        view, digest = newest(log)
        watermark = digest.covers_through if digest else 0
        tail = newest_live(log, watermark, view.head.last, None if limit is None else limit + 1)
        if tail and _edited_since(log, view):
            return None
        truncated = limit is not None and len(tail) > limit
        entries = [record.entry(log.key) for record in tail[truncated:]]
        return History(digest, entries, watermark, truncated, _stamp(log, view.head))

    return until_won(attempt)


def whole(log: Log) -> Whole:
    def attempt() -> Whole | None:
        view, snapshot = log.read([keys.under("digest", log.key), keys.under("erased", log.key)])
        records, (digests, traces) = list(log.records(0, view.head.last)), snapshot.spans
        if _edited_since(log, view):
            return None
        marks = [keys.parts(row[0])[-1] for row in traces]
        return Whole(view.head, records, _decoded(log, view.head, digests), marks)

    return until_won(attempt)


def compact(log: Log, history: History, summary: str, model: str) -> Digest:
    view = log.view()
    if history.stamp.partition(":")[0] != log.key:
        raise InvalidInput("This history was not loaded from this conversation.")
    if history.truncated:
        raise InvalidInput("This history is truncated, and its digest would hide the rest. Load it without a limit.")
    if not history.tail:
        raise InvalidInput("This history has no entries after its watermark, so there is nothing to compact.")
    if history.stamp != _stamp(log, view.head):
        raise Conflict("The conversation was edited or erased after this history was loaded. Load it again.")
    through = history.tail[-1].seq
    stored = [record.seq for record in log.records(history.watermark, through) if record.live]
    if stored != [entry.seq for entry in history.tail]:
        raise InvalidInput("This history skips entries after its watermark, and its digest would hide them.")
    earlier = history.digest.replaced_messages if history.digest else 0
    digest = Digest(through, summary, earlier + len(stored), model)
    add(log, digest, view.head.revision, for_good=True)
    return digest


def add(log: Log, digest: Digest, revision: int, *, for_good: bool = False) -> None:
    """Store the digest, or raise `Conflict` if the conversation was edited or erased since `revision`.

    One that is `for_good` is not undone when a learned limit lifts.
    """
    writes = Writes(log.key)
    writes.digest(digest)

    def attempt() -> View | None:
        view = log.view()
        if view.head.revision != revision:
            raise Conflict("The conversation was edited or erased while it was being summarised.")
        head = replace(view.head, digest=max(view.head.digest, digest.covers_through))
        return log.commit(view, replace(head, wide_cut=None) if for_good else head, writes)

    until_won(attempt)


def honour_provider(log: Log, head: Head, lines: Sequence[Line], writes: Writes) -> Head:
    """Let a provider's compaction block stand in for what came before it: as a digest, if it can be read."""
    for record, reading in lines:
        if reading.summary is None or not record.parent or record.interrupted:
            continue
        head = replace(head, trim=record.parent, wide_cut=None)
        if reading.summary:
            replaced = sum(earlier.live for earlier in log.records()) + record.seq - lines[0].record.seq
            writes.digest(Digest(record.parent, reading.summary, replaced, record.format))
            head = replace(head, digest=record.parent)
    return head


def _decoded(log: Log, head: Head, rows: Sequence[Row]) -> list[Digest]:
    """The rows include the log's widest digest."""
    try:
        found = [decode(row, Digest) for row in rows]
    except Damaged as error:
        raise damage.in_conversation(log.id or log.key, error) from None
    if head.digest > max((digest.covers_through for digest in found), default=0):
        raise damage.in_conversation(log.id or log.key, "Its summary is missing.")
    return found


def _edited_since(log: Log, view: View) -> bool:
    """Only an edit or an erasure changes entries that exist, so without one, pages that were read are one snapshot."""
    return log.view().head.revision != view.head.revision


def _stamp(log: Log, head: Head) -> str:
    return f"{log.key}:{head.revision}"
