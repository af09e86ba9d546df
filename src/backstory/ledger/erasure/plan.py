"""Works out the rows that one erasure deletes and rewrites."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from backstory.formats import FORMATS
from backstory.ledger import derivations, ids
from backstory.ledger.conversations import digests, traces
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Erasure, Head, NoteRow, Record
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import encode
from backstory.ledger.shelf import Shelf
from backstory.records import Erased
from backstory.stores.protocol import Span


@dataclass(slots=True)
class Plan:
    """One try at an erasure. Name what goes, and `finish` adds what was derived from it."""

    shelf: Shelf
    known: dict[str, list[Record]]  # the logs without their messages, kept between tries so that a retry is quick
    counts: Erased = field(default_factory=Erased)
    ids: set[str] = field(default_factory=set)
    logs: set[str] = field(default_factory=set)
    speaker: str = ""
    everything: bool = False
    expect: dict[str, int] = field(default_factory=dict)
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[Span] = field(default_factory=list)
    _entries: dict[str, tuple[Head, int, list[Record]]] = field(default_factory=dict)

    def every_head(self) -> dict[str, tuple[Head, int]]:
        """Return the heads, and make the commit fail if any conversation is begun or written after this."""
        opened = self.shelf.read([keys.OPENED]).rows.get(keys.OPENED)
        heads = self.shelf.heads()
        self.expect[keys.OPENED] = opened[1] if opened else 0
        self.expect |= {keys.head(log_key): written for log_key, (_, written) in heads.items()}
        return heads

    def records(self, log_key: str, head: Head) -> list[Record]:
        known = self.known.setdefault(log_key, [])
        if head.id and (seen := known[-1].seq if known else 0) < head.last:
            known += (replace(record, message={}) for record in Log(self.shelf, log_key).records(seen))
        return [record for record in known if not record.erased]

    def remove_entries(self, log_key: str, head: Head, written: int, records: list[Record]) -> None:
        if records:
            self.ids.update(ids.entry_id(log_key, record.seq) for record in records)
            self._entries.setdefault(log_key, (head, written, []))[2].extend(records)

    def remove_log(self, log_key: str, head: Head, written: int, *, keeps_place: bool = False) -> None:
        """With `keeps_place`, a page of the list that ended with this conversation can still be followed."""
        if head.id:
            self.logs.add(log_key)
            self.counts += Erased(conversations=1)
            writes = Writes(log_key, deletes=[keys.under("log", log_key), keys.only(keys.recent(head.listed, log_key))])
            left = Head(last=head.last, revision=head.revision + 1, listed=head.listed if keeps_place else "")
            self._rewrite(Log(self.shelf, log_key, head.id), head, left, written, self.records(log_key, head), writes)

    def remove_notes(self, notes: Sequence[NoteRow]) -> None:
        self.ids.update(note.id for note in notes)
        self.counts += Erased(notes=len(notes))
        self.deletes += [keys.starting(kind, note.id) for note in notes for kind in ("note", "pinned")]

    def remove_everything(self) -> None:
        """Delete by kind, which also takes what was written after it was counted."""
        self.deletes = [keys.under(kind) for kind in ("log", "note", "pinned", "recent", "replay", "erasure")]
        self.ids, self.logs, self.everything = set(), set(), True

    def finish(self) -> Erasure:
        """Complete the plan, and return the record of what it erases."""
        cascade = derivations.cascade(self.shelf, self._erasure())
        self.deletes += cascade.deletes
        self.ids |= cascade.entries
        for log_key, seq in filter(None, map(ids.parse_entry_id, cascade.entries)):
            log = Log(self.shelf, log_key)
            view, record = log.view(), log.record(seq)
            self.remove_entries(log_key, view.head, view.written, [record] if record and not record.erased else [])
        for log_key, (head, written, records) in self._entries.items():
            self._bury(Log(self.shelf, log_key, head.id), head, written, records)
        return self._erasure()

    def _erasure(self) -> Erasure:
        return Erasure(frozenset(self.ids), frozenset(self.logs), self.everything, self.speaker)

    def _bury(self, log: Log, head: Head, written: int, records: list[Record]) -> None:
        writes = Writes(log.key)
        if head.trim or head.revision:
            # A provider's compaction block is a digest that lies in the log: as an entry, or as a part of one.
            for record in log.records(min(record.seq for record in records)):
                if not record.erased and record.read().summary is not None:
                    rest = FORMATS[record.format].without_summary(record.message)
                    writes.record(replace(record, message=rest, resent=None) if rest else record.tombstone())
        for record in records:
            writes.record(record.tombstone())
        untouched = min((record.seq - 1 for record in records if record.on_branch), default=head.last)
        writes.withdraw_after(untouched)
        # The prompt keeps its start while the lost summaries are made again.
        left = replace(head, digest=digests.widest(log, untouched), trim=head.cut, revision=head.revision + 1)
        self._rewrite(log, head, replace(left, exchange=None), written, records, writes)

    def _rewrite(self, log: Log, head: Head, left: Head, written: int, gone: list[Record], writes: Writes) -> None:
        lost = self.shelf.scan(derivations.digests_after(log.key, left.digest)) if head.digest > left.digest else ()
        self.counts += Erased(entries=len(gone), digests=sum(1 for _ in lost))
        traces.leave(log, (trace for record in gone for trace in traces.of(record)), writes)
        self.expect[keys.head(log.key)] = written
        self.puts |= {keys.head(log.key): encode(left), **writes.puts}
        self.deletes += writes.deletes
