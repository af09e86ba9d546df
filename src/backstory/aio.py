"""The async front: the same handles, whose blocking methods run on a bounded pool of threads."""

import copy
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from backstory.clients.io import OnLoop
from backstory.clients.learning import catch_up
from backstory.conversation import Conversation
from backstory.engine import Binding, Handle, binding_of
from backstory.manual_turn import Turn
from backstory.memory import Memory
from backstory.records import CaughtUp, Json, Recall
from backstory.user import User

S = TypeVar("S", bound=Handle)
R = TypeVar("R")
P = ParamSpec("P")


class _Front(Generic[S]):
    def __init__(self, sync: S) -> None:
        self.sync = sync  # the blocking handle underneath


def _awaited(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def run(front: _Front[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await binding_of(front.sync).workers.run(partial(method, front.sync, *args, **kwargs))

    return run


def _direct(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[Any, P], R]:
    @wraps(method)
    def run(front: _Front[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return method(front.sync, *args, **kwargs)

    return run


def _entered(method: Callable[Concatenate[S, P], Turn]) -> Callable[Concatenate[Any, P], "AsyncTurn"]:
    @wraps(method)
    def begin(front: _Front[S], /, *args: P.args, **kwargs: P.kwargs) -> "AsyncTurn":
        return AsyncTurn(partial(method, front.sync, *args, **kwargs), binding_of(front.sync))

    return begin


def _constructed(make: Callable[P, Memory]) -> Callable[Concatenate[Any, P], None]:
    def construct(front: _Front[Memory], /, *args: P.args, **kwargs: P.kwargs) -> None:
        front.sync = make(*args, **kwargs)

    return construct


class AsyncTurn(_Front[Turn]):
    """Use it as `async with conversation.turn(messages) as turn`."""

    def __init__(self, begin: Callable[[], Turn], binding: Binding) -> None:
        self._begin, self._binding = begin, binding

    async def __aenter__(self) -> Self:
        self.sync = await self._binding.workers.run(self._begin)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.sync.__exit__()

    @property
    def messages(self) -> list[Json]:
        return self.sync.messages

    @property
    def recall(self) -> Recall:
        return self.sync.recall

    @property
    def briefing(self) -> Recall:
        return self.sync.briefing

    recover = _awaited(Turn.recover)
    finish = _awaited(Turn.finish)


class AsyncConversation(_Front[Conversation]):
    @property
    def id(self) -> str:
        return self.sync.id

    append = _awaited(Conversation.append)
    load = _awaited(Conversation.load)
    entries = _awaited(Conversation.entries)
    versions = _awaited(Conversation.versions)
    compact = _awaited(Conversation.compact)
    update = _awaited(Conversation.update)
    erase = _awaited(Conversation.erase)
    turn = _entered(Conversation.turn)


class AsyncUser(_Front[User]):
    @property
    def id(self) -> str | None:
        return self.sync.id

    def conversation(self, id: str) -> AsyncConversation:
        return AsyncConversation(self.sync.conversation(id))

    async def adopt(self, conversation: "str | AsyncConversation") -> AsyncConversation:
        """See `User.adopt`."""
        named = conversation.id if isinstance(conversation, AsyncConversation) else conversation
        return AsyncConversation(await binding_of(self.sync).workers.run(partial(self.sync.adopt, named)))

    async def learn(
        self, client: Any = None, *, model: str | None = None, progress: Callable[[float], object] | None = None
    ) -> CaughtUp:
        """See `User.learn`."""
        binding = binding_of(self.sync)
        return await binding.workers.run(partial(catch_up, binding, client, model, progress, OnLoop(binding.workers)))

    conversations = _awaited(User.conversations)
    mentions = _awaited(User.mentions)
    remember = _awaited(User.remember)
    notes = _awaited(User.notes)
    profile = _awaited(User.profile)
    briefing = _awaited(User.briefing)
    dismiss = _awaited(User.dismiss)
    pin = _awaited(User.pin)
    unpin = _awaited(User.unpin)
    search = _awaited(User.search)
    recall = _awaited(User.recall)
    forget = _awaited(User.forget)
    erase = _awaited(User.erase)
    export = _awaited(User.export)
    import_ = _awaited(User.import_)
    turn = _entered(User.turn)


class AsyncMemory(_Front[Memory]):
    """`Memory` for asyncio. `wrap`, `user`, `namespace` and `conversation` touch no store, and are not awaited."""

    __init__ = _constructed(Memory)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    wrap = _direct(Memory.wrap)

    def user(self, id: str | None) -> AsyncUser:
        return AsyncUser(self.sync.user(id))

    def namespace(self, name: str) -> Self:
        view = copy.copy(self)
        view.sync = self.sync.namespace(name)
        return view

    users = _awaited(Memory.users)
    sweep = _awaited(Memory.sweep)
    erase = _awaited(Memory.erase)
    reindex = _awaited(Memory.reindex)
    health = _awaited(Memory.health)
    check = _awaited(Memory.check)
    flush = _awaited(Memory.flush)
    close = _awaited(Memory.close)
