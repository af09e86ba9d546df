"""What a learner has yet to read, and what it found: facts under their sources, and each log's recaps and title."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from backstory.ledger import ids, sources
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Bookmark, Head, LearnedRow, Passage, Quote, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit

_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_REACH = 200  # characters on each side of a quote, in which its sentence is looked for


class Behind(NamedTuple):
    """A log in which the user has said more than a learner has read."""

    log: Log
    head: Head
    bookmark: Bookmark
    after: int  # where reading goes on

    def records(self) -> Iterator[Record]:
        shown = (r for r in self.log.records(self.after, self.head.last) if r.live and not r.muted)
        return (record for record in shown if not (record.resent and record.resent.omits))

    def recap(self) -> str:
        span = keys.between("recap", self.log.key, 0, self.after, reverse=True)
        return next((decode(row, str) for row in self.log.shelf.scan(span, first=1)), "")


class Found(NamedTuple):
    """What is to be stored of one log."""

    bookmark: Bookmark
    facts: Sequence[LearnedRow] = ()
    recap: tuple[int, str] | None = None  # with the last seq that it covers
    title: str | None = None


def newest_logs(shelf: Shelf, most: int) -> list[str]:
    return [
        keys.parts(row[0])[1] for row in shelf.read(spans=[keys.under("recent", limit=most, reverse=True)]).spans[0]
    ]


def behind(shelf: Shelf, log_keys: Collection[str] | None) -> list[Behind]:
    """Return those of the logs, oldest first. None is all of them, and then what was given up on counts as unread."""
    if log_keys is None:
        rows = {row[0]: row for kind in ("head", "bookmark") for row in shelf.scan(keys.under(kind))}
    else:
        rows = shelf.read([key for each in log_keys for key in (keys.head(each), keys.of("bookmark", each))]).rows
    logs = []
    for log_key, head in (
        (keys.parts(k)[0], decode(row, Head)) for k, row in rows.items() if keys.kind_of(k) == "head"
    ):
        bookmark = decode(row, Bookmark) if (row := rows.get(keys.of("bookmark", log_key))) else Bookmark()
        after = bookmark.missed if log_keys is None and bookmark.missed is not None else bookmark.seq
        if head.user_seq > after:
            logs.append(Behind(Log(shelf, log_key, head.id), head, bookmark, after))
    return sorted(logs, key=lambda each: each.head.listed)


def has_begun(shelf: Shelf) -> bool:
    return bool(shelf.read(spans=[keys.under("bookmark", limit=1)]).spans[0])


def save(shelf: Shelf, epoch: int, found: Mapping[str, Found]) -> bool:
    """Store what was found in logs that were read at `epoch`, unless something was erased or a source was set aside."""

    def attempt() -> bool | None:
        snapshot = shelf.read(list(map(keys.head, found)))
        if snapshot.epoch != epoch and (shelf.erasures(epoch) or not _are_live(shelf, found)):
            return False
        puts, expect = dict[str, bytes](), {}
        for log_key, each in found.items():
            puts |= _rows(log_key, each)
            head = decode(row := snapshot.rows[keys.head(log_key)], Head)
            if each.title and each.recap and not head.title:
                puts[row[0]], expect[row[0]] = (
                    encode(replace(head, title=each.title, titled_through=each.recap[0])),
                    row[1],
                )
        return True if shelf.commit(Commit(epoch=snapshot.epoch, expect=expect, puts=puts)) else None

    return until_won(attempt)


def _are_live(shelf: Shelf, found: Mapping[str, Found]) -> bool:
    needed = {fact.basis.id for each in found.values() for fact in each.facts}
    needed |= {ids.entry_id(log_key, each.recap[0]) for log_key, each in found.items() if each.recap}
    return len(sources.resolve(shelf, (), [Quote(each, 0, 0, 0) for each in needed])) == len(needed)


def _rows(log_key: str, found: Found) -> dict[str, bytes]:
    recap = {keys.numbered("recap", log_key, found.recap[0]): encode(found.recap[1])} if found.recap else {}
    facts = {key: body for fact in found.facts for key, body in _fact_rows(fact).items()}
    return {keys.of("bookmark", log_key): encode(found.bookmark), **recap, **facts}


def _fact_rows(fact: LearnedRow) -> dict[str, bytes]:
    return {keys.source(fact.id): encode(fact), keys.of("unread", fact.id): b""}


def sentences_around(text: str, quote: Passage) -> str:
    earliest = max(quote.start - _REACH, 0)
    start = max((each.end() for each in _SENTENCE_END.finditer(text, earliest, quote.start)), default=earliest)
    end = _SENTENCE_END.search(text, max(quote.end - 1, 0), quote.end + _REACH)
    return text[start : end.end() if end else quote.end + _REACH].strip()


def facts(shelf: Shelf) -> list[LearnedRow]:
    return [decode(row, LearnedRow) for row in shelf.scan(keys.under("learned"))]


def read_logs(shelf: Shelf) -> dict[str, tuple[int, list[tuple[int, str]]]]:
    """Return how far each log has been read without a gap, and its recaps."""
    logs: dict[str, tuple[int, list[tuple[int, str]]]] = {}
    for row in shelf.scan(keys.under("bookmark")):
        bookmark = decode(row, Bookmark)
        logs[keys.parts(row[0])[0]] = bookmark.seq if bookmark.missed is None else bookmark.missed, []
    for row in shelf.scan(keys.under("recap")):
        log_key, seq = keys.parts(row[0])
        logs.setdefault(log_key, (0, []))[1].append((int(seq), decode(row, str)))
    return logs


def restore_fact(shelf: Shelf, fact: LearnedRow) -> None:
    """Store an exported fact, if its source is live here. That gives its date, speaker and sentences."""

    def attempt() -> int | None:
        snapshot, source = shelf.read([keys.source(fact.id)]), sources.look_up(shelf, fact.basis.id)
        if snapshot.rows or source is None or source.role != "user":
            return snapshot.version
        quote, said = source.text[fact.basis.start : fact.basis.end], sentences_around(source.text, fact.basis)
        here = replace(fact, quote=quote, said=said, at=source.at, speaker=source.speaker, tag=source.tag)
        return shelf.commit(Commit(epoch=snapshot.epoch, puts=_fact_rows(here), durable=False))

    until_won(attempt)


def restore_log(log: Log, seq: int, recaps: Mapping[int, str]) -> None:
    """Store how far an exported log had been read, unless a learner has begun on it here."""

    def attempt() -> int | None:
        view, snapshot = log.read([keys.under("bookmark", log.key)])
        if snapshot.spans[0] or not view.head.id:
            return view.version
        puts = {keys.numbered("recap", log.key, through): encode(text) for through, text in recaps.items()}
        puts |= _rows(log.key, Found(Bookmark(min(seq, view.head.last))))
        return log.shelf.commit(Commit(epoch=view.epoch, puts=puts, durable=False))

    until_won(attempt)
