"""Stores what a file holds for one user: each conversation in one commit, and all of them durably by the end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from backstory.errors import AccessDenied, InvalidInput, PartlyImported, StoreError
from backstory.formats.reading import fingerprint
from backstory.ledger import keys, notes
from backstory.ledger.rows import NoteRow, Quote, Thread, encode
from backstory.ledger.shelf import Chat, Namespace, Retries, View
from backstory.limits import ID_CHARACTERS
from backstory.records import Imported
from backstory.stores.protocol import Commit
from backstory.transfer import lines, reader
from backstory.transfer.erasures import Erasures
from backstory.transfer.items import Broken, Item, Transcript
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
        self._links: dict[str, bytes] = {}
        self._unsynced = False

    def run(self, path: Path, progress: Callable[[float], object]) -> Imported:
        problems = []
        try:
            for position, item in reader.read(path, progress):
                try:
                    self._store(item)
                except (InvalidInput, AccessDenied) as error:
                    problems.append(f"{position}: {error}")
                if len(problems) >= _MOST_PROBLEMS:
                    problems[-1] += f" That makes {_MOST_PROBLEMS:,} broken records, so nothing after it was read."
                    break
            self._commit_links()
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
            case NoteRow():
                self._store_note(item)
            case lines.Thread() if (item.hash or item.fork) and (seq := self._seq(item.conversation, item.seq)):
                name = item.hash or self._key(item.fork or "")
                self._links[f"thread/{name}"] = encode(Thread(self._key(item.conversation), seq))
            case lines.Replay():
                self._links[f"replay/{item.hash}"] = encode(self._quotes(item.recalled))
        if len(self._links) >= _LINKS_AT_ONCE:
            self._commit_links()

    def _store_conversation(self, transcript: Transcript) -> None:
        wanted, retries = self._id_of(transcript), Retries()
        while True:
            chat, view = self._own_chat(wanted)
            self._erasures.catch_up(view.epoch)
            if view.written and not view.head.id and self._erasures.bars_chat(chat.key):
                self._counts["erased"] += sum(not line.record.erased for line in transcript.lines)
                self._renumbered[wanted] = {}
                return
            merge = Merge(chat, view, transcript, self._erasures)
            if transcript.native and any(merge.seqs.get(r.seq) != r.seq for r, _ in transcript.lines):
                self._renumbered[wanted] = merge.seqs
            if not (changes := merge.plan(self._quotes)):
                break
            self._unsynced = True
            if chat.commit(view, merge.head, merge.puts, merge.deletes, merge.withdraws, durable=False):
                break
            retries.lost()
        self._counts["conversations"] += changes
        self._counts["renamed"] += changes and chat.id != wanted and not view.head.id
        self._counts["entries"] += merge.added
        self._counts["erased"] += merge.withheld

    def _own_chat(self, conversation: str) -> tuple[Chat, View]:
        """Find the user's place for this id. Claims are for good, so every import finds the same one."""
        suffixes = (fingerprint(self._user, conversation, str(n), length=8) for n in range(_OTHER_IDS))
        candidate = conversation
        for suffix in suffixes:
            chat = self._namespace.chat(self._user, candidate)
            with suppress(AccessDenied):
                return chat, chat.read()[0]
            candidate = f"{conversation[: ID_CHARACTERS - 9]}-{suffix}"
        raise AccessDenied(f"The id {conversation!r}, and each one made from it, belongs to another caller.")

    def _id_of(self, transcript: Transcript) -> str:
        """A conversation with no id continues a shorter form of itself that is here, or is named by its text."""
        if transcript.id is not None:
            return transcript.id
        # Each batch is a hash of the messages up to there. With the user in it, the id is nobody else's.
        ids = [f"messages-{fingerprint(self._user, record.batch, length=16)}" for record, _ in transcript.lines]
        chats = [self._namespace.chat(self._user, each) for each in reversed(ids)]
        rows = self._shelf.read([keys.head(chat.key) for chat in chats]).rows
        for chat in (chat for chat in chats if keys.head(chat.key) in rows):
            pairs = zip(chat.records(), transcript.lines, strict=False)
            if chat is chats[0] or all(stored.batch == line.record.batch for stored, line in pairs):
                return chat.id
        return ids[-1]

    def _store_note(self, note: NoteRow) -> None:
        snapshot = self._shelf.read([keys.source(note.id)])
        self._erasures.catch_up(snapshot.epoch)
        if snapshot.rows:
            return
        if self._erasures.bars_note(note.id):
            self._counts["erased"] += 1
            return
        notes.add(self._shelf, note, dated=True)
        self._counts["notes"] += 1

    def _quotes(self, sources: Sequence[lines.Source]) -> tuple[Quote, ...]:
        quotes = []
        for source in sources:
            source_id = source.id
            if source.conversation is not None:
                source_id = keys.entry_id(self._key(source.conversation), self._seq(source.conversation, source.seq))
            if keys.is_note_id(source_id) or keys.parse_entry_id(source_id):
                quotes.append(Quote(source_id, source.start, source.end, source.score, source.owner))
        return tuple(quotes)

    def _key(self, conversation: str) -> str:
        if conversation not in self._keys:
            self._keys[conversation] = self._own_chat(conversation)[0].key
        return self._keys[conversation]

    def _seq(self, conversation: str, seq: int) -> int:
        return self._renumbered[conversation].get(seq, 0) if conversation in self._renumbered else seq

    def _commit_links(self) -> None:
        retries = Retries()
        while self._links:
            snapshot = self._shelf.read(list(self._links))
            self._erasures.catch_up(snapshot.epoch)
            puts = {key: body for key, body in self._links.items() if key not in snapshot.rows}
            if not puts or self._shelf.commit(Commit(epoch=snapshot.epoch, puts=puts)):
                self._links = {}
            else:
                retries.lost()

    def _sync(self) -> None:
        """One durable commit makes those before it durable too, which spares a wait for the disk on each."""
        retries = Retries()
        while self._unsynced and not self._shelf.commit(Commit(epoch=self._shelf.read().epoch)):
            retries.lost()
