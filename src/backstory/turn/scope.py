"""Whose turn it is, and where the request came from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from backstory import limits
from backstory.compaction.summarizers import Summarizer
from backstory.errors import InvalidInput
from backstory.formats.reading import fingerprint
from backstory.ledger.shelf import Namespace, Shelf
from backstory.records import Json
from backstory.turn.budget import recall_share
from backstory.turn.engine import Engine


@dataclass(frozen=True, slots=True)
class Scope:
    engine: Engine
    namespace: Namespace
    user: str | None
    conversation: str | None
    context_tokens: int
    save: bool = True
    after: int | None = None
    speaker: str | None = None
    also: tuple[Shelf, ...] = ()

    def with_options(
        self,
        *,
        save: bool = True,
        after: int | None = None,
        speaker: str | None = None,
        also: Iterable[Shelf] = (),
        context_tokens: int | None = None,
    ) -> "Scope":
        if after is not None and self.conversation is None:
            raise InvalidInput("`after` needs a conversation to continue.")
        others = {shelf.name: shelf for shelf in also}
        if self.user is not None:
            others.pop(self.namespace.shelf(self.user).name, None)
        return replace(
            self,
            context_tokens=limits.optional_count(context_tokens, "context_tokens", 1) or self.context_tokens,
            save=save,
            after=limits.optional_count(after, "after") if self.engine.remembers else None,
            speaker=limits.optional_text(speaker, "speaker"),
            also=tuple(others.values()),
        )

    @property
    def recall_tokens(self) -> int:
        return recall_share(self.context_tokens, self.engine.settings.recall_tokens)

    @property
    def passes_through(self) -> bool:
        return self.user is None and self.conversation is None


@dataclass(frozen=True, slots=True)
class Origin:
    endpoint: str = ""
    post: Callable[[Json], Json] | None = None  # sends a summary's request the same way, from a background thread
    loop_thread: int | None = None  # the thread whose event loop `post` needs
    idempotency_key: str = ""
    retried: bool = False
    summarizer: Summarizer | None = None  # for a caller that has no client to `post` with
    framework: str = ""  # messages that name it in their "framework" field hold parts that only it can send


def retry_marks(headers: Mapping[str, object]) -> tuple[str, bool]:
    """Return a hash of the request's idempotency key, and whether an SDK says that it has sent it before."""
    lowered = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
    key = lowered.get("idempotency-key")
    return fingerprint(key, length=16) if key else "", lowered.get("x-stainless-retry-count", "0") != "0"
