"""What a turn starts from: whose it is, where it came from, and what it sends."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from backstory.compaction.scribes import Scribe
from backstory.compaction.summarizers import Summarizer
from backstory.formats import context
from backstory.formats.base import Format
from backstory.formats.hosts import Host, host_of
from backstory.formats.reading import fingerprint
from backstory.ledger.conversations.log import Log
from backstory.ledger.namespace import Namespace
from backstory.ledger.shelf import Shelf
from backstory.records import Json
from backstory.turn.incoming import Incoming, instructions_in
from backstory.turn.last_request import LastRequest, LastRequests


@dataclass(frozen=True, slots=True)
class Scope:
    """A user and a conversation, either of which may be missing, with the options of `Memory.wrap`."""

    namespace: Namespace
    user: str | None
    conversation: str | None
    context_tokens: int
    zone: str
    save: bool = True
    after: int | None = None
    speaker: str | None = None
    also: tuple[Shelf, ...] = ()

    @property
    def passes_through(self) -> bool:
        return self.user is None and self.conversation is None

    @property
    def shelf(self) -> Shelf | None:
        return None if self.user is None else self.namespace.shelf(self.user)

    @property
    def log(self) -> Log:
        return self.namespace.log(self.user, self.conversation or "")


@dataclass(frozen=True, slots=True)
class Origin:
    endpoint: str = ""
    post: Callable[[Json], Json] | None = None  # sends a scribe's request the same way, from a background thread
    loop_thread: int | None = None  # the thread whose event loop `post` needs
    idempotency_key: str = ""  # as a hash
    retried: bool = False  # an SDK says that it has sent this request before
    summarizer: Summarizer | None = None  # the caller's own function
    scribe: Callable[[str | None], Scribe | None] | None = None  # a framework's model, or the one with this name
    framework: str = ""  # messages that name it in their "framework" field hold parts that only it can send
    account: str = ""  # a hash of the credentials

    def with_headers(self, headers: Mapping[str, object]) -> "Origin":
        lowered = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
        key, retried = lowered.get("idempotency-key"), lowered.get("x-stainless-retry-count", "0") != "0"
        if not (key or retried):
            return self
        return replace(self, idempotency_key=fingerprint(key, length=16) if key else "", retried=retried)


@dataclass(frozen=True, slots=True)
class Request:
    scope: Scope
    origin: Origin
    wire: Format
    body: Json
    incoming: Incoming
    key: str  # under which it is kept for the next request
    last: LastRequest | None

    @classmethod
    def of(cls, scope: Scope, origin: Origin, wire: Format, body: Json, earlier: LastRequests) -> "Request":
        body, given = context.as_text(wire, body), wire.messages(body)
        if scope.conversation is None:  # a thread is known by how it begins
            opening = given[instructions_in(wire, given) :][:1]
            key = scope.log.shelf.name + fingerprint(repr(opening), length=16)
        else:
            key = scope.log.shelf.name + scope.log.key
        last = earlier.get(key)
        return cls(scope, origin, wire, body, Incoming(wire, body, last.incoming if last else None), key, last)

    @property
    def model(self) -> str:
        return self.wire.model(self.body)

    @property
    def host(self) -> Host:
        return host_of(self.origin.endpoint, self.model)

    @property
    def provider(self) -> str:
        """A hash of the endpoint, or nothing where that is not known."""
        return fingerprint(self.origin.endpoint, length=8) if self.origin.post else ""

    def carrying(self, shown: list[Json]) -> Json:
        """Return the body with these in place of the messages of its history."""
        return self.wire.with_messages(self.body, self.incoming.woven(shown))
