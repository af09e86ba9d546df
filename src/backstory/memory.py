"""The handle on a store, and the way in to everything else."""

import copy
import os
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, Self

from backstory import clients, limits
from backstory.briefing.learning.learners import LearnFunction
from backstory.compaction.summarizers import SummarizeFunction
from backstory.engine import Binding, Engine, Handle, Settings, binding_of, health
from backstory.engine.encrypting import opened
from backstory.errors import InvalidInput
from backstory.events import Event, Events
from backstory.ledger.erasure import operations as erasure
from backstory.ledger.namespace import Namespace
from backstory.ledger.shelf import Shelf
from backstory.records import Erased, Health
from backstory.stores import Store
from backstory.user import User


class Memory(Handle):
    """Keeps conversations and notes in a store. Make one and share it: it is safe across threads and forks."""

    def __init__(
        self,
        store: str | os.PathLike[str] | Store | None = None,
        *,
        context_tokens: int = 100_000,
        summarize: str | SummarizeFunction | Literal[False] | None = None,
        learn: bool | str | LearnFunction = False,
        recall: bool = True,
        recall_tokens: int = 500,
        briefing_tokens: int = 700,
        recall_timeout: float = 0.5,
        timezone: str | None = None,
        language: str = "en",
        embedder: Any = "default",
        encryption_key: str | bytes | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        limits.check_not_async(on_event, "on_event")
        if not (on_event is None or callable(on_event)):
            raise InvalidInput(f"`on_event` must be a function, not {type(on_event).__name__}.")
        settings = Settings(
            context_tokens=context_tokens,
            summarize=summarize,
            learn=learn,
            recall=recall,
            recall_tokens=recall_tokens,
            briefing_tokens=briefing_tokens,
            recall_timeout=recall_timeout,
            timezone=timezone,
            language=language,
            embedder=embedder,
        )
        self._engine = Engine(opened(store, encryption_key), settings, Events(on_event))
        super().__init__(Binding.root(self._engine))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wrap(
        self,
        client: clients.Client,
        *,
        user: str | None = None,
        conversation: str | None = None,
        save: bool = True,
        after: int | None = None,
        speaker: str | None = None,
        also: Iterable[Any] = (),
        context_tokens: int | None = None,
        timezone: str | None = None,
    ) -> clients.Client:
        """Return a copy of an OpenAI, Anthropic or Gemini client that remembers.

        `save=False` reads and recalls but writes nothing. `after` continues from that seq, 0 for the start.
        `speaker` names who is talking. `also` lists other Users to recall from, read-only.
        """
        binding = self._binding.to(user, conversation).with_options(
            save=save,
            after=after,
            speaker=speaker,
            also=map(self._shelf_of, also),
            context_tokens=context_tokens,
            timezone=timezone,
        )
        return clients.wrap(client, binding)

    def user(self, id: str | None) -> User:
        """Return a user's handle. None is the anonymous caller."""
        return User(self._binding.to(id))

    def users(self) -> list[str]:
        """Return the ids of this namespace's users, sorted."""
        return sorted(shelf.user for shelf in self._namespace.shelves() if shelf.user)

    def namespace(self, name: str) -> Self:
        """Return a view of the same store with its own users and conversation ids."""
        view = copy.copy(self)
        Handle.__init__(view, self._binding.in_namespace(name))
        return view

    def sweep(self, idle: timedelta | None = None) -> Erased:
        """Erase this namespace's expired notes, and its conversations that have had no message for `idle`."""
        if not (idle is None or (isinstance(idle, timedelta) and idle >= timedelta(0))):
            raise InvalidInput(f"`idle` must be a timedelta of zero or more, not {idle!r}.")
        since = None if idle is None else time.time() - idle.total_seconds()
        return self._engine.after_erasing((shelf, erasure.sweep(shelf, since)) for shelf in self._namespace.shelves())

    def erase(self) -> Erased:
        """Erase every user and anonymous conversation of this namespace. Other namespaces are left alone."""
        return self._engine.after_erasing((shelf, erasure.erase_shelf(shelf)) for shelf in self._namespace.shelves())

    def reindex(self, user: str | None = None, *, progress: Callable[[float], object] | None = None) -> int:
        """Fetch the encoder and make the missing vectors now, for one user or all. Return how many texts got theirs."""
        return health.reindex(self._engine, self._shelves(user), progress)

    def health(self) -> Health:
        """Check that the store can be read and written, and report on this namespace's recall. It reads every entry."""
        return health.report(self._engine, self._shelves(None))

    def check(self, *, progress: Callable[[float], object] | None = None) -> list[str]:
        """Read every row of the whole store, in every namespace, and return what is missing or damaged."""
        return health.problems(self._engine, progress or (lambda _: None))

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for indexing, profiles, summaries and any learning under way, and tell whether they ended in time."""
        return self._engine.flush(timeout)

    def close(self) -> None:
        """Wait briefly for background work, then release threads and connections, those of every namespace."""
        self._engine.close()

    @property
    def _namespace(self) -> Namespace:
        return self._binding.scope.namespace

    def _shelves(self, user: str | None) -> list[Shelf]:
        named = self.users() if user is None else [limits.checked_text(user, "user id")]
        return [self._namespace.shelf(each) for each in named]

    def _shelf_of(self, other: Any) -> Shelf:
        user = getattr(other, "sync", other)
        binding = binding_of(user) if isinstance(user, User) else None
        if binding is None or binding.engine is not self._engine or (shelf := binding.scope.shelf) is None:
            raise InvalidInput(f"`also` takes named Users of this Memory, such as memory.user('team'), not {other!r}.")
        return shelf
