"""Writes all that a user has as JSON Lines. Nothing in the file depends on the store, the namespace or the clock."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from backstory.errors import Damaged, InvalidInput
from backstory.ledger import facts, ids, learning, notes, pins
from backstory.ledger.conversations import adoption, digests, threads
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Passage, Quote, Record, moment
from backstory.ledger.salvage import Salvage, log_keys
from backstory.ledger.shelf import Shelf, until_won
from backstory.records import Exported
from backstory.transfer import lines
from backstory.transfer.files import is_sqlite
from backstory.transfer.items import is_foreign


def export(shelf: Shelf, path: Path, salvages: bool) -> Exported:
    """Replace the file in one step, so that it is either whole or as it was."""
    salvage = Salvage(shelf) if salvages else None
    with salvage.noting() if salvage else nullcontext():
        adoption.resume(shelf)
    target = path.resolve()
    if target.exists() and (not target.is_file() or is_sqlite(target)):
        raise InvalidInput(f"{path} is a folder, a device or a database, and an export will not replace it.")
    if not target.parent.is_dir():
        raise InvalidInput(f"There is no folder {target.parent} to export into.")
    handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".backstory-")  # readable by its owner only
    try:
        with open(handle, "wb") as file:
            counts = until_won(lambda: _write(shelf, file, salvage))
            file.flush()
            os.fsync(handle)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
    return Exported(
        counts[lines.Conversation], counts[lines.Entry], counts[lines.Note], tuple(salvage.problems if salvage else ())
    )


def _write(shelf: Shelf, file: BinaryIO, salvage: Salvage | None) -> Counter[type] | None:
    """Write the file from its start and count its lines. None if it may hold what was erased meanwhile."""
    file.seek(0)
    file.truncate()
    epoch, counts = shelf.read().epoch, Counter[type]()
    for line in _Lines(shelf, salvage):
        file.write(msgspec.json.encode(line) + b"\n")
        counts[type(line)] += 1
    return None if shelf.read().epoch != epoch and shelf.erasures(epoch) else counts


class _Lines:
    def __init__(self, shelf: Shelf, salvage: Salvage | None) -> None:
        self._shelf, self._salvage, self._heads = shelf, salvage, salvage.heads() if salvage else shelf.heads()
        for log_key in () if salvage else set(log_keys(shelf)) - self._heads.keys():
            Log(shelf, log_key).view()  # raises, unless it was begun just now
        heads = sorted(self._heads.items(), key=lambda item: item[1][0].listed)
        self._ids = {key: head.id for key, (head, _) in heads if head.id}

    def __iter__(self) -> Iterator[lines.Tagged]:
        yield lines.Header(lines.VERSION)
        for key, conversation in self._ids.items():
            yield from self._conversation(Log(self._shelf, key, conversation))
        yield from self._notes()
        for section in (self._threads, self._replays, self._dismissed, self._learned, self._pinned):
            with self._salvage.noting() if self._salvage else nullcontext():
                yield from section()
        yield lines.End()

    def _replays(self) -> Iterator[lines.Replay]:
        for link, rider in threads.all_replays(self._shelf):
            if (recalled := self._sources(rider.quotes)) or rider.stamp:
                yield lines.Replay(hash=link, recalled=recalled, stamp=rider.stamp)

    def _dismissed(self) -> Iterator[lines.Dismissed]:
        if dismissed := self._passages(facts.dismissed(self._shelf)):
            yield lines.Dismissed(passages=sorted(dismissed, key=lambda s: (s.conversation or s.id, s.seq, s.start)))

    def _pinned(self) -> Iterator[lines.Pinned]:
        if pinned := self._passages(pins.passages(self._shelf)):
            yield lines.Pinned(passages=pinned)

    def _whole(self, log: Log) -> digests.Whole:
        if self._salvage is None:
            return digests.whole(log)
        with suppress(Damaged):
            return digests.whole(log)
        head = self._heads[log.key][0]
        records = self._salvage.records(log.key, head)
        seqs = {record.seq for record in records}
        summaries = [each for each in self._salvage.digests(log.key, head) if each.covers_through in seqs]
        return digests.Whole(head, records, summaries, [])

    def _conversation(self, log: Log) -> Iterator[lines.Tagged]:
        head, records, summaries, traces = self._whole(log)
        yield lines.Conversation(
            id=log.id,
            title=head.title,
            titled_through=head.titled_through,
            metadata=head.metadata,
            updated_at=moment(head.updated),
            entries=len(records),
            last_seq=head.last,
            trim=head.trim,
            digests=summaries,
            erased=traces,
            habits=head.habits,
        )
        for record in records:
            if not record.erased:
                yield self._entry(record)
                continue
            yield lines.Erased(
                seq=record.seq,
                parent=record.parent,
                batch=record.batch,
                aside=record.aside,
                side=record.side,
                by_user=record.user_seq == record.seq,
            )

    def _entry(self, record: Record) -> lines.Entry:
        resent = record.resent
        return lines.Entry(
            seq=record.seq,
            parent=record.parent,
            batch=record.batch,
            at=moment(record.at),
            format=record.format,
            message=record.message,
            speaker=record.speaker,
            reply=record.reply,
            interrupted=record.interrupted,
            aside=record.aside,
            side=record.side,
            unrecalled=record.muted and is_foreign(record.batch),  # any other is told by its erased question
            resent=lines.Resent(format=resent.format, messages=list(resent.messages), omits=resent.omits)
            if resent
            else None,
            recalled=self._sources(record.quotes),
            stamp=record.stamp,
            thinking_prefix=record.prefix,
            thinking_after=record.thinking_after,
        )

    def _notes(self) -> Iterator[lines.Note]:
        stored = self._salvage.notes() if self._salvage else notes.stored(self._shelf)
        for row in sorted(stored, key=lambda row: moment(row.at)):
            note = row.note()
            fields = {name: getattr(note, name) for name in note.__struct_fields__}
            yield lines.Note(**fields, superseded=row.superseded, corrects=self._passages(row.corrects))

    def _learned(self) -> Iterator[lines.Tagged]:
        order = {key: number for number, key in enumerate(self._ids)}
        for row in sorted(learning.facts(self._shelf), key=lambda row: order.get(ids.log_key_of(row.id), 0)):
            for basis in self._passages([row.basis]):
                basis.learned, expires = row.id.partition(".")[2], None if row.expires is None else moment(row.expires)
                replaces = self._passages(row.replaces)
                yield lines.Learned(basis=basis, text=row.text, kind=row.kind, replaces=replaces, expires=expires)
        for key, (seq, recaps) in sorted(learning.read_logs(self._shelf).items(), key=lambda i: order.get(i[0], 0)):
            if key in self._ids:
                yield lines.Bookmark(conversation=self._ids[key], seq=seq, recaps=recaps)

    def _threads(self) -> Iterator[lines.Thread]:
        forks = []
        for link, end in threads.all_ends(self._shelf):
            if (conversation := self._ids.get(end.log_key)) is None:
                continue
            if not threads.is_fork(link):
                yield lines.Thread(hash=link, conversation=conversation, seq=end.seq)
            elif link in self._ids:
                forks.append(lines.Thread(fork=self._ids[link], conversation=conversation, seq=end.seq))
        yield from sorted(forks, key=lambda line: line.fork or "")  # their keys' order depends on the namespace

    def _passages(self, passages: Iterable[Passage]) -> list[lines.Source]:
        return self._sources(Quote(passage.id, passage.start, passage.end, 0) for passage in passages)

    def _sources(self, quotes: Iterable[Quote]) -> list[lines.Source]:
        sources = []
        for quote in quotes:
            source = lines.Source(start=quote.start, end=quote.end, score=quote.score, section=quote.section)
            said_in, _, source.learned = quote.id.partition(".")
            if quote.shelf or not (entry := ids.parse_entry_id(said_in)):
                source.id, source.owner = said_in, quote.shelf
            elif entry[0] in self._ids:
                source.conversation, source.seq = self._ids[entry[0]], entry[1]
            else:
                continue  # its conversation was erased
            sources.append(source)
        return sources
