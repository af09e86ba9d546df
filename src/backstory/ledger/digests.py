"""Reads a conversation's history, and stores the summaries that stand in for its older entries."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from backstory.errors import Conflict, InvalidInput
from backstory.formats.reading import Reading
from backstory.ledger import keys
from backstory.ledger.rows import Head, Record, decode, encode
from backstory.ledger.shelf import FIRST_PAGE, Chat, Retries, View
from backstory.records import Digest, History


def read(chat: Chat) -> tuple[View, Digest | None]:
    view, snapshot = chat.read(spans=[keys.under(f"digest/{chat.key}/", limit=1, reverse=True)])
    return view, next((decode(row, Digest) for row in snapshot.spans[0]), None)


def newest_live(chat: Chat, after: int, through: int, limit: int | None) -> list[Record]:
    """Return up to `limit` of the newest live records in the range, oldest first."""
    records = chat.records(after, through, reverse=True, first=min(limit or FIRST_PAGE, FIRST_PAGE))
    return list(islice((record for record in records if record.live), limit))[::-1]


def transcript(chat: Chat, limit: int | None, before: int | None) -> list[Record]:
    last = chat.read()[0].head.last
    return newest_live(chat, 0, last if before is None else min(last, max(before - 1, 0)), limit)


def load(chat: Chat, limit: int | None) -> History:
    retries = Retries()
    while True:
        view, digest = read(chat)
        watermark = digest.covers_through if digest else 0
        tail = newest_live(chat, watermark, view.head.last, None if limit is None else limit + 1)
        # Only an edit or an erasure changes entries that exist, so without one the pages are one snapshot.
        if not tail or chat.read()[0].head.revision == view.head.revision:
            truncated = limit is not None and len(tail) > limit
            entries = [record.entry(chat.key) for record in tail[truncated:]]
            return History(digest, entries, watermark, truncated, _stamp(chat, view.head))
        retries.lost()


def compact(chat: Chat, history: History, summary: str, model: str) -> Digest:
    view, _ = chat.read()
    if history.stamp.partition(":")[0] != chat.key:
        raise InvalidInput("This history was not loaded from this conversation.")
    if history.truncated:
        raise InvalidInput("This history is truncated, and its digest would hide the rest. Load it without a limit.")
    if not history.tail:
        raise InvalidInput("This history has no entries after its watermark, so there is nothing to compact.")
    if history.stamp != _stamp(chat, view.head):
        raise Conflict("The conversation was edited or erased after this history was loaded. Load it again.")
    through = history.tail[-1].seq
    stored = [record.seq for record in chat.records(history.watermark, through) if record.live]
    if stored != [entry.seq for entry in history.tail]:
        raise InvalidInput("This history skips entries after its watermark, and its digest would hide them.")
    earlier = history.digest.replaced_messages if history.digest else 0
    digest = Digest(through, summary, earlier + len(stored), model)
    add(chat, digest, view.head.revision)
    return digest


def add(chat: Chat, digest: Digest, revision: int) -> None:
    """Store the digest, or raise `Conflict` if the conversation was edited or erased since `revision`."""
    row = {keys.numbered("digest", chat.key, digest.covers_through): encode(digest)}
    retries = Retries()
    while True:
        view, _ = chat.read()
        if view.head.revision != revision:
            raise Conflict("The conversation was edited or erased while it was being summarised.")
        if chat.commit(view, replace(view.head, digest=max(view.head.digest, digest.covers_through)), row):
            return
        retries.lost()


def honour_provider(chat: Chat, head: Head, lines: Sequence[tuple[Record, Reading]], puts: dict[str, bytes]) -> Head:
    """Let a provider's compaction block stand in for what came before it: as a digest, if it can be read."""
    for record, reading in lines:
        if reading.summary is None or not record.parent or record.interrupted:
            continue
        head = replace(head, trim=record.parent)
        if reading.summary:
            replaced = sum(earlier.live for earlier in chat.records()) + record.seq - lines[0][0].seq
            digest = Digest(record.parent, reading.summary, replaced, record.format)
            puts[keys.numbered("digest", chat.key, record.parent)] = encode(digest)
            head = replace(head, digest=record.parent)
    return head


def _stamp(chat: Chat, head: Head) -> str:
    return f"{chat.key}:{head.revision}"
