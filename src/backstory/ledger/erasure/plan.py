"""Works out the rows that one erasure deletes and rewrites."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from msgspec.structs import replace

from backstory.ledger import damage, derivations, ids, notes
from backstory.ledger.conversations import digests, traces
from backstory.ledger.conversations.blurring import with_blurred
from backstory.ledger.conversations.branches import back_from
from backstory.ledger.conversations.log import Log
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.erasure import neighbours
from backstory.ledger.ids import Detail
from backstory.ledger.rows import Erasure, Head, NoteRow, Record
from backstory.ledger.salvage import Salvage
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import encode
from backstory.ledger.shelf import Shelf
from backstory.records import Erased
from backstory.stores.protocol import Span


@dataclass(slots=True)
class _Part:
    """What goes from a conversation that stays."""

    head: Head
    written: int
    records: dict[int, Record] = field(default_factory=dict)
    details: list[Detail] = field(default_factory=list)


@dataclass(slots=True)
class Plan:
    """One try at an erasure. Name what goes, and `finish` adds what was derived from it."""

    shelf: Shelf
    counts: Erased = field(default_factory=Erased)
    ids: set[str] = field(default_factory=set)
    logs: set[str] = field(default_factory=set)
    speaker: str = ""
    everything: bool = False
    expect: dict[str, int] = field(default_factory=dict)
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[Span] = field(default_factory=list)
    _parts: dict[str, _Part] = field(default_factory=dict)
    _threads: dict[str, Collection[int] | None] = field(default_factory=dict)

    def remove_entries(self, log_key: str, head: Head, written: int, records: Sequence[Record]) -> None:
        if records:
            self.ids.update(ids.entry_id(log_key, record.seq) for record in records)
            self._parts.setdefault(log_key, _Part(head, written)).records |= {each.seq: each for each in records}

    def remove_detail(self, head: Head, written: int, detail: Detail) -> None:
        self.ids.add(ids.source_of(detail.id))
        self.counts += Erased(details=detail.kind != "summary")
        self._parts.setdefault(detail.log_key, _Part(head, written)).details.append(detail)

    def remove_log(self, log_key: str, head: Head, written: int, *, keeps_place: bool = False) -> None:
        """With `keeps_place`, a page of the list that ended with this conversation can still be followed."""
        if head.id:
            self.logs.add(log_key)
            self.counts += Erased(conversations=1)
            self._threads |= {log_key: None} if ids.is_thread_id(head.id) else {}
            rows = [
                keys.under("log", log_key),
                keys.under("said", log_key),
                keys.only(keys.recent(head.listed, log_key)),
            ]
            left = Head(last=head.last, revision=head.revision + 1, listed=head.listed if keeps_place else "")
            left = replace(left, gaps=damage.gaps((), 0, head.last), blurred=head.blurred)
            gone = [record for record in Salvage(self.shelf).records(log_key, head) if not record.erased]
            log, writes = Log(self.shelf, log_key, head.id), Writes(log_key, deletes=rows)
            left = self._with_traces(log, left, gone, writes)
            self._rewrite(log, head, left, written, writes)

    def remove_notes(self, rows: Sequence[NoteRow]) -> None:
        note_ids = {row.id for row in rows} - self.ids
        self.ids |= note_ids
        self.counts += Erased(notes=len(note_ids))
        self.deletes += [keys.starting(kind, note_id) for note_id in note_ids for kind in ("note", "pinned")]

    def remove_everything(self) -> None:
        """Delete by kind, which also takes what is too damaged to be counted."""
        kinds = ("log", "said", "note", "pinned", "recent", "thread", "replay", "erasure")
        self.deletes, self.expect = [*map(keys.under, kinds), keys.only(keys.NOTE_COUNT)], {}
        self.ids, self.logs, self._threads, self.everything = set(), set(), {}, True

    def finish(self) -> Erasure:
        """Complete the plan, and return the record of what it erases."""
        cascade = derivations.cascade(self.shelf, self._erasure())
        for log_key, seq in filter(None, map(ids.parse_entry_id, cascade.entries)):
            log = Log(self.shelf, log_key)
            view = log.view()
            self.remove_entries(log_key, view.head, view.written, _with_its_calls(log, seq))
        self.ids |= cascade.entries
        self.deletes += (derivations.cascade(self.shelf, self._erasure()) if cascade.entries else cascade).deletes
        if self.counts.notes and not self.everything:
            count, self.expect[keys.NOTE_COUNT] = notes.count_in(self.shelf.read([keys.NOTE_COUNT]))
            self.puts[keys.NOTE_COUNT] = encode(max(count - self.counts.notes, 0))
        for log_key, part in self._parts.items():
            self._bury(Log(self.shelf, log_key, part.head.id), part)
        self.deletes += neighbours.links_to(self.shelf, self._threads) if self._threads else ()
        return self._erasure()

    def _erasure(self) -> Erasure:
        return Erasure(frozenset(self.ids), frozenset(self.logs), self.everything, self.speaker)

    def _bury(self, log: Log, part: _Part) -> None:
        writes, head, gone = Writes(log.key), part.head, part.records
        covered = [int(detail.which) for detail in part.details if detail.kind in ("summary", "recap")]
        untouched = min([*(r.seq for r in gone.values() if r.on_branch), *covered, head.last + 1]) - 1
        writes.withdraw_after(untouched)
        # The prompt keeps its start while the lost summaries are made again.
        digest = digests.widest(log, untouched) if head.digest else 0
        left = replace(head, digest=digest, trim=head.cut, revision=head.revision + 1)
        left = replace(
            left, exchange=None, erased_user_seq=head.user_seq if head.user_seq in gone else head.erased_user_seq
        )
        if Detail(log.key, "title") in part.details or any(seq <= head.titled_through for seq in gone):
            left = replace(left, title=None, titled_through=0)
        metadata = {
            key: value for key, value in head.metadata.items() if ids.of_metadata(log.key, key) not in part.details
        }
        left = self._with_traces(log, replace(left, metadata=metadata), gone.values(), writes)
        if gone:
            neighbours.rewrite(log, left, gone, writes, has_summaries=bool(head.trim or head.revision))
            self._threads |= {log.key: gone} if ids.is_thread_id(head.id) else {}
        for record in gone.values():
            writes.record(record.tombstone())
        self._rewrite(log, head, left, part.written, writes)

    def _with_traces(self, log: Log, left: Head, gone: Iterable[Record], writes: Writes) -> Head:
        gone = list(gone)
        self.counts += Erased(entries=len(gone))
        traces.leave(log, new := {trace for record in gone for trace in traces.of(record)}, writes)
        return with_blurred(left, map(traces.own_digits, new))

    def _rewrite(self, log: Log, head: Head, left: Head, written: int, writes: Writes) -> None:
        stored = Salvage(self.shelf).digests(log.key, head) if head.digest > left.digest else ()
        self.counts += Erased(digests=sum(digest.covers_through > left.digest for digest in stored))
        self.expect[keys.head(log.key)] = written
        self.puts |= {keys.head(log.key): encode(left), **writes.puts}
        self.deletes += writes.deletes


def _with_its_calls(log: Log, seq: int) -> list[Record]:
    """Return a tool's result, and the entries that called for it, whose arguments say what was looked for."""
    if (result := log.record(seq)) is None or result.erased:
        return []
    answered = {each.id for each in result.read().results}
    turn = takewhile(lambda record: record.seq > result.user_seq, back_from(log, result.parent))
    for record in turn:
        if not record.erased and any(call.id in answered for call in record.read().calls):
            return [result, record]
    return [result]
