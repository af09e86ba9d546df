"""The handle on everything that one user has."""

import os
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from backstory import limits
from backstory.briefing.listing import facts_of
from backstory.clients.io import Blocking
from backstory.clients.learning import catch_up
from backstory.conversation import Conversation
from backstory.engine import Binding, Handle
from backstory.errors import AccessDenied, InvalidInput
from backstory.ledger import facts, ids, listing, mentions, notes, pins, sources
from backstory.ledger.erasure import operations as erasure
from backstory.ledger.ids import log_key_of
from backstory.ledger.rows import NoteRow, Passage
from backstory.ledger.shelf import Shelf
from backstory.manual_turn import Messages, Turn
from backstory.recall import block
from backstory.recall.values import Query
from backstory.records import (
    CaughtUp,
    ConversationInfo,
    Erased,
    Exported,
    Fact,
    FormatName,
    Hit,
    Imported,
    Json,
    Note,
    Recall,
)
from backstory.surrogates import whole
from backstory.turn import Origin, preview

_NO_NOTE = NoteRow("", "", 0)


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
        limit = limits.checked_count(limit, "limit")
        named, at = (before.id, before.updated_at) if isinstance(before, ConversationInfo) else (None, before)
        named, at = (at, None) if isinstance(at, str) else (named, at)
        if self.id is None:
            return []
        return listing.conversations(self._namespace, self.id, limit, named, limits.optional_time(at, "before"))

    def adopt(self, conversation: str | Conversation) -> Conversation:
        """Take over an anonymous conversation, under the same id. Its anonymous caller loses it.

        One that is already this user's, or has no messages yet, is just returned. Another user's raises `AccessDenied`.
        """
        shelf = self._own("adopt a conversation")
        adopted = self.conversation(conversation.id if isinstance(conversation, Conversation) else conversation)
        self._namespace.adopt(self.id or "", adopted.id)
        self._engine.services.derive_later(shelf)
        return adopted

    def remember(
        self,
        text: str,
        *,
        tags: Iterable[str] | None = None,
        key: str | None = None,
        pinned: bool | None = None,
        at: datetime | None = None,
        expires: datetime | None = None,
        replaces: str | None = None,
    ) -> Note:
        """Keep a note. It supersedes an older one with the same `key`; a `pinned` one is in every prompt.

        `replaces` is the id of a fact or note that this corrects. A note's key, tags, pin and expiry carry over.
        """
        shelf, key, when = self._own("keep notes"), limits.optional_text(key, "key"), limits.optional_time(at, "at")
        text = limits.checked_text(text, "note", limits.NOTE_CHARACTERS)
        old = _NO_NOTE if replaces is None else self._corrected(shelf, limits.checked_text(replaces, "id"), key)
        key = old.key if key is None else key
        row = NoteRow(
            ids.new_note_id(key, ids.family_of(old.id)),
            text,
            time.time() if when is None else when,
            old.tags if tags is None else limits.checked_tags(tags),
            key,
            old.pinned if pinned is None else bool(pinned),
            old.expires if expires is None else limits.optional_time(expires, "expires"),
            corrects=_said(old.corrects),
        )
        if old.corrects:
            pins.unpin(shelf, old.corrects)
        note = notes.add(shelf, row, dated=when is not None and replaces is None).note()
        self._engine.services.derive_later(shelf)
        return note

    def profile(self) -> list[Fact]:
        """Return all that is currently known of the user, most important first. It waits for what is yet to be read."""
        if self._shelf is None or self._engine.briefer is None:
            return []
        return facts_of(self._shelf, self._engine.briefer.profile(self._shelf))

    def briefing(self, *, now: datetime | None = None) -> Recall:
        """Return what would open a new conversation. A fault gives the status "failed", not an error."""
        return preview.briefing(self._engine.services, self._binding.scope, _moment(now))

    def dismiss(self, id: str) -> None:
        """Take a fact out of the profile for good, or with an entry's id all of its facts. The message stays."""
        shelf = self._own("dismiss facts")
        passages = self._passages(shelf, limits.checked_text(id, "id"))
        pins.unpin(shelf, passages)
        facts.dismiss(shelf, _said(passages))

    def pin(self, id: str) -> None:
        """Put a note, a fact or an entry in every prompt, until it is unpinned or goes."""
        shelf = self._own("pin")
        if ids.is_note_id(limits.checked_text(id, "id")):
            pins.set_on_note(shelf, id, True)
        else:
            pins.pin(shelf, self._pinnable(shelf, id)[0])
        self._engine.services.derive_later(shelf)

    def unpin(self, id: str) -> None:
        shelf = self._own("unpin")
        if ids.is_note_id(limits.checked_text(id, "id")):
            pins.set_on_note(shelf, id, False)
        else:
            pins.unpin(shelf, self._pinnable(shelf, id))
        self._engine.services.derive_later(shelf)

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
        limit, asked = limits.checked_count(limit, "limit"), self._query(query, now, since, until, tags)
        if self._shelf is None or self._engine.recaller is None or not limit:
            return []
        return [block.hit(match) for match in self._engine.recaller.search(self._shelf, asked, limit)]

    def recall(self, message: str, *, now: datetime | None = None) -> Recall:
        """Return what a turn with this message would inject. A fault gives the status "failed", not an error."""
        return preview.recall(self._engine.services, self._binding.scope, self._query(message, now))

    def turn(
        self,
        messages: Messages,
        format: FormatName = "chat",
        *,
        request: Json | None = None,
        save: bool = True,
        speaker: str | None = None,
        timezone: str | None = None,
    ) -> Turn:
        """Begin a turn in which your application owns the history: `messages` only gains recall."""
        self._own("take a turn outside a conversation")
        binding = self._binding.with_options(save=save, speaker=speaker, timezone=timezone)
        return Turn(binding, messages, format, request, Origin())

    def mentions(self, text: str) -> list[Hit]:
        """Return every stored place that holds the text, oldest first. Pass their ids to `forget`."""
        text = limits.checked_text(text, "text", limits.NOTE_CHARACTERS)
        return mentions.find(self._shelf, text) if self._shelf else []

    def forget(self, *ids: str) -> Erased:
        """Erase what the ids name, in one commit. For a fact, that is the entries that say it. False if none did."""
        by_shelf: dict[str, tuple[Shelf, list[str]]] = {}
        for id in self._with_sources([limits.checked_text(id, "id") for id in ids]):
            shelf = self._shelf or self._namespace.log_at(None, log_key_of(id)).shelf
            by_shelf.setdefault(shelf.name, (shelf, []))[1].append(id)
        return self._engine.after_erasing((shelf, erasure.forget(shelf, named)) for shelf, named in by_shelf.values())

    def learn(
        self, client: Any = None, *, model: str | None = None, progress: Callable[[float], object] | None = None
    ) -> CaughtUp:
        """Have a learner read all that it has not, now. What it fails on is left for another time, and is counted.

        With no client, that is the Memory's `learn` function, or the model of the user's last turn in this process.
        """
        return catch_up(self._binding, client, model, progress, Blocking())

    def erase(self, *, speaker: str | None = None) -> Erased:
        """Erase all that the user has, or only what one speaker said."""
        shelf, speaker = self._own("erase everything"), limits.optional_text(speaker, "speaker")
        erased = erasure.erase_shelf(shelf) if speaker is None else erasure.erase_speaker(shelf, speaker)
        return self._engine.after_erasing([(shelf, erased)])

    def export(self, path: str | os.PathLike[str], *, salvage: bool = False) -> Exported:
        """Write all that the user has to a JSON Lines file, which `import_` reads into any store.

        Damage raises `StoreError`. With `salvage`, what is sound is written, and `damaged` lists the rest.
        """
        from backstory.transfer.exporter import export

        return export(self._own("export"), limits.checked_path(path), salvage)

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
            self._engine.services.derive_later(shelf)

    def _own(self, action: str) -> Shelf:
        if self._shelf is None:
            raise AccessDenied(f"The anonymous caller cannot {action}. Name a user.")
        return self._shelf

    def _with_sources(self, named: list[str]) -> list[str]:
        """Put in each fact's place the entries that say it."""
        of_facts = {id for id in named if "." in id and not ids.parse_detail_id(id)}
        said = {fact.id: fact.sources for fact in self.profile()} if of_facts else {}
        return [each for id in named for each in (said.get(id, [ids.source_of(id)]) if id in of_facts else [id])]

    def _passages(self, shelf: Shelf, id: str) -> list[Passage]:
        """Return every passage that says the fact with this id, or the facts of the entry with this id."""
        known = self._engine.briefer.profile(shelf).known if self._engine.briefer else []
        own, tag = ids.untagged(id)
        named = [fact for fact in known if any(own in (p.id, ids.fact_id(p.id, p.start)) for p in fact.passages)]
        if not (named and (source := sources.look_up(shelf, ids.source_of(own))) and source.tag == tag):
            raise InvalidInput(f"This user's profile has no fact with the id {id!r}.")
        return [passage for fact in named for passage in fact.passages]

    def _pinnable(self, shelf: Shelf, id: str) -> list[Passage]:
        """Return the passages that say a fact, the newest first, or all of an entry."""
        if "." in id:
            return self._passages(shelf, id)
        own, tag = ids.untagged(id)
        if not (ids.parse_entry_id(own) and (source := sources.look_up(shelf, own)) and source.tag == tag):
            raise InvalidInput(f"This user has no message with the id {id!r} that can be recalled.")
        return [Passage(own, 0, len(source.text))]

    def _corrected(self, shelf: Shelf, id: str, key: str | None) -> NoteRow:
        """Return what a correction inherits."""
        if not ids.is_note_id(id):
            passages = self._passages(shelf, id)
            return NoteRow(
                "", "", 0, pinned=not set(passages).isdisjoint(pins.passages(shelf)), corrects=tuple(passages)
            )
        if (note := notes.look_up(shelf, id)[0]) is None or note.superseded:
            raise InvalidInput(f"This user has no current note with the id {id!r}.")
        if key not in (None, note.key):
            raise InvalidInput(
                "A correction keeps its note's key. For another key, forget the note and make a new one."
            )
        return note

    def _query(
        self,
        text: str,
        now: datetime | None,
        since: datetime | None = None,
        until: datetime | None = None,
        tags: Iterable[str] = (),
    ) -> Query:
        if not isinstance(text, str):
            raise InvalidInput(f"The query must be a string, not {type(text).__name__}.")
        return Query(
            text=whole(text),
            now=_moment(now),
            since=limits.optional_time(since, "since"),
            until=limits.optional_time(until, "until"),
            tags=limits.checked_tags(tags),
            zone=self._binding.scope.zone,
        )


def _said(passages: Iterable[Passage]) -> tuple[Passage, ...]:
    """Keep the user's own words. A learned fact is known by its quote, which outlasts it."""
    return tuple(passage for passage in passages if not ids.is_learned_id(passage.id))


def _moment(now: datetime | None) -> float:
    return time.time() if (given := limits.optional_time(now, "now")) is None else given
