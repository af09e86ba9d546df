"""An engine together with one caller's scope. Handles hold one, and front ends get theirs with `binding_of`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from backstory import limits, turn, zones
from backstory.engine.lifecycle import Engine
from backstory.errors import InvalidInput
from backstory.formats.base import Format
from backstory.ledger.shelf import Shelf
from backstory.records import Json
from backstory.runtime.workers import Workers
from backstory.turn import BackstoryOwned, Origin, Request, RoundTrip, Scope


@dataclass(frozen=True, slots=True)
class Binding:
    engine: Engine
    scope: Scope

    @classmethod
    def root(cls, engine: Engine) -> "Binding":
        settings = engine.settings
        return cls(
            engine, Scope(engine.root(), None, None, settings.context_tokens, settings.timezone or zones.MACHINE)
        )

    @property
    def workers(self) -> Workers:
        """Where an async caller's blocking work runs."""
        return self.engine.workers

    def in_namespace(self, name: str) -> "Binding":
        inner = self.scope.namespace.inner(limits.checked_text(name, "namespace"))
        return Binding(self.engine, replace(self.scope, namespace=inner))

    def to(self, user: str | None, conversation: str | None = None) -> "Binding":
        user, conversation = (
            limits.optional_text(user, "user id"),
            limits.optional_text(conversation, "conversation id"),
        )
        scope = self.scope
        return Binding(self.engine, Scope(scope.namespace, user, conversation, scope.context_tokens, scope.zone))

    def with_options(
        self,
        *,
        save: bool = True,
        after: int | None = None,
        speaker: str | None = None,
        also: Iterable[Shelf] = (),
        context_tokens: int | None = None,
        timezone: str | None = None,
    ) -> "Binding":
        scope = self.scope
        if after is not None and scope.conversation is None:
            raise InvalidInput("`after` needs a conversation to continue.")
        others = {shelf.name: shelf for shelf in also}
        if others and (own := scope.shelf):
            others.pop(own.name, None)
        scope = replace(
            scope,
            context_tokens=limits.optional_count(context_tokens, "context_tokens", 1) or scope.context_tokens,
            zone=scope.zone if timezone is None else zones.check(timezone),
            save=save,
            after=limits.optional_count(after, "after") if self.engine.remembers else None,
            speaker=limits.optional_text(speaker, "speaker"),
            also=tuple(others.values()),
        )
        return Binding(self.engine, scope)

    def begin(self, wire: Format, body: Json, origin: Origin) -> RoundTrip:
        """Start a turn. This may block on the store."""
        return turn.begin(self.engine.services, self._request(wire, body, origin))

    def begin_with_history(self, wire: Format, body: Json, origin: Origin) -> BackstoryOwned:
        """Start a turn whose prompt comes from the log, for a caller that may store its messages by itself."""
        return BackstoryOwned.begin(self.engine.services, self._request(wire, body, origin))

    def _request(self, wire: Format, body: Json, origin: Origin) -> Request:
        return Request.of(self.scope, origin, wire, body, self.engine.services.last_requests)


class Handle:
    """The base of `Memory`, `User`, `Conversation` and `Turn`, which keeps their binding out of the public API."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding


def binding_of(handle: Handle) -> Binding:
    return handle._binding  # noqa: SLF001
