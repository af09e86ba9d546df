"""Stores what a file holds for one user: each conversation in one commit, and all of them durably by the end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from backstory.errors import AccessDenied, InvalidInput, PartlyImported, StoreError
from backstory.formats.reading import fingerprint
from backstory.ledger import facts, ids, learning, notes, pins
from backstory.ledger.conversations import threads, traces
from backstory.ledger.conversations.log import Log, View, begun
from backstory.ledger.erasure.older import clear_hashes
from backstory.ledger.namespace import Namespace
from backstory.ledger.rows import LearnedRow, NoteRow, Passage, Quote, RiderRow, ThreadEnd
from backstory.ledger.shelf import until_won
from backstory.limits import FACT_CHARACTERS, ID_CHARACTERS, checked_text, optional_time
from backstory.records import Imported
from backstory.transfer import lines, reader
from backstory.transfer.erasures import Erasures
from backstory.transfer.items import Broken, Item, ReadNote, Transcript
from backstory.transfer.merge import Merge

_MOST_PROBLEMS = 1000  # a file with more is not what it seems, and reading stops
_OTHER_IDS = 8
_LINKS_AT_ONCE = 1000


class Importer:
    def __init__(self, namespace: Namespace, user: str, restore_erased: bool) -> None:
        self._namespace, self._user, self._shelf = namespace, user, namespace.shelf(user)
        self._erasures = Erasures(self._shelf, restore_erased)
        self._counts = dict.fromkeys(Imported.__struct_fields__, 0)
        self._keys: dict[str, str] = {}  # of the conversations that references name
        self._renumbered: dict[str, dict[int, int]] = {}  # those whose numbers differ from the file's
        self._ends: dict[str, ThreadEnd] = {}
        self._replays: dict[str, RiderRow] = {}
        self._partly_erased: set[str] = set()
        self._unsynced = self._has_old_traces = False

    def run(self, path: Path, progress: Callable[[float], object]) -> Imported:
        problems = []
        try:
            for location, item in reader.read(path, progress):
                try:
                    self._store(item)
                except (InvalidInput, AccessDenied) as error:
                    problems.append(f"{location}: {error}")
                if len(problems) >= _MOST_PROBLEMS:
                    problems[-1] += f" That makes {_MOST_PROBLEMS:,} broken records, so nothing after it was read."
                    break
            self._commit_links()
            if self._has_old_traces:
                clear_hashes(self._shelf)
        except BaseException:
            with suppress(StoreError):
                self._sync()
            raise
        self._sync()
        if problems:
            raise PartlyImported(Imported(**self._counts), problems)
        return Imported(**self._counts)

    def _store(self, item: Item) -> None:
        match item:
            case Broken(reason):
                raise InvalidInput(reason)
            case Transcript() if item.lines or item.native:
                self._store_conversation(item)
            case ReadNote(row, corrects):
                self._store_note(replace(row, corrects=self._passages(corrects)))
            case lines.Dismissed():
                facts.dismiss(self._shelf, self._passages(item.passages))
            case lines.Pinned():
                for passage in self._passages(item.passages):
                    pins.pin(self._shelf, passage)
            case lines.Learned():
                self._unsynced = True
                self._store_learned(item)
            case lines.Bookmark() if seq := self._seq(item.conversation, item.seq):
                recaps = [] if item.conversation in self._partly_erased else item.recaps
                here = {self._seq(item.conversation, through): text for through, text in recaps}
                learning.restore_log(self._own_log(item.conversation)[0], seq, here)
            case lines.Thread() if (item.hash or item.fork) and (seq := self._seq(item.conversation, item.seq)):
                self._ends[item.hash or self._key(item.fork or "")] = ThreadEnd(self._key(item.conversation), seq)
            case lines.Replay():
                self._replays[item.hash] = RiderRow(self._quotes(item.recalled), item.stamp)
        if len(self._ends) + len(self._replays) >= _LINKS_AT_ONCE:
            self._commit_links()

    def _store_conversation(self, transcript: Transcript) -> None:
        wanted = self._id_of(transcript)
        added = until_won(lambda: self._merge(wanted, transcript))
        self._counts = {name: count + getattr(added, name) for name, count in self._counts.items()}

    def _merge(self, wanted: str, transcript: Transcript) -> Imported | None:
        log, view = self._own_log(wanted)
        self._erasures.catch_up(view.epoch)
        if view.written and not view.head.id and self._erasures.bars_log(log.key):
            self._renumbered[wanted] = {}
            return Imported(erased=sum(not line.record.erased for line in transcript.lines))
        merge = Merge(log, view, transcript, self._erasures)
        if transcript.native and any(merge.seqs.get(r.seq) != r.seq for r, _ in transcript.lines):
            self._renumbered[wanted] = merge.seqs
        if changes := merge.plan(self._quotes):
            self._unsynced = True
            if not log.commit(view, merge.head, merge.writes, durable=False):
                return None
        if merge.withheld:
            self._partly_erased.add(wanted)
        self._has_old_traces |= bool(changes) and any(traces.shortened(each) != each for each in transcript.erased)
        renamed = changes and log.id != wanted and not view.head.id
        skipped, unrecalled = transcript.skipped * changes, transcript.unrecalled * changes
        return Imported(changes, merge.added, 0, merge.withheld, renamed, skipped, unrecalled)

    def _own_log(self, conversation: str) -> tuple[Log, View]:
        """Find the user's log for this id. Claims are for good, so every import finds the same one."""
        suffixes = (fingerprint(self._user, conversation, str(n), length=8) for n in range(_OTHER_IDS))
        candidate = conversation
        for suffix in suffixes:
            log = self._namespace.log(self._user, candidate)
            with suppress(AccessDenied):
                return log, log.view()
            candidate = f"{conversation[: ID_CHARACTERS - 9]}-{suffix}"
        raise AccessDenied(f"The id {conversation!r}, and each one made from it, belongs to another caller.")

    def _id_of(self, transcript: Transcript) -> str:
        """A conversation with no id continues a shorter form of itself that is here, or is named by its text."""
        if transcript.id is not None:
            return transcript.id
        # Each batch is a hash of the messages up to there. With the user in it, the id is nobody else's.
        names = [f"messages-{fingerprint(self._user, record.batch, length=16)}" for record, _ in transcript.lines]
        logs = [self._namespace.log(self._user, name) for name in reversed(names)]
        for log in begun(self._shelf, logs):
            pairs = zip(log.records(), transcript.lines, strict=False)
            if log is logs[0] or all(stored.batch == line.record.batch for stored, line in pairs):
                return log.id
        return names[-1]

    def _store_note(self, note: NoteRow) -> None:
        stored, epoch = notes.look_up(self._shelf, note.id)
        self._erasures.catch_up(epoch)
        if stored:
            return
        if self._erasures.bars_note(note.id):
            self._counts["erased"] += 1
            return
        notes.add(self._shelf, note, dated=True)
        self._counts["notes"] += 1

    def _store_learned(self, line: lines.Learned) -> None:
        for named in (each for each in self._passages([line.basis]) if ids.is_learned_id(each.id)):
            basis, expires = replace(named, id=ids.source_of(named.id)), optional_time(line.expires, "expires")
            text, replaces = checked_text(line.text, "fact", FACT_CHARACTERS), self._passages(line.replaces)
            learning.restore_fact(
                self._shelf, LearnedRow(named.id, text, line.kind, basis, "", "", 0, None, replaces, expires)
            )

    def _quotes(self, sources: Sequence[lines.Source]) -> tuple[Quote, ...]:
        quotes = []
        for source in sources:
            source_id = source.id
            if source.conversation is not None:
                source_id = ids.entry_id(self._key(source.conversation), self._seq(source.conversation, source.seq))
            if ids.is_note_id(source_id) or ids.parse_entry_id(source_id):
                source_id += f".{source.learned}" * bool(source.learned)
                quotes.append(Quote(source_id, source.start, source.end, source.score, source.owner, source.section))
        return tuple(quotes)

    def _passages(self, sources: Sequence[lines.Source]) -> tuple[Passage, ...]:
        return tuple(Passage(quote.id, quote.start, quote.end) for quote in self._quotes(sources))

    def _key(self, conversation: str) -> str:
        if conversation not in self._keys:
            self._keys[conversation] = self._own_log(conversation)[0].key
        return self._keys[conversation]

    def _seq(self, conversation: str, seq: int) -> int:
        return self._renumbered[conversation].get(seq, 0) if conversation in self._renumbered else seq

    def _commit_links(self) -> None:
        threads.restore(self._shelf, self._ends, self._replays, self._erasures.catch_up)
        self._ends, self._replays = {}, {}

    def _sync(self) -> None:
        """Conversations are committed without waiting for the disk, so this waits once for them all."""
        if self._unsynced:
            self._shelf.sync()
