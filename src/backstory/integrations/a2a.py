"""A2A: a context is a conversation, and it belongs to the authenticated caller who first wrote to it."""

import asyncio
import json
from collections.abc import Iterable
from functools import partial

from backstory.aio import AsyncMemory, AsyncTurn
from backstory.compaction.summarizers import FunctionSummarizer, SummarizeFunction
from backstory.engine import binding_of
from backstory.errors import AccessDenied, InvalidInput
from backstory.formats.reading import fingerprint
from backstory.integrations._attach import blocking
from backstory.integrations._extras import needs
from backstory.manual_turn import Turn
from backstory.memory import Memory
from backstory.records import Json
from backstory.turn import Origin

with needs("a2a"):
    from a2a.helpers import get_data_parts
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import Event, EventQueue
    from a2a.types import Artifact, Message, Part, Task, TaskArtifactUpdateEvent, TaskState
    from a2a.utils.errors import InvalidParamsError

_STATE_KEY = "backstory.turn"
_ANSWERED = (TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_INPUT_REQUIRED)
_FAILED = (TaskState.TASK_STATE_FAILED, TaskState.TASK_STATE_REJECTED)
_NOT_YOURS = "This context belongs to another caller."


def turn_of(context: RequestContext) -> AsyncTurn:
    """Return the turn being executed. Its `messages` are the prompt, in the Chat Completions format."""
    if _STATE_KEY not in context.call_context.state:
        raise InvalidInput("This request has no turn. Give the request handler BackstoryExecutor(executor, memory).")
    turn: AsyncTurn = context.call_context.state[_STATE_KEY]
    return turn


class BackstoryExecutor(AgentExecutor):
    """Runs your executor inside a turn, and stores the caller's message with what the executor publishes.

    `request` and `summarize` are as in `Conversation.turn`.
    """

    def __init__(
        self,
        executor: AgentExecutor,
        memory: Memory | AsyncMemory,
        *,
        request: Json | None = None,
        summarize: SummarizeFunction | None = None,
    ) -> None:
        self._executor, self._root, self._request = executor, binding_of(blocking(memory)), request
        self._summarizer = FunctionSummarizer(summarize) if summarize else None

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        try:
            turn = await self._begin(context).__aenter__()
        except AccessDenied:
            raise InvalidParamsError(_NOT_YOURS) from None
        except InvalidInput as error:
            raise InvalidParamsError(str(error)) from None
        context.call_context.state[_STATE_KEY] = turn
        recorder = _Recorder(turn, event_queue)
        try:
            await self._executor.execute(context, recorder)
        except asyncio.CancelledError:
            await recorder.finish(interrupted=True)
            raise
        finally:
            del context.call_context.state[_STATE_KEY]
        await recorder.finish(interrupted=True)  # only if the executor ended without a final event

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await self._executor.cancel(context, event_queue)

    def _begin(self, context: RequestContext) -> AsyncTurn:
        caller, message = context.call_context.user, context.message or Message()
        binding = self._root.to(caller.user_name if caller.is_authenticated else None, context.context_id or "")
        key = fingerprint(message.message_id, length=16) if message.message_id else ""
        source = Origin(idempotency_key=key, summarizer=self._summarizer)
        return AsyncTurn(partial(Turn, binding, _text(message.parts), "chat", self._request, source), binding)


class _Recorder(EventQueue):
    """Passes an executor's events on, and commits the turn before the one that ends it."""

    def __init__(self, turn: AsyncTurn, queue: EventQueue) -> None:
        self._turn, self._queue, self._open = turn, queue, True
        self._artifacts: dict[str, list[str]] = {}

    async def enqueue_event(self, event: Event) -> None:
        if isinstance(event, Message):
            await self.finish(_text(event.parts))
        elif isinstance(event, TaskArtifactUpdateEvent):
            self._keep(event.artifact, event.append)
        else:
            for artifact in event.artifacts if isinstance(event, Task) else ():
                self._keep(artifact, append=False)
            if event.status.state in _ANSWERED:
                await self.finish(_text(event.status.message.parts))
            elif event.status.state in _FAILED:
                self._open = False
        await self._queue.enqueue_event(event)

    async def finish(self, closing: str = "", interrupted: bool = False) -> None:
        if not self._open:
            return
        self._open = False
        texts = dict.fromkeys([*map("".join, self._artifacts.values()), closing])  # agents often say one thing twice
        try:
            await self._turn.finish("\n\n".join(filter(None, texts)), interrupted=interrupted)
        except AccessDenied:  # another caller claimed a new context first
            raise InvalidParamsError(_NOT_YOURS) from None

    def _keep(self, artifact: Artifact, append: bool) -> None:
        if not append:
            self._artifacts[artifact.artifact_id] = []
        self._artifacts.setdefault(artifact.artifact_id, []).append(_text(artifact.parts))


def _text(parts: Iterable[Part]) -> str:
    """Return text as it is, data as JSON and a file by its name."""
    return "\n".join(map(_described, parts))


def _described(part: Part) -> str:
    if part.HasField("data"):
        return json.dumps(get_data_parts([part])[0], ensure_ascii=False, sort_keys=True)
    return str(part.text) if part.HasField("text") else f"[file: {part.filename or part.media_type}]"
