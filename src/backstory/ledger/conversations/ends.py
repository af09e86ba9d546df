"""Reads how some conversations began and how they ended, without reading what lies between."""

from collections.abc import Sequence
from typing import NamedTuple

from backstory.ledger import ids
from backstory.ledger.rows import Head, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.records import Digest

_FIRST_RECORDS, _LAST_RECORDS = 4, 6


class Ends(NamedTuple):
    log_key: str
    head: Head
    records: list[Record]  # live ones, oldest first: the first few, the last few, and the user's newest
    digest: Digest | None
    recap: tuple[int, str] | None  # with the last seq that it covers


def _is_shown(record: Record) -> bool:
    return record.live and record.on_branch and not (record.resent and record.resent.omits)


def read(shelf: Shelf, log_keys: Sequence[str]) -> list[Ends]:
    """Only the first of the logs gets its last records and its digest."""
    spans = [keys.under("log", log_key, limit=_FIRST_RECORDS) for log_key in log_keys]
    spans += [
        keys.under(kind, log_keys[0], limit=most, reverse=True)
        for kind, most in (("log", _LAST_RECORDS), ("digest", 1))
    ]
    of_recaps = [keys.under("recap", log_key, limit=1, reverse=True) for log_key in log_keys]
    snapshot = shelf.read(list(map(keys.head, log_keys)), of_recaps + spans)
    recaps, (*firsts, last, digests) = snapshot.spans[: len(log_keys)], snapshot.spans[len(log_keys) :]
    heads = [decode(snapshot.rows[keys.head(log_key)], Head) for log_key in log_keys]
    rows = [{row[0]: row for row in first + ([] if number else last)} for number, first in enumerate(firsts)]
    newest = [keys.source(ids.entry_id(key, head.user_seq)) for key, head in zip(log_keys, heads, strict=True)]
    missing = [key for key, head, known in zip(newest, heads, rows, strict=True) if head.user_seq and key not in known]
    more = shelf.read(missing).rows if missing else {}
    ends: list[Ends] = []
    for log_key, head, known, key in zip(log_keys, heads, rows, newest, strict=True):
        records = (
            decode(row, Record) for _, row in sorted((known | ({key: more[key]} if key in more else {})).items())
        )
        digest = decode(digests[0], Digest) if digests and not ends else None
        recap = next(((int(keys.parts(row[0])[1]), decode(row, str)) for row in recaps[len(ends)]), None)
        ends.append(Ends(log_key, head, [record for record in records if _is_shown(record)], digest, recap))
    return ends
