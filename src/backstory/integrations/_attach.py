"""What the integrations share: whose turn it is, and summaries by the framework's own model."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from backstory.aio import AsyncMemory
from backstory.clients.io import Io
from backstory.compaction.scribes import Scribe, Writing
from backstory.engine import Binding, binding_of
from backstory.errors import InvalidInput
from backstory.memory import Memory
from backstory.records import Json
from backstory.turn import Origin

Id = str | Callable[[Any], str | None] | None
Ask = Callable[[Any, str, str], Any]  # (a model or its name, instructions, text) -> the answer, or an awaitable of it


def blocking(memory: Memory | AsyncMemory) -> Memory:
    handle = memory.sync if isinstance(memory, AsyncMemory) else memory
    if not isinstance(handle, Memory):
        raise InvalidInput(f"Expected a Memory or an AsyncMemory, not {type(memory).__name__}.")
    return handle


class Bindings:
    """A user and a conversation, each fixed or a function of the framework's context for the run."""

    def __init__(self, memory: Memory | AsyncMemory, user: Id, conversation: Id) -> None:
        self._root, self._ids = binding_of(blocking(memory)), (user, conversation)
        self._root.to(*(None if callable(id) else id for id in self._ids))  # refuses a bad id early

    def of(self, context: Any) -> Binding:
        return self._root.to(*(id(context) if callable(id) else id for id in self._ids))


@dataclass(frozen=True)
class _FrameworkScribe:
    model: str
    ask: Callable[[str, str], Any]
    io: Io

    def write(self, instructions: str, text: str, most_tokens: int, schema: Json | None = None) -> Writing:
        # Frameworks keep the current run in context variables, and would stream the answer to that run's reader.
        return Writing(contextvars.Context().run(self.io.call_from_thread, partial(self.ask, instructions, text)))


def origin(framework: str, model: Any, model_name: str, ask: Ask, io: Io) -> Origin:
    """Return where a framework's turn comes from. Its model is the scribe, unless the Memory names another."""

    def scribe(named: str | None) -> Scribe | None:
        chosen = named or model
        return None if chosen is None else _FrameworkScribe(named or model_name, partial(ask, chosen), io)

    return Origin(endpoint=framework, loop_thread=io.loop_thread, scribe=scribe, framework=framework)
