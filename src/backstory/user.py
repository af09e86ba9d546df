"""The handle on everything that one user has."""

import os
import time
from collections.abc import Callable, Iterable
from datetime import datetime

from backstory import limits
from backstory.conversation import Conversation
from backstory.engine import Binding, Handle
from backstory.errors import AccessDenied, InvalidInput, StoreError
from backstory.ledger import ids, notes
from backstory.ledger.conversations import listing
from backstory.ledger.erasure import operations as erasure
from backstory.ledger.rows import NoteRow
from backstory.ledger.shelf import Shelf
from backstory.manual_turn import Messages, Turn
from backstory.recall import block
from backstory.recall.values import Query, ShelfAt, Shown
from backstory.records import ConversationInfo, Erased, Exported, FormatName, Hit, Imported, Json, Note, Recall
from backstory.surrogates import whole
from backstory.turn import Origin
from backstory.turn.recall import full_allowance


class User(Handle):
    """Made by `memory.user(id)`. The anonymous caller, whose id is None, has conversations and nothing across them."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self.id, self._engine = binding.scope.user, binding.engine
        self._namespace, self._shelf = binding.scope.namespace, binding.scope.shelf

    def __repr__(self) -> str:
        return f"User({self.id!r})"

    def conversation(self, id: str) -> Conversation:
        return Conversation(self._binding, id)

    def conversations(
        self, *, limit: int = 50, before: ConversationInfo | str | datetime | None = None
    ) -> list[ConversationInfo]:
        """List conversations, newest first. For the next page, pass the last one (or its id, or a time) as `before`."""
        before = before.id if isinstance(before, ConversationInfo) else before
        start = before if isinstance(before, str) else limits.optional_time(before, "before")
        return listing.conversations(self._shelf, limits.checked_count(limit, "limit"), start) if self._shelf else []

    def remember(
        self,
        text: str,
        *,
        tags: Iterable[str] = (),
        key: str | None = None,
        pinned: bool = False,
        at: datetime | None = None,
        expires: datetime | None = None,
    ) -> Note:
        """Keep a note. It supersedes an older one with the same `key`; a `pinned` one is in every prompt."""
        shelf, key, when = self._own("keep notes"), limits.optional_text(key, "key"), limits.optional_time(at, "at")
        row = NoteRow(
            ids.new_note_id(key),
            limits.checked_text(text, "note", limits.NOTE_CHARACTERS),
            time.time() if when is None else when,
            limits.checked_tags(tags),
            key,
            bool(pinned),
            limits.optional_time(expires, "expires"),
        )
        note = notes.add(shelf, row, dated=when is not None).note()
        self._engine.index(shelf)
        return note

    def notes(self) -> list[Note]:
        """Return the notes that are neither superseded nor expired, oldest first."""
        return [row.note() for row in notes.current(self._shelf)] if self._shelf else []

    def search(
        self,
        query: str,
        *,
        limit: int = 10,
        now: datetime | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        tags: Iterable[str] = (),
    ) -> list[Hit]:
        """Search messages and notes, best first. Dates in the query count from `now`."""
        limit, asked = limits.checked_count(limit, "limit"), _query(query, now, since, until, tags)
        if self._shelf is None or self._engine.recaller is None or not limit:
            return []
        return [block.hit(match) for match in self._engine.recaller.search(self._shelf, asked, limit)]

    def recall(self, message: str, *, now: datetime | None = None) -> Recall:
        """Return what a turn with this message would inject. A fault gives the status "failed", not an error."""
        asked, engine = _query(message, now), self._engine
        if self._shelf is None or engine.recaller is None:
            return Recall("", [], "skipped")
        try:
            pinned, version = notes.pinned(self._shelf)
        except StoreError as error:
            engine.events.degraded("recall", error, self.id)
            return Recall("", [], "failed")
        allowance = full_allowance(engine.services, self._binding.scope)
        return engine.recaller.recall([ShelfAt(self._shelf, version)], asked, allowance, pinned, Shown(set())).public()

    def turn(
        self,
        messages: Messages,
        format: FormatName = "chat",
        *,
        request: Json | None = None,
        save: bool = True,
        speaker: str | None = None,
    ) -> Turn:
        """Begin a turn in which your application owns the history: `messages` only gains recall."""
        self._own("take a turn outside a conversation")
        return Turn(self._binding.with_options(save=save, speaker=speaker), messages, format, request, Origin())

    def forget(self, id: str) -> Erased:
        """Erase the entry or note with this id. The result is false if there was none."""
        if entry := ids.parse_entry_id(limits.checked_text(id, "id")):
            log = self._namespace.log_at(self.id, entry[0])
            return self._engine.after_erasing([(log.shelf, erasure.forget_entry(log, entry[1]))])
        if self._shelf and ids.is_note_id(id):
            return self._engine.after_erasing([(self._shelf, erasure.forget_note(self._shelf, id))])
        return Erased()

    def erase(self, *, speaker: str | None = None) -> Erased:
        """Erase all that the user has, or only what one speaker said."""
        shelf, speaker = self._own("erase everything"), limits.optional_text(speaker, "speaker")
        erased = erasure.erase_shelf(shelf) if speaker is None else erasure.erase_speaker(shelf, speaker)
        return self._engine.after_erasing([(shelf, erased)])

    def export(self, path: str | os.PathLike[str]) -> Exported:
        """Write all that the user has to a JSON Lines file, which `import_` reads into any store."""
        from backstory.transfer.exporter import export

        return export(self._own("export"), limits.checked_path(path))

    def import_(
        self,
        path: str | os.PathLike[str],
        *,
        restore_erased: bool = False,
        progress: Callable[[float], object] | None = None,
    ) -> Imported:
        """Add what is new in an export of Backstory, ChatGPT or Claude, a messages file or an Agents session file.

        What was erased stays out unless `restore_erased`, but erasing the whole user leaves a clean slate.
        `progress` gets the share that has been read. Broken records raise `PartlyImported`, at the end.
        """
        from backstory.transfer.importer import Importer

        shelf, file = self._own("import"), limits.checked_path(path)
        importer = Importer(self._namespace, self.id or "", restore_erased)
        try:
            return importer.run(file, progress or (lambda _: None))
        finally:
            self._engine.index(shelf)

    def _own(self, action: str) -> Shelf:
        if self._shelf is None:
            raise AccessDenied(f"The anonymous caller cannot {action}. Name a user.")
        return self._shelf


def _query(
    text: str,
    now: datetime | None,
    since: datetime | None = None,
    until: datetime | None = None,
    tags: Iterable[str] = (),
) -> Query:
    if not isinstance(text, str):
        raise InvalidInput(f"The query must be a string, not {type(text).__name__}.")
    moment = limits.optional_time(now, "now")
    return Query(
        text=whole(text),
        now=time.time() if moment is None else moment,
        since=limits.optional_time(since, "since"),
        until=limits.optional_time(until, "until"),
        tags=limits.checked_tags(tags),
    )
