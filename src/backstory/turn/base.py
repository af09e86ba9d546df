"""What every kind of turn does: recall for its question, and record the exchange."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec.structs import replace

from backstory.errors import InvalidInput, StoreError
from backstory.events import Recalled, Saved
from backstory.formats.base import Format, Reply
from backstory.ledger import log
from backstory.ledger.log import Append, Appended, Line
from backstory.ledger.rows import NoteRow, Record
from backstory.ledger.shelf import Chat, View
from backstory.limits import copy_of
from backstory.recall.service import NOTHING, Allowance, Found, Place, Shown
from backstory.recall.source import Query
from backstory.records import Entry, Json
from backstory.surrogates import whole_json
from backstory.tracing import traced
from backstory.turn.incoming import Incoming
from backstory.turn.scope import Origin, Scope


class Turn(ABC):
    """Send `request`. If the provider refuses it, try `recover`; if it answers, `finish`."""

    request: Json

    def __init__(self, scope: Scope, wire: Format, body: Json, origin: Origin) -> None:
        self.scope, self.wire, self.body, self.origin = scope, wire, body, origin
        self.model = wire.model(body)
        self.window = scope.engine.windows.of(origin.endpoint, self.model)
        self.incoming = Incoming(wire, body)
        self.found = NOTHING

    def recover(self, error: str) -> bool:
        """Given the text of a provider's error, change `request` and return True if sending it again can help."""
        return False

    def finish(self, reply: Reply) -> list[Entry]:
        """Store the new messages and the reply in one commit."""
        if not self.scope.save:
            return []
        with traced("save"):
            return self._save(reply)

    @abstractmethod
    def _save(self, reply: Reply) -> list[Entry]: ...

    def _send(self, messages: list[Json]) -> None:
        self.request = self.wire.with_messages(self.body, self.incoming.instructions + messages)

    def _recall(
        self,
        places: Sequence[Place],
        text: str,
        previous: str,
        shown: Shown,
        allowance: Allowance,
        pinned: Sequence[NoteRow],
    ) -> Found:
        scope = self.scope
        if scope.engine.recaller is None:
            return NOTHING
        query = Query(text=text, now=time.time(), previous=previous, speaker=scope.speaker)
        found = scope.engine.recaller.recall(places, query, allowance, pinned, shown)
        if found.matches and scope.engine.events.listener:
            recall = found.public()
            scope.engine.events.emit(Recalled(scope.user, scope.conversation, recall.text, recall.hits))
        return found

    def _exchange(self, asked: list[Line], reply: Reply, prefix: str = "", thinking_after: int = 0) -> list[Line]:
        """Return the new messages and the reply as lines. If a stream gave nothing, the question bears the mark."""
        now, lines = time.time(), list(asked)
        for message in whole_json(reply.messages):
            try:
                reading = self.wire.read(message)
            except InvalidInput as error:
                raise StoreError(f"The model's reply cannot be stored. {error}") from None
            if reply.interrupted and not (reading.content.text or reading.calls):
                continue
            # A client that resends an interrupted reply has its text, but not its half-made calls.
            mark = (replace(reading, calls=()) if reply.interrupted else reading).mark()
            record = Record(message, self.wire.name, now, mark=mark, reply=True, interrupted=reply.interrupted)
            lines.append(Line(replace(record, prefix=prefix, thinking_after=thinking_after), reading))
        if reply.interrupted and asked and len(lines) == len(asked):
            lines[-1] = Line(replace(lines[-1].record, interrupted=True), lines[-1].reading)
        return lines

    def _append(self, chat: Chat, request: Append, view: View) -> tuple[Appended, list[Entry]]:
        scope, events = self.scope, self.scope.engine.events
        if scope.also and request.lines:
            log.check_quoted(chat, request, view, scope.also)
        appended = log.append(chat, request, view) if request.lines else Appended([], view)
        if request.lines and not appended.lines:
            events.degraded("saving", "the conversation was erased during the turn", scope.user, scope.conversation)
        # The cached tail holds these messages, so others get copies.
        records = (line.record for line in appended.lines if not line.record.erased)
        entries = [replace(record, message=copy_of(record.message)).entry(chat.key) for record in records]
        if entries:
            events.emit(Saved(scope.user, chat.id, entries))
            if scope.user is not None:
                scope.engine.index(chat.shelf)
        return appended, entries


def with_quotes(lines: list[Line], place: int, found: Found) -> list[Line]:
    record, reading = lines[place]
    return [*lines[:place], Line(replace(record, quotes=found.quotes), reading), *lines[place + 1 :]]


def newest_question(lines: Sequence[Line]) -> int | None:
    return next((i for i in reversed(range(len(lines))) if lines[i].reading.role == "user"), None)
