"""The handle on one conversation."""

import time
from datetime import datetime

from backstory import formats, limits
from backstory.compaction.summarizers import FunctionSummarizer, SummarizeFunction
from backstory.engine import Binding, Handle
from backstory.errors import InvalidInput
from backstory.events import Compacted
from backstory.ledger import listing
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.append import Addition, drafts
from backstory.ledger.conversations.versions import versions
from backstory.ledger.erasure import operations as erasure
from backstory.manual_turn import Messages, Turn, listed
from backstory.records import Digest, Entry, Erased, FormatName, History, Json
from backstory.turn import Origin
from backstory.turn.record import record


class Conversation(Handle):
    """Made by `user.conversation(id)`. Every method raises `AccessDenied` if the id is another caller's."""

    def __init__(self, owner: Binding, id: str) -> None:
        self.id = limits.checked_text(id, "conversation id")
        super().__init__(owner.to(owner.scope.user, id))
        self._engine, self._log = owner.engine, self._binding.scope.log

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"

    def append(
        self,
        messages: Messages,
        *,
        at: datetime | None = None,
        format: FormatName = "chat",
        speaker: str | None = None,
        after: int | None = None,
        expect: int | None = None,
    ) -> list[Entry]:
        """Store the messages as they are, in one commit.

        `after` continues from that seq and sets aside what followed it. `expect` raises `Conflict` unless it is the
        conversation's last seq.
        """
        wire, when = formats.named(format), limits.optional_time(at, "at")
        speaker, when = limits.optional_text(speaker, "speaker"), time.time() if when is None else when
        addition = Addition(
            lines=drafts(wire, listed(wire, messages), when, speaker),
            after=self._binding.with_options(after=after).scope.after,
            expect=limits.optional_count(expect, "expect") if self._engine.remembers else None,
        )
        view = self._log.view()
        if not addition.lines and (after is None or not view.head.id):
            return []
        return record(self._engine.services, self._log, addition, view).entries()

    def load(self, limit: int | None = None) -> History:
        """Return the newest digest and the entries after it; with `limit`, only the newest of those."""
        return digests.history(self._log, limits.optional_count(limit, "limit"))

    def entries(self, *, limit: int | None = None, before: int | None = None) -> list[Entry]:
        """Return the transcript, oldest first; with `limit`, the newest entries before the seq `before`."""
        limit, before = limits.optional_count(limit, "limit"), limits.optional_count(before, "before")
        return [stored.entry(self._log.key) for stored in digests.transcript(self._log, limit, before)]

    def versions(self, seq: int) -> list[Entry]:
        """Return the entry with its other versions, oldest first: a message's edits, or a reply's regenerations."""
        return [stored.entry(self._log.key) for stored in versions(self._log, limits.checked_count(seq, "seq", 1))]

    def compact(self, history: History, summary: str, model: str) -> Digest:
        """Store your own summary of a history that `load` returned: of its digest and its whole tail."""
        if not isinstance(history, History):
            raise InvalidInput(f"compact takes the History that load returned, not {type(history).__name__}.")
        summary = limits.checked_text(summary, "summary", limits.MESSAGE_BYTES)
        if not self._engine.remembers:
            return Digest(0, summary, 0, model)
        digest = digests.compact(self._log, history, summary, limits.checked_text(model, "model"))
        self._engine.events.emit(Compacted(self._log.shelf.user, self.id, digest))
        return digest

    def update(self, *, title: str | None = None, metadata: Json | None = None) -> None:
        """Replace the title, the metadata or both."""
        if not isinstance(metadata, dict | None):
            raise InvalidInput(f"The metadata must be a dict, not {type(metadata).__name__}.")
        title = limits.optional_text(title, "title", limits.TITLE_CHARACTERS)
        listing.update(self._log, title, limits.checked_json(metadata, "metadata", limits.METADATA_BYTES))

    def erase(self) -> Erased:
        """Erase the conversation. Its id stays with its owner."""
        return self._engine.after_erasing([(self._log.shelf, erasure.erase_log(self._log))])

    def turn(
        self,
        messages: Messages,
        format: FormatName = "chat",
        *,
        request: Json | None = None,
        summarize: SummarizeFunction | None = None,
        save: bool = True,
        after: int | None = None,
        speaker: str | None = None,
        timezone: str | None = None,
    ) -> Turn:
        """Begin a turn that you take to a model yourself.

        `request` holds the other fields of your call (model, tools, system text, reply cap), for the budget.
        `summarize` writes the summaries if the Memory has no function for that. The rest is as in `Memory.wrap`.
        """
        binding = self._binding.with_options(save=save, after=after, speaker=speaker, timezone=timezone)
        summarizer = FunctionSummarizer(summarize) if summarize else None
        return Turn(binding, messages, format, request, Origin(summarizer=summarizer))
