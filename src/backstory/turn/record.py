"""The last step: commit the new messages and the reply, tell the listener, and have them indexed."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from backstory.errors import InvalidInput, StoreError
from backstory.events import Saved
from backstory.formats.base import Format, Reply
from backstory.ledger.conversations.append import Addition, append, check_quoted, drafts
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.rows import Line, Record
from backstory.limits import copy_of
from backstory.records import Entry
from backstory.surrogates import whole_json
from backstory.turn.prompt.signing import Signing
from backstory.turn.request import Request, Scope
from backstory.turn.rider import Rider
from backstory.turn.services import Services

_UNSIGNED = Signing()


class Recorded(NamedTuple):
    log_key: str
    lines: list[Line]  # empty if the conversation was erased meanwhile
    view: View | None  # set if nothing else touched the conversation since the turn read it

    def entries(self) -> list[Entry]:
        """Return copies, since a cached tail holds the same messages."""
        records = (line.record for line in self.lines if not line.record.erased)
        return [replace(record, message=copy_of(record.message)).entry(self.log_key) for record in records]


NOTHING_RECORDED = Recorded("", [], None)


def with_reply(request: Request, new: list[Line], reply: Reply, signing: Signing = _UNSIGNED) -> list[Line]:
    """Return the new lines and the reply's. If a stream was cut before any text, the last new line is `interrupted`."""
    wire, now, lines = request.wire, time.time(), list(new)
    for message in whole_json(reply.messages):
        try:
            reading = wire.read(message)
        except InvalidInput as error:
            raise StoreError(f"The model's reply cannot be stored. {error}") from None
        if reply.interrupted and not (reading.content.text or reading.calls):
            continue
        # A client that resends an interrupted reply has its text, but not its half-made calls.
        mark = (replace(reading, calls=()) if reply.interrupted else reading).mark()
        said = Record(
            message, wire.name, now, mark=mark, reply=True, by=request.provider, interrupted=reply.interrupted
        )
        lines.append(Line(replace(said, prefix=signing.prefix, thinking_after=signing.unsigned_through), reading))
    if reply.interrupted and new and len(lines) == len(new):
        lines[-1] = Line(replace(lines[-1].record, interrupted=True), lines[-1].reading)
    return lines


def record_exchange(services: Services, scope: Scope, log: Log, addition: Addition, view: View) -> Recorded:
    """Record what a turn added. One that added nothing changes nothing, even if it planned an edit."""
    if not addition.lines:
        return NOTHING_RECORDED
    if scope.also:
        check_quoted(log, addition, view, scope.also)
    return record(services, log, addition, view)


def record_ridden(services: Services, log: Log, wire: Format, messages: Sequence[Any], rider: Rider) -> None:
    """Store messages as they are, with a rider that was shown before the first of them."""
    first, *rest = drafts(wire, messages, time.time(), None)
    record(services, log, Addition(lines=[Line(rider.stored_in(first.record), first.reading), *rest]), log.view())


def record(services: Services, log: Log, addition: Addition, view: View) -> Recorded:
    recorded, events, user = Recorded(log.key, *append(log, addition, view)), services.events, log.shelf.user
    if addition.lines and not recorded.lines:
        events.degraded("saving", "the conversation was erased meanwhile", user, log.id)
        return recorded
    if events.listener and (entries := recorded.entries()):
        events.emit(Saved(user, log.id, entries))
    if user is not None:
        services.derive_later(log.shelf)
        if services.learning:
            services.learning.notice(log, sum(line.reading.role == "user" for line in recorded.lines))
    return recorded
