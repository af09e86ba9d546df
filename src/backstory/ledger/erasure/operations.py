"""The things that can be erased."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from itertools import chain, count, groupby

from msgspec.structs import replace

from backstory.errors import Damaged
from backstory.ledger import details, ids, notes
from backstory.ledger.conversations import adoption
from backstory.ledger.conversations.append import speaker_hash
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.erasure.plan import Plan
from backstory.ledger.rows import Erasure, Record
from backstory.ledger.salvage import Salvage
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.records import Erased
from backstory.stores.protocol import Commit

_MANY_LOGS = 200
_FIRST_HOLD = 2  # seconds; a killed eraser keeps the others waiting for so long


def forget(shelf: Shelf, named: Iterable[str]) -> Erased:
    """Erase entries, notes and conversations' details. An id that names nothing is passed over."""
    return _erase(shelf, _naming(shelf, named))


def preview(shelf: Shelf, named: Iterable[str]) -> tuple[Erased, frozenset[str]]:
    """Return what `forget` would erase now: its counts, and the ids."""
    _naming(shelf, named)(plan := Plan(shelf))
    gone = plan.finish().ids
    return plan.counts, gone


def _naming(shelf: Shelf, named: Iterable[str]) -> Callable[[Plan], None]:
    tags = dict(map(ids.untagged, named))
    wanted = sorted(tags)

    def fill(plan: Plan) -> None:
        for note_id in filter(ids.is_note_id, wanted):
            _name_note(plan, note_id)
        for log_key, group in groupby((each for each in wanted if not ids.is_note_id(each)), ids.log_key_of):
            of_log, log = list(group), Log(shelf, log_key)
            seqs = [seq for _, seq in filter(None, map(ids.parse_entry_id, of_log))]
            parts = list(filter(None, map(ids.parse_detail_id, of_log)))
            if not (seqs or parts):
                continue
            view = log.view()
            _name_entries(plan, log, view, {seq: tags[ids.entry_id(log_key, seq)] for seq in seqs})
            stored = {detail for detail, _ in details.of(shelf, log_key, view.head)} if parts else set()
            for detail in stored.intersection(parts):
                plan.remove_detail(view.head, view.written, detail)

    return fill


def _name_entries(plan: Plan, log: Log, view: View, tags: Mapping[int, str]) -> None:
    """Their copies that regenerating or retrying set aside go too, since no search would find those."""
    records = [
        record for record in map(log.record, tags) if record and not record.erased and record.tag == tags[record.seq]
    ]
    marks = {record.mark for record in records} - {""}
    others = log.records() if view.head.revision and marks else []
    copies = [other for other in others if other.aside and other.mark in marks]
    plan.remove_entries(log.key, view.head, view.written, [*records, *copies])


def _name_note(plan: Plan, note_id: str) -> None:
    """With a current note go the older ones that it superseded."""
    family = notes.stored(plan.shelf, ids.family_of(note_id))
    named = [note for note in family if note.id == note_id]
    plan.remove_notes(family if named and not named[0].superseded else named)


def erase_log(log: Log) -> Erased:
    def fill(plan: Plan) -> None:
        try:
            head, written, *_ = log.view()
        except Damaged:
            head, written = Salvage(log.shelf).head(log.key)
        plan.remove_log(log.key, head, written, keeps_place=True)
        plan.logs.add(log.key)

    return _erase(log.shelf, fill)


def erase_speaker(shelf: Shelf, speaker: str) -> Erased:
    def fill(plan: Plan) -> None:
        spelled = b'"speaker":' + encode(speaker)
        rows = (row for row in shelf.scan(keys.under("log")) if spelled in row[2])
        for log_key, of_log in groupby(rows, lambda row: keys.parts(row[0])[0]):
            said = [record for row in of_log if (record := decode(row, Record)).speaker == speaker]
            head, written, *_ = Log(shelf, log_key).view()
            plan.remove_entries(log_key, head, written, said)
        plan.speaker = speaker_hash(speaker)

    return _erase(shelf, fill, reads_all=True)


def erase_shelf(shelf: Shelf) -> Erased:
    def fill(plan: Plan) -> None:
        salvage = Salvage(shelf)
        for log_key, (head, written) in salvage.heads().items():
            plan.remove_log(log_key, head, written)
        plan.remove_notes(salvage.notes())
        plan.remove_everything()

    return _erase(shelf, fill, reads_all=True)


def sweep(shelf: Shelf, idle_since: float | None) -> Erased:
    """Erase the conversations last written before `idle_since`, and expired notes."""

    def fill(plan: Plan) -> None:
        for log_key, (head, written) in shelf.heads().items():
            if idle_since is not None and head.updated <= idle_since:
                plan.remove_log(log_key, head, written)
        now, stored = time.time(), notes.stored(shelf)
        ended = {note.key for note in stored if note.expired(now) and not note.superseded} - {None}
        plan.remove_notes([note for note in stored if note.expired(now) or note.key in ended])

    return _erase(shelf, fill)


def _erase(shelf: Shelf, fill: Callable[[Plan], None], *, reads_all: bool = False) -> Erased:
    """After a try that loses to another writer, the others are held off, each time for longer."""
    if shelf.user:
        adoption.resume(shelf)
    is_large = reads_all and len(shelf.read(spans=[keys.under("head", limit=_MANY_LOGS)]).spans[0]) == _MANY_LOGS
    holds = chain([] if is_large else [0], (_FIRST_HOLD * 4**n for n in count(is_large)))

    def attempt() -> Erased | None:
        with shelf.held(seconds) if (seconds := next(holds)) else nullcontext():
            return _try(shelf, fill, reads_all)

    return until_won(attempt)


def _try(shelf: Shelf, fill: Callable[[Plan], None], reads_all: bool) -> Erased | None:
    before = shelf.read()
    fill(plan := Plan(shelf))
    # An erasure that finds nothing is still written if it names something, to stop a first turn in flight.
    if (erasure := plan.finish()) == Erasure():
        return plan.counts
    key, body = keys.erasure(before.epoch + 1), encode(replace(erasure, batch=os.urandom(8).hex()))
    commit = Commit(
        epoch=before.epoch,
        version=before.version if reads_all else None,
        expect=plan.expect,
        deletes=plan.deletes,
        puts={key: body} | plan.puts,
        label=b"" if plan.everything else None,
        withdraws=True,
    )
    # The second test finds a commit that landed just before its connection was lost.
    landed = shelf.commit(commit) or any(row[2] == body for row in shelf.read([key]).rows.values())
    return plan.counts if landed else None
