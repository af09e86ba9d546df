"""Writes all that a user has as JSON Lines. Nothing in the file depends on the store, the namespace or the clock."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from backstory.errors import InvalidInput
from backstory.ledger import keys
from backstory.ledger.rows import NoteRow, Quote, Record, Spoken, Thread, decode, encode, moment
from backstory.ledger.shelf import Chat, Retries, Shelf
from backstory.records import Digest, Exported
from backstory.transfer import lines
from backstory.transfer.files import is_sqlite


def export(shelf: Shelf, path: Path) -> Exported:
    """Replace the file in one step, so that it is either whole or as it was."""
    target = path.resolve()
    if target.exists() and (not target.is_file() or is_sqlite(target)):
        raise InvalidInput(f"{path} is a folder, a device or a database, and an export will not replace it.")
    if not target.parent.is_dir():
        raise InvalidInput(f"There is no folder {target.parent} to export into.")
    handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".backstory-")  # readable by its owner only
    try:
        with open(handle, "wb") as file:
            retries = Retries()
            while True:
                epoch, counts = shelf.read().epoch, Counter[type]()
                for line in _Lines(shelf):
                    file.write(encode(line) + b"\n")
                    counts[type(line)] += 1
                if not shelf.erasures(epoch):
                    break
                retries.lost()  # the file may hold what was erased meanwhile
                file.seek(0)
                file.truncate()
            file.flush()
            os.fsync(handle)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
    return Exported(counts[lines.Conversation], counts[lines.Entry], counts[lines.Note])


class _Lines:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        heads = sorted(shelf.heads().items(), key=lambda item: (moment(item[1][0].updated), item[1][1]))
        self._ids = {key: head.id for key, (head, _) in heads if head.id}

    def __iter__(self) -> Iterator[lines.Line]:
        yield lines.Header(lines.VERSION)
        for key, conversation in self._ids.items():
            yield from self._conversation(Chat(self._shelf, key, conversation))
        yield from self._notes()
        yield from self._threads()
        for row in self._shelf.scan(keys.under("replay/")):
            if recalled := self._sources(decode(row, list[Quote])):
                yield lines.Replay(hash=row[0].removeprefix("replay/"), recalled=recalled)
        yield lines.End()

    def _conversation(self, chat: Chat) -> Iterator[lines.Line]:
        retries = Retries()
        while True:
            view, snapshot = chat.read(spans=[keys.under(f"{kind}/{chat.key}/") for kind in ("digest", "erased")])
            head, (digests, erased) = view.head, snapshot.spans
            records = list(chat.records(0, head.last))
            if chat.read()[0].head.revision == head.revision:
                break
            retries.lost()
        yield lines.Conversation(
            id=chat.id,
            title=head.title,
            metadata=head.metadata,
            updated_at=moment(head.updated),
            entries=len(records),
            last_seq=head.last,
            trim=head.trim,
            digests=[decode(row, Digest) for row in digests],
            erased=[row[0].rpartition("/")[2] for row in erased],
        )
        said = {int(row[0][-10:]): row for row in self._shelf.scan(keys.under(f"said/{chat.key}/"))} if erased else {}
        for record in records:
            if not record.erased:
                yield self._entry(record)
                continue
            row = said.get(record.seq)
            yield lines.Erased(
                seq=record.seq,
                parent=record.parent,
                batch=record.batch,
                aside=record.aside,
                question=record.question == record.seq,
                reply=bool(row and decode(row, Spoken).reply),
                mark=row[0].split("/")[2] if row else "",
            )

    def _entry(self, record: Record) -> lines.Entry:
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
            recalled=self._sources(record.quotes),
            thinking_prefix=record.prefix,
            thinking_after=record.thinking_after,
        )

    def _notes(self) -> Iterator[lines.Note]:
        written = [(decode(row, NoteRow), row[1]) for row in self._shelf.scan(keys.under("note/"))]
        for row, _ in sorted(written, key=lambda pair: (moment(pair[0].at), pair[1])):
            note = row.note()
            fields = {name: getattr(note, name) for name in note.__struct_fields__}
            yield lines.Note(**fields, superseded=row.superseded)

    def _threads(self) -> Iterator[lines.Thread]:
        forks = []
        for row in self._shelf.scan(keys.under("thread/")):
            name, thread = row[0].removeprefix("thread/"), decode(row, Thread)
            if (conversation := self._ids.get(thread.chat)) is None:
                continue
            if len(name) != keys.CHAT_LENGTH:
                yield lines.Thread(hash=name, conversation=conversation, seq=thread.seq)
            elif name in self._ids:
                forks.append(lines.Thread(fork=self._ids[name], conversation=conversation, seq=thread.seq))
        yield from sorted(forks, key=lambda line: line.fork or "")  # their keys' order depends on the namespace

    def _sources(self, quotes: Iterable[Quote]) -> list[lines.Source]:
        sources = []
        for quote in quotes:
            source = lines.Source(start=quote.start, end=quote.end, score=quote.score)
            if quote.shelf or not (entry := keys.parse_entry_id(quote.id)):
                source.id, source.owner = quote.id, quote.shelf
            elif entry[0] in self._ids:
                source.conversation, source.seq = self._ids[entry[0]], entry[1]
            else:
                continue  # its conversation was erased
            sources.append(source)
        return sources
