"""Erasure. Each one is a single commit that raises the shelf's epoch, so work begun before it cannot land after it.

What stays behind is hashes: enough to recognise an erased message when a client resends it, and to keep a
conversation's id with its owner. Callers scrub the store when they have finished erasing.
"""

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from backstory.ledger import keys, notes
from backstory.ledger.erasure_plan import Plan
from backstory.ledger.log import speaker_hash
from backstory.ledger.rows import Erasure, Record, encode
from backstory.ledger.shelf import Chat, Retries, Shelf
from backstory.records import Erased
from backstory.stores.protocol import Commit


def forget_entry(chat: Chat, seq: int) -> Erased:
    """Erase the entry, and the copies of it that regenerating or retrying set aside, which no search would find."""

    def plan(it: Plan) -> None:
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

    def plan(it: Plan) -> None:
        family = it.notes(notes.family_of(note_id))
        named = [note for note in family if note.id == note_id]
        it.remove_notes(family if named and not named[0].superseded else named)

    return _erase(shelf, plan)


def erase_chat(chat: Chat) -> Erased:
    def plan(it: Plan) -> None:
        view, _ = chat.read()
        it.remove_chat(chat.key, view.head, view.written)
        it.chats.add(chat.key)

    return _erase(chat.shelf, plan)


def erase_speaker(shelf: Shelf, speaker: str) -> Erased:
    def plan(it: Plan) -> None:
        for chat, (head, written) in it.every_head().items():
            it.remove_entries(chat, head, written, [said for said in it.log(chat, head) if said.speaker == speaker])
        it.speaker = speaker_hash(speaker)

    return _erase(shelf, plan)


def erase_shelf(shelf: Shelf) -> Erased:
    def plan(it: Plan) -> None:
        for chat, (head, written) in it.every_head().items():
            it.remove_chat(chat, head, written)
        it.remove_notes(it.notes())
        # By kind, which also takes what was written after it was counted.
        kinds = ("log", "digest", "note", "pinned", "derived", "replay", "erasure")
        it.deletes = [keys.under(f"{kind}/") for kind in kinds]
        it.ids, it.chats, it.everything = set(), set(), True

    return _erase(shelf, plan)


def sweep(shelf: Shelf, idle_since: float | None) -> Erased:
    """Erase the conversations last written before `idle_since`, and expired notes."""

    def plan(it: Plan) -> None:
        for chat, (head, written) in shelf.heads().items():
            if idle_since is not None and head.updated <= idle_since:
                it.remove_chat(chat, head, written)
        now, found = time.time(), it.notes()
        ended = {note.key for note in found if note.expired(now) and not note.superseded} - {None}
        it.remove_notes([note for note in found if note.expired(now) or note.key in ended])

    return _erase(shelf, plan)


def _erase(shelf: Shelf, plan: Callable[[Plan], None]) -> Erased:
    logs: dict[str, list[Record]] = {}
    epoch = None
    retries = Retries()
    while True:
        earlier, epoch = epoch, shelf.read().epoch
        it = Plan(shelf, logs := logs if earlier == epoch else {})
        plan(it)
        it.finish()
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
