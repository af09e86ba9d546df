"""Plans the one commit that brings a stored conversation up to date with a transcript.

Entries are recognised by their batch and their order in it, which a tombstone keeps too. What is new is added. The live
branch follows the file if that is newer, but never hides what was said here: then the new entries go after it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from backstory.ledger import damage
from backstory.ledger.conversations import digests, traces
from backstory.ledger.conversations.amendments import with_left_out
from backstory.ledger.conversations.append import extend
from backstory.ledger.conversations.blurring import DIGITS, with_blurred
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head, Line, Quote, Record, moment, trail_of
from backstory.transfer import lines
from backstory.transfer.erasures import Erasures
from backstory.transfer.items import Transcript, is_foreign

Quoter = Callable[[Sequence[lines.Source]], tuple[Quote, ...]]


class Merge:
    def __init__(self, log: Log, view: View, transcript: Transcript, erasures: Erasures) -> None:
        self.head = view.head
        # Caches hold an erased conversation as empty, so refilling one must withdraw that.
        self.writes = Writes(log.key, withdraws=bool(view.written and not view.head.id))
        self.seqs: dict[int, int] = {}  # from the file's numbers to the store's
        self.added = self.withheld = 0

        self._log, self._before, self._file = log, view.head, transcript
        self._stored = {record.seq: record for record in log.records(0, view.head.last)} if view.head.id else {}
        self._traces = traces.all_of(log) if view.head.revision else {}
        self._newer = not view.head.id or moment(transcript.updated) > moment(view.head.updated)
        self._new: list[Line] = []
        self._refilled: list[Line] = []
        self._clean_through = 10**10  # a digest in the file that goes past this may tell what was erased here
        self._match(erasures)

    def plan(self, quotes: Quoter) -> bool:
        """Fill in the head and the rows, and tell whether anything changes."""
        follows, at_end = self._choose_branch()
        if follows:
            self._follow()
        if self._file.unrecalled:
            self._mute()
        self._write(at_end, follows, quotes)
        self._adopt_digests()
        self._adopt_traces()
        file, head = self._file, self.head
        title = None if file.titled_through and self.withheld else file.title  # a learned one may tell what was erased
        if title and title != head.title and (self._newer or not head.title):
            head = replace(head, title=title, titled_through=head.last if file.titled_through else 0)
        self.head = replace(
            head,
            id=self._log.id,
            metadata=head.metadata | file.metadata if self._newer else head.metadata | (file.metadata | head.metadata),
            gaps=damage.gaps(self._stored, 0, head.last),
            habits=head.habits or file.habits,
            revision=head.revision + self.writes.withdraws,
        )
        if self.head == self._before and not self.writes.puts:
            return False
        self.head = replace(self.head, updated=max(head.updated, file.updated) if head.id else file.updated)
        return True

    def _match(self, erasures: Erasures) -> None:
        batches: dict[str, deque[Record]] = defaultdict(deque)
        for record in self._stored.values():
            batches[record.batch].append(record)
        # A conversation that was erased whole, and whose id was used again, has only hashes to go by.
        barring = (trace for trace, version in self._traces.items() if erasures.bars_trace(version))
        barred = set(map(traces.own_digits, barring)) if erasures.bars_log(self._log.key) else set()
        last = 0 if self._is_same_as_erased() else self._before.last
        for line in self._file.lines:
            record = line.record
            stored = batches[record.batch].popleft() if batches.get(record.batch) else None
            was_erased = not record.erased and (stored.erased if stored else record.mark[:DIGITS] in barred)
            if was_erased and (erasures.bars_entries or not stored):
                self.withheld += 1
                self._clean_through = min(self._clean_through, record.seq - 1)
            elif was_erased:
                self._refilled.append(line)
            elif not stored:
                self._new.append(line)
                self.seqs[record.seq] = last = max(last + 1, record.seq)
            if stored:
                self.seqs[record.seq] = stored.seq
        self.head = replace(self.head, last=max(self._before.last, last, self._file.last))

    def _is_same_as_erased(self) -> bool:
        """Tell whether this restores the very entries that were erased, which may then have their numbers back."""
        if self._before.id or not self._file.native:
            return False
        marks = {"", *map(traces.own_digits, self._traces)}
        return all(record.mark[:DIGITS] in marks for record, _ in self._file.lines if record.seq <= self._before.last)

    def _choose_branch(self) -> tuple[bool, bool]:
        """Tell whether the file's branch becomes the live one, and whether new entries go after the live one."""
        known, wanted = set(self.seqs.values()), self._wanted()
        live = [record for record in self._stored.values() if record.on_branch]
        if any(record.seq not in known and (self._file.native or not is_foreign(record.batch)) for record in live):
            return False, True
        grows = any(line.record.on_branch for line in self._new)
        revives = any(not self._stored[seq].on_branch for seq in wanted & self._stored.keys())
        hides = any(record.seq not in wanted for record in live)
        not_older = moment(self._file.updated) >= moment(self._before.updated)
        return (grows and (not_older or not (hides or revives))) or (revives and self._newer), False

    def _wanted(self) -> set[int]:
        return {self.seqs[r.seq] for r, _ in self._file.lines if r.on_branch and r.seq in self.seqs}

    def _follow(self) -> None:
        wanted, sides = self._wanted(), {self.seqs.get(r.seq) for r, _ in self._file.lines if r.side}
        moved = [
            replace(r, aside=r.on_branch and r.seq not in sides, side=r.seq in sides)
            for r in self._stored.values()
            if r.on_branch != (r.seq in wanted)
        ]
        self._stored |= {record.seq: record for record in moved}
        self.writes.moved(moved)
        if moved:
            self._rewrite_from(moved[0].seq)

    def _rewrite_from(self, seq: int) -> None:
        """Drop the digests that reach an entry which has changed."""
        head = self.head
        self.writes.withdraw_after(seq - 1)
        digest = digests.widest(self._log, seq - 1) if head.digest >= seq else head.digest
        self.head = replace(head, digest=digest, trim=head.trim if head.trim < seq else 0)

    def _write(self, at_end: bool, follows: bool, quotes: Quoter) -> None:
        ends = {0: Head()}  # the trail and the newest user's message of the branch that ends at each entry
        for record in self._stored.values():
            ends[record.seq] = _after(ends.get(record.parent, ends[0]), record)
        tip, numbered = self._tip(), []
        for record, reading in [*self._refilled, *self._new]:
            seq, parent, side = self.seqs[record.seq], self.seqs.get(record.parent, 0), record.side
            aside = record.aside or not (follows or side)
            if stored := self._stored.get(seq):
                parent, aside, side = stored.parent, stored.aside, stored.side
            elif at_end and record.on_branch:
                parent, aside, tip = tip, False, seq
            recalled, thinking_after = self._file.recalled.get(record.seq, ()), self.seqs.get(record.thinking_after, 0)
            here = replace(record, seq=seq, parent=parent, aside=aside, side=side)
            numbered.append(Line(replace(here, quotes=quotes(recalled), thinking_after=thinking_after), reading))
        for run in _runs(numbered):
            first = run[0].record
            start = replace(ends.get(first.parent, ends[0]), last=first.seq - 1, tip=first.parent)
            for record, _ in extend(self._log, start, run, first.batch, self.writes)[1]:
                self._stored[record.seq] = record
                ends[record.seq] = _after(ends.get(record.parent, ends[0]), record)
        self.added = sum(not line.record.erased for line in numbered)
        if self._refilled:
            self._unmute({self.seqs[line.record.seq] for line in self._refilled if not line.record.muted})
            self.writes.unread(from_start=True)
            self._rewrite_from(min(self.seqs[line.record.seq] for line in self._refilled))
        if self.writes.puts:
            end = ends[tip := self._tip()]
            self.head = replace(self.head, tip=tip, user_seq=end.user_seq, trail=end.trail, exchange=None)
            is_unasked = end.user_seq in self._stored and self._stored[end.user_seq].erased
            self.head = replace(self.head, erased_user_seq=end.user_seq if is_unasked else 0)
            self.head = with_left_out(self.head, (line.record for line in numbered))

    def _mute(self) -> None:
        """Take out of recall what an earlier import put there."""
        for record in list(self._stored.values()):
            if is_foreign(record.batch) and not (record.muted or record.erased):
                self._stored[record.seq] = muted = replace(record, muted=True)
                self.writes.muted(muted)
        if self.writes.withdraws:
            self._rewrite_from(1)

    def _unmute(self, asked: set[int]) -> None:
        for record in self._stored.values():
            if record.muted and record.user_seq in asked and not record.erased:
                self.writes.record(replace(record, muted=False))

    def _tip(self) -> int:
        return max((record.seq for record in self._stored.values() if record.on_branch), default=0)

    def _adopt_digests(self) -> None:
        """Take the file's digests and trim, if they describe the branch that is live here."""
        file, head = self._file, self.head
        if not (file.digests or file.trim) or self._wanted() != {r.seq for r in self._stored.values() if r.on_branch}:
            return
        for digest in sorted(file.digests, key=lambda digest: digest.covers_through):
            through = self.seqs.get(digest.covers_through, 0)
            if through > head.digest and digest.covers_through <= self._clean_through:
                self.writes.digest(replace(digest, covers_through=through))
                head = replace(head, digest=through)
        self.head = replace(head, trim=max(head.trim, self.seqs.get(file.trim, 0)))

    def _adopt_traces(self) -> None:
        """Keep the hashes that stop a resend from storing erased text, but not those of what is back."""
        has_tombstones = any(record.erased for record in self._stored.values()) and self._before.id
        back = {
            record.mark[:DIGITS]
            for record, _ in self._refilled + ([] if has_tombstones else self._new)
            if not record.erased
        }
        brought = self._file.erased if not self._before.id or any(r.erased for r, _ in self._new) else ()
        self.writes.withdraws |= bool(brought)  # a turn looks for them only on a shelf with an epoch
        traces.lift(self._log, (trace for trace in self._traces if traces.own_digits(trace) in back), self.writes)
        traces.leave(self._log, short := set(map(traces.shortened, brought)), self.writes)
        self.head = with_blurred(self.head, map(traces.own_digits, short))


def _after(end: Head, record: Record) -> Head:
    erased_user_seq = record.seq if record.erased and record.user_seq == record.seq else end.erased_user_seq
    return Head(user_seq=record.user_seq, erased_user_seq=erased_user_seq, trail=trail_of(end.trail + record.mark))


def _runs(numbered: Iterable[Line]) -> Iterator[list[Line]]:
    """Group the entries that one append could have made."""
    run: list[Line] = []
    for line in numbered:
        record, last = line.record, run[-1].record if run else None
        if last and (record.batch, record.parent, record.seq) != (last.batch, last.seq, last.seq + 1):
            yield run
            run = []
        run.append(line)
    if run:
        yield run
