"""Erasure. Each one is a single commit that raises the shelf's epoch, so work begun before it cannot land after it.

What stays behind is hashes: enough to recognise an erased message when a client resends it, and to keep a
conversation's id with its owner. Callers scrub the store when they have finished erasing.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from backstory.ledger import keys, notes
from backstory.ledger.branches import widest_digest
from backstory.ledger.log import speaker_hash
from backstory.ledger.rows import Erasure, Head, NoteRow, Record, decode, encode
from backstory.ledger.shelf import Chat, Retries, Shelf
from backstory.records import Erased
from backstory.stores.protocol import Commit, Span


@dataclass(slots=True)
class _Plan:
    """One try at an erasure."""

    shelf: Shelf
    logs: dict[str, list[Record]]  # without their messages, and kept between tries so that a retry is quick
    counts: Erased = field(default_factory=Erased)
    ids: list[str] = field(default_factory=list)
    chats: list[str] = field(default_factory=list)
    speaker: str = ""
    everything: bool = False
    expect: dict[str, int] = field(default_factory=dict)
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[Span] = field(default_factory=list)

    def every_head(self) -> dict[str, tuple[Head, int]]:
        """Return the heads, and make the commit fail if any conversation is begun or written after this."""
        opened = self.shelf.read([keys.OPENED]).rows.get(keys.OPENED)
        heads = self.shelf.heads()
        self.expect[keys.OPENED] = opened[1] if opened else 0
        self.expect |= {keys.head(chat): written for chat, (_, written) in heads.items()}
        return heads

    def log(self, chat: str, head: Head) -> list[Record]:
        known = self.logs.setdefault(chat, [])
        if head.id and (seen := known[-1].seq if known else 0) < head.last:
            known += (replace(record, message={}) for record in Chat(self.shelf, chat, "").records(seen))
        return [record for record in known if not record.erased]

    def remove_entries(self, chat: str, head: Head, written: int, records: list[Record]) -> None:
        if not records:
            return
        ids = [keys.entry_id(chat, record.seq) for record in records]
        self.ids += ids
        self.deletes += [keys.under(f"derived/{entry_id}/") for entry_id in ids]
        self.puts |= {keys.numbered("log", chat, record.seq): encode(record.tombstone()) for record in records}
        untouched = min((record.seq - 1 for record in records if not record.aside), default=head.last)
        digest = widest_digest(Chat(self.shelf, chat, ""), untouched)
        # The prompt keeps its start while the lost summaries are made again.
        left = replace(head, digest=digest, trim=max(head.trim, head.digest), revision=head.revision + 1, exchange=None)
        self._remove(chat, head, left, written, records)
        if head.trim or head.revision:
            self._remove_provider_summaries(chat, min(record.seq for record in records))

    def remove_chat(self, chat: str, head: Head, written: int) -> None:
        if not head.id:
            return
        self.chats.append(chat)
        self.deletes += [keys.under(f"log/{chat}/"), keys.under(f"derived/{chat}-")]
        self.counts += Erased(conversations=1)
        self._remove(chat, head, Head(last=head.last, revision=head.revision + 1), written, self.log(chat, head))

    def remove_notes(self, found: list[NoteRow]) -> None:
        self.ids += [note.id for note in found]
        self.counts += Erased(notes=len(found))
        for note in found:
            self.deletes += [keys.under(f"{kind}/{note.id}") for kind in ("note", "pinned", "derived")]

    def notes(self, prefix: str = "") -> list[NoteRow]:
        return [decode(row, NoteRow) for row in self.shelf.scan(keys.under(f"note/{prefix}"))]

    def _remove_provider_summaries(self, chat: str, after: int) -> None:
        """A provider's compaction block is a digest that lies in the log: as an entry, or as a part of one."""
        for record in Chat(self.shelf, chat, "").records(after):
            key = keys.numbered("log", chat, record.seq)
            if not record.erased and key not in self.puts and record.read().summary is not None:
                rest = [part for part in record.message.get("content") or () if part.get("type") != "compaction"]
                kept = replace(record, message=record.message | {"content": rest})
                self.puts[key] = encode(kept if rest else record.tombstone())

    def _remove(self, chat: str, head: Head, left: Head, written: int, records: list[Record]) -> None:
        digests = keys.between("digest", chat, left.digest)
        summaries = sum(1 for _ in self.shelf.scan(digests)) if head.digest > left.digest else 0
        self.counts += Erased(entries=len(records), digests=summaries)
        self.deletes.append(digests)
        self.expect[keys.head(chat)] = written
        self.puts[keys.head(chat)] = encode(left)
        for place in (chat, keys.THREADS) if keys.is_thread_id(head.id) else (chat,):
            self.puts |= {keys.erased(place, record.follows, record.mark): b"" for record in records if record.mark}


def forget_entry(chat: Chat, seq: int) -> Erased:
    """Erase the entry, and the copies of it that regenerating or retrying set aside, which no search would find."""

    def plan(it: _Plan) -> None:
        view, _ = chat.read()
        record = chat.record(seq)
        if record is None or record.erased:
            return
        others = it.log(chat.key, view.head) if view.head.revision and record.mark else []
        copies = [other for other in others if other.aside and other.mark == record.mark and other.seq != seq]
        it.remove_entries(chat.key, view.head, view.written, [record, *copies])

    return _erase(chat.shelf, plan)


def forget_note(shelf: Shelf, note_id: str) -> Erased:
    """Erase the note, and with a current note the older ones that it superseded."""

    def plan(it: _Plan) -> None:
        family = it.notes(notes.family_of(note_id))
        named = [note for note in family if note.id == note_id]
        it.remove_notes(family if named and not named[0].superseded else named)

    return _erase(shelf, plan)


def erase_chat(chat: Chat) -> Erased:
    def plan(it: _Plan) -> None:
        view, _ = chat.read()
        it.remove_chat(chat.key, view.head, view.written)
        it.chats = [chat.key]

    return _erase(chat.shelf, plan)


def erase_speaker(shelf: Shelf, speaker: str) -> Erased:
    def plan(it: _Plan) -> None:
        for chat, (head, written) in it.every_head().items():
            it.remove_entries(chat, head, written, [said for said in it.log(chat, head) if said.speaker == speaker])
        it.speaker = speaker_hash(speaker)

    return _erase(shelf, plan)


def erase_shelf(shelf: Shelf) -> Erased:
    def plan(it: _Plan) -> None:
        for chat, (head, written) in it.every_head().items():
            it.remove_chat(chat, head, written)
        it.remove_notes(it.notes())
        # By kind, which also takes what was written after it was counted.
        kinds = ("log", "digest", "note", "pinned", "derived", "replay", "erasure")
        it.deletes = [keys.under(f"{kind}/") for kind in kinds]
        it.ids, it.chats, it.everything = [], [], True

    return _erase(shelf, plan)


def sweep(shelf: Shelf, idle_since: float | None) -> Erased:
    """Erase the conversations last written before `idle_since`, and expired notes."""

    def plan(it: _Plan) -> None:
        for chat, (head, written) in shelf.heads().items():
            if idle_since is not None and head.updated <= idle_since:
                it.remove_chat(chat, head, written)
        now, found = time.time(), it.notes()
        ended = {note.key for note in found if note.expired(now) and not note.superseded} - {None}
        it.remove_notes([note for note in found if note.expired(now) or note.key in ended])

    return _erase(shelf, plan)


def _erase(shelf: Shelf, plan: Callable[[_Plan], None]) -> Erased:
    logs: dict[str, list[Record]] = {}
    epoch = None
    retries = Retries()
    while True:
        earlier, epoch = epoch, shelf.read().epoch
        it = _Plan(shelf, logs := logs if earlier == epoch else {})
        plan(it)
        # An erasure that finds nothing is still written if it names something, to stop a first turn in flight.
        erasure = Erasure(frozenset(it.ids), frozenset(it.chats), it.everything, it.speaker)
        if erasure == Erasure():
            return it.counts
        key, body = keys.erasure(epoch + 1), encode(replace(erasure, batch=os.urandom(8).hex()))
        commit = Commit(
            epoch=epoch,
            expect=it.expect,
            deletes=it.deletes,
            puts={key: body} | it.puts,
            label=b"" if it.everything else None,
            withdraws=True,
        )
        # The second test finds a commit that landed just before its connection was lost.
        if shelf.commit(commit) or any(row[2] == body for row in shelf.read([key]).rows.values()):
            return it.counts
        retries.lost()
