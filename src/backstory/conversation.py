"""The handle on one conversation."""

import dataclasses
import time
from datetime import datetime

from backstory import formats, limits
from backstory.compaction.summarizers import FunctionSummarizer, SummarizeFunction
from backstory.errors import InvalidInput
from backstory.events import Compacted, Saved
from backstory.ledger import digests, erasure, listing, log
from backstory.manual_turn import Messages, Turn, listed
from backstory.records import Digest, Entry, Erased, FormatName, History, Json
from backstory.turn.scope import Origin, Scope


class Conversation:
    """Made by `user.conversation(id)`. Every method raises `AccessDenied` if the id is another caller's."""

    def __init__(self, scope: Scope, id: str) -> None:
        self.id = limits.checked_text(id, "conversation id")
        self._scope = dataclasses.replace(scope, conversation=id)
        self._chat = scope.namespace.chat(scope.user, id)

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
        wire, when, engine = formats.named(format), limits.optional_time(at, "at"), self._scope.engine
        speaker, when = limits.optional_text(speaker, "speaker"), time.time() if when is None else when
        request = log.Append(
            lines=[log.draft(wire, message, when, speaker) for message in listed(messages, "user")],
            after=self._scope.with_options(after=after).after,
            expect=limits.optional_count(expect, "expect") if engine.remembers else None,
        )
        view, _ = self._chat.read()
        if not request.lines and (after is None or not view.head.id):
            return []
        entries = [line.record.entry(self._chat.key) for line in log.append(self._chat, request, view).lines]
        if request.lines and not entries:
            engine.events.degraded("saving", "the conversation was erased meanwhile", self._scope.user, self.id)
            return []
        engine.events.emit(Saved(self._scope.user, self.id, entries))
        if self._scope.user is not None:
            engine.index(self._chat.shelf)
        return entries

    def load(self, limit: int | None = None) -> History:
        """Return the newest digest and the entries after it; with `limit`, only the newest of those."""
        return digests.load(self._chat, limits.optional_count(limit, "limit"))

    def entries(self, *, limit: int | None = None, before: int | None = None) -> list[Entry]:
        """Return the transcript, oldest first; with `limit`, the newest entries before the seq `before`."""
        limit, before = limits.optional_count(limit, "limit"), limits.optional_count(before, "before")
        return [record.entry(self._chat.key) for record in digests.transcript(self._chat, limit, before)]

    def compact(self, history: History, summary: str, model: str) -> Digest:
        """Store your own summary of a history that `load` returned: of its digest and its whole tail."""
        if not isinstance(history, History):
            raise InvalidInput(f"compact takes the History that load returned, not {type(history).__name__}.")
        summary = limits.checked_text(summary, "summary", limits.MESSAGE_BYTES)
        if not self._scope.engine.remembers:
            return Digest(0, summary, 0, model)
        digest = digests.compact(self._chat, history, summary, limits.checked_text(model, "model"))
        self._scope.engine.events.emit(Compacted(self._scope.user, self.id, digest))
        return digest

    def update(self, *, title: str | None = None, metadata: Json | None = None) -> None:
        """Replace the title, the metadata or both."""
        if not isinstance(metadata, dict | None):
            raise InvalidInput(f"The metadata must be a dict, not {type(metadata).__name__}.")
        title = limits.optional_text(title, "title", limits.TITLE_CHARACTERS)
        listing.update(self._chat, title, limits.checked_json(metadata, "metadata", limits.METADATA_BYTES))

    def erase(self) -> Erased:
        """Erase the conversation. Its id stays with its owner."""
        return self._scope.engine.after_erasing([(self._chat.shelf, erasure.erase_chat(self._chat))])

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
    ) -> Turn:
        """Begin a turn that you take to a model yourself.

        `request` holds the other fields of your call (model, tools, system text, reply cap), for the budget.
        `summarize` writes the summaries if the Memory has no function for that. The rest is as in `Memory.wrap`.
        """
        scope = self._scope.with_options(save=save, after=after, speaker=speaker)
        summarizer = FunctionSummarizer(summarize) if summarize else None
        return Turn(scope, messages, format, request, Origin(summarizer=summarizer))
