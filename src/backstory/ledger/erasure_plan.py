"""Works out the rows that one erasure deletes and rewrites."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from backstory.formats import FORMATS
from backstory.ledger import keys
from backstory.ledger.branches import widest_digest
from backstory.ledger.rows import Head, NoteRow, Record, decode, encode
from backstory.ledger.shelf import Chat, Shelf
from backstory.records import Erased
from backstory.stores.protocol import Span


@dataclass(slots=True)
class Plan:
    """One try at an erasure."""

    shelf: Shelf
    logs: dict[str, list[Record]]  # without their messages, and kept between tries so that a retry is quick
    counts: Erased = field(default_factory=Erased)
    ids: set[str] = field(default_factory=set)
    chats: set[str] = field(default_factory=set)
    speaker: str = ""
    everything: bool = False
    expect: dict[str, int] = field(default_factory=dict)
    puts: dict[str, bytes] = field(default_factory=dict)
    deletes: list[Span] = field(default_factory=list)
    entries: dict[str, tuple[Head, int, list[Record]]] = field(default_factory=dict)  # removed by `finish`

    def finish(self) -> None:
        """Add the tools' results that quote what is going, such as a model's own searches, and remove the entries."""
        copies = [row[0].split("/")[1:] for row in self.shelf.scan(keys.under("copy/"))]
        while reached := [copy for source, copy in copies if self._going(source) and not self._going(copy)]:
            for chat, seq in filter(None, map(keys.parse_entry_id, set(reached))):
                place = Chat(self.shelf, chat, "")
                view, record = place.read()[0], place.record(seq)
                self.remove_entries(chat, view.head, view.written, [record] if record and not record.erased else [])
            self.ids.update(reached)
        self.deletes += [keys.only("/".join(["copy", *pair])) for pair in copies if any(map(self._going, pair))]
        for chat, (head, written, records) in self.entries.items():
            self._bury(chat, head, written, records)

    def _going(self, source_id: str) -> bool:
        return self.everything or source_id in self.ids or source_id[: keys.CHAT_LENGTH] in self.chats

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
        if records:
            self.ids.update(keys.entry_id(chat, record.seq) for record in records)
            self.entries.setdefault(chat, (head, written, []))[2].extend(records)

    def _bury(self, chat: str, head: Head, written: int, records: list[Record]) -> None:
        self.deletes += [keys.under(f"derived/{keys.entry_id(chat, record.seq)}/") for record in records]
        self.puts |= {keys.numbered("log", chat, record.seq): encode(record.tombstone()) for record in records}
        untouched = min((record.seq - 1 for record in records if not record.aside), default=head.last)
        digest = widest_digest(Chat(self.shelf, chat, ""), untouched)
        # The prompt keeps its start while the lost summaries are made again.
        left = replace(head, digest=digest, trim=head.cut, revision=head.revision + 1, exchange=None)
        self._remove(chat, head, left, written, records)
        if head.trim or head.revision:
            self._remove_provider_summaries(chat, min(record.seq for record in records))

    def remove_chat(self, chat: str, head: Head, written: int) -> None:
        if not head.id:
            return
        self.chats.add(chat)
        self.deletes += [keys.under(f"log/{chat}/"), keys.under(f"derived/{chat}-")]
        self.counts += Erased(conversations=1)
        self._remove(chat, head, Head(last=head.last, revision=head.revision + 1), written, self.log(chat, head))

    def remove_notes(self, found: list[NoteRow]) -> None:
        self.ids.update(note.id for note in found)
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
                rest = FORMATS[record.format].without_summary(record.message)
                self.puts[key] = encode(replace(record, message=rest) if rest else record.tombstone())

    def _remove(self, chat: str, head: Head, left: Head, written: int, records: list[Record]) -> None:
        digests = keys.between("digest", chat, left.digest)
        summaries = sum(1 for _ in self.shelf.scan(digests)) if head.digest > left.digest else 0
        self.counts += Erased(entries=len(records), digests=summaries)
        self.deletes.append(digests)
        self.expect[keys.head(chat)] = written
        self.puts[keys.head(chat)] = encode(left)
        for place in keys.erased_places(chat, head.id):
            self.puts |= {keys.erased(place, record.follows, record.mark): b"" for record in records if record.mark}
