"""The OpenAI Agents SDK: `Runner.run(agent, text, session=BackstorySession(memory, user=..., conversation=...))`.

The SDK stores a run's input before it calls the model, and each step's output after. So the session appends what it
is given, and fits the conversation to the window whenever it is read for a prompt.
"""

import dataclasses
import inspect
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any, cast

from backstory import limits
from backstory.aio import AsyncMemory
from backstory.clients.io import OnLoop
from backstory.conversation import Conversation
from backstory.engine import binding_of
from backstory.errors import InvalidInput
from backstory.formats import FORMATS, context
from backstory.formats.base import Reply
from backstory.formats.repair import NO_RESULT
from backstory.integrations._attach import blocking, origin
from backstory.integrations._extras import needs
from backstory.memory import Memory
from backstory.records import Entry, Json
from backstory.turn import BackstoryOwned, Origin, RoundTrip
from backstory.turn.incoming import Incoming
from backstory.turn.record import record_ridden
from backstory.turn.rider import NO_RIDER
from backstory.user import User

with needs("openai-agents"):
    from agents import Agent, FunctionTool, Model, RunConfig, Runner, SessionSettings, TResponseInputItem
    from agents.run_config import CallModelData, ModelInputData

_FRAMEWORK = "openai-agents"
_WIRE = FORMATS["responses"]
_UNSEEN_SHARE = 4  # a session sees neither the agent nor the run ahead, so this part of the window is left for them


class BackstorySession:
    """A `Session` that stays inside the window. Pass `run_config=session.run_config()` too, for search and summaries.

    `model` writes the summaries of runs that go without that.
    """

    def __init__(
        self,
        memory: Memory | AsyncMemory,
        *,
        user: str | None = None,
        conversation: str,
        model: str | Model | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self._binding = binding_of(blocking(memory)).to(user, conversation)
        self._chat = Conversation(self._binding, conversation)
        self.session_id, self.session_settings = conversation, session_settings
        self._model = model
        self._config: RunConfig | None = None  # set once the session has a way to show what it recalls
        self._starting = False  # a run has read the history, and has not stored its input yet
        self._ahead = NO_RIDER  # the briefing that a run was given, before the SDK stores the message it is for
        self._begun: RoundTrip | None = None  # a turn whose user's message the SDK is about to store

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the history as a prompt has it; with a limit, the newest items as they were stored."""
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        self._starting = True
        job = partial(self._history, self._origin(self._model)) if limit is None else partial(self._newest, limit)
        return cast(list[TResponseInputItem], await self._binding.workers.run(job))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        self._starting = False
        await self._binding.workers.run(partial(self._add, items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Erase the newest item, and return it."""
        return cast(TResponseInputItem | None, await self._binding.workers.run(self._pop))

    async def clear_session(self) -> None:
        await self._binding.workers.run(self._chat.erase)

    def run_config(self, base: RunConfig | None = None) -> RunConfig:
        """Return a copy of `base` under which each model call gets recall, and is fitted to the window."""
        config = self._config = base or RunConfig()
        return dataclasses.replace(config, call_model_input_filter=partial(self._filter, config))

    async def _filter(self, config: RunConfig, data: CallModelData[Any]) -> ModelInputData:
        agent, given = data.agent, data.model_data
        tools = [[t.name, t.description, t.params_json_schema] for t in agent.tools if isinstance(t, FunctionTool)]
        request: Json = {"instructions": given.instructions, "tools": tools}
        if cap := agent.model_settings.resolve(config.model_settings).max_tokens:
            request["max_output_tokens"] = cap
        source = self._origin(self._model or config.model or agent.model or config.model_provider.get_model(None))
        items = await self._binding.workers.run(partial(self._input, given.input, request, source))
        filtered = ModelInputData(cast(list[TResponseInputItem], items), given.instructions)
        if config.call_model_input_filter is None:
            return filtered
        result = config.call_model_input_filter(dataclasses.replace(data, model_data=filtered))
        return await result if inspect.isawaitable(result) else result

    def _origin(self, model: str | Model | None) -> Origin:
        name = str(getattr(model, "model", model))
        return origin(_FRAMEWORK, model, name, self._ask, OnLoop(self._binding.workers))

    async def _ask(self, model: str | Model, instructions: str, text: str) -> str:
        config = RunConfig(model=model, tracing_disabled=True)
        if self._config:
            config.model_provider = self._config.model_provider
        agent: Agent[None] = Agent("Summarizer", instructions=instructions)
        agent.model_settings.store = False
        return str((await Runner.run(agent, text, run_config=config)).final_output)

    def _begin(self, new: list[Json], request: Json, source: Origin, *, keep: bool = False) -> BackstoryOwned:
        trip = self._binding.begin_with_history(_WIRE, request | {"input": new}, source)
        if keep:
            self._begun = trip
        else:
            trip.settle()
        return trip

    def _history(self, source: Origin) -> list[Json]:
        try:
            trip = self._begin([], self._blind_request(), source)
        except InvalidInput:
            # The newest message alone is over the window. It is cut once another follows it.
            return _prompt(self._begin([{"role": "user", "content": " "}], self._blind_request(), source))[:-1]
        # Without the filter, a session never sees the user's message in time, so the briefing goes ahead of it.
        self._ahead = NO_RIDER if self._config else trip.brief_ahead()
        return _prompt(trip) + (self._ahead.alone(_WIRE) if self._ahead else [])

    def _blind_request(self) -> Json:
        return {"max_output_tokens": self._binding.scope.context_tokens // _UNSEEN_SHARE}

    def _input(self, given: Sequence[Any], request: Json, source: Origin) -> list[Json]:
        """Return the conversation's prompt, unless the SDK was told to show the model something else."""
        items = limits.plain_json(given)
        unsaved = self._unsaved(items)
        prompt = _prompt(self._begin(unsaved, request, source, keep=bool(unsaved)))
        if _stands_for(prompt, items):
            return prompt
        # A handoff's filter or a limit left something out. The user's message still gains what was recalled for it.
        asked = next((item for item in reversed(prompt) if item.get("role") == "user"), None)
        position = next((i for i in reversed(range(len(items))) if items[i].get("role") == "user"), None)
        if asked and position is not None and _identities([asked]) == _identities([items[position]]):
            items[position] = asked
        return [context.as_text(_WIRE, item) for item in items]

    def _unsaved(self, items: list[Json]) -> list[Json]:
        """Return the user's messages that end the items but not the log. A streamed run stores them later."""
        asked = _closing_user_messages(items) if self._starting else 0
        return items[len(items) - asked + _closing_user_messages(self._newest(asked)) :] if asked else []

    def _newest(self, limit: int) -> list[Json]:
        items = [item for entry in self._chat.entries(limit=max(limit, 0)) for item in _items(entry)]
        return items[max(len(items) - limit, 0) :]

    def _add(self, items: Sequence[Any]) -> None:
        begun, ahead, self._begun, self._ahead = self._begun, self._ahead, None, NO_RIDER
        if ahead and items and _WIRE.read(items[0]).role == "user":
            record_ridden(self._binding.engine.services, self._binding.scope.log, _WIRE, items, ahead)
            return
        asked = _closing_user_messages(items) if self._config else 0
        if len(items) > asked:
            self._chat.append(items[: len(items) - asked], format="responses")
        # A turn stores a user's message with references to what is recalled for it.
        if begun and begun.request.body["input"] == items:
            begun.finish(Reply([]))
        elif asked:
            request = {"input": limits.plain_json(items[-asked:])}
            self._binding.begin(_WIRE, request, Origin(_FRAMEWORK, framework=_FRAMEWORK)).finish(Reply([]))

    def _pop(self) -> Json | None:
        while newest := self._chat.entries(limit=1):
            # Another caller may take the same item first.
            if User(self._binding).forget(newest[0].id) and (items := _items(newest[0])):
                return items[-1]
        return None


def _prompt(trip: RoundTrip) -> list[Json]:
    return limits.copy_of(_WIRE.messages(trip.outgoing))


def _items(entry: Entry) -> list[Json]:
    if entry.format == _WIRE.name:
        return [entry.message]
    reading = FORMATS[entry.format].read(entry.message)
    return [_WIRE.write_result(result) for result in reading.results] or _WIRE.write(reading)


def _closing_user_messages(items: Sequence[Any]) -> int:
    return sum(1 for _ in takewhile(lambda item: _WIRE.read(item).role == "user", reversed(items)))


def _stands_for(prompt: list[Json], items: list[Json]) -> bool:
    """Tell whether the prompt ends as the items do, and says nothing that they leave out."""
    parting = next((i for i, (a, b) in enumerate(zip(prompt, items, strict=False)) if a != b), None)
    start = max(min(len(prompt), len(items)) - 1, 0) if parting is None else parting  # both agree before this
    prompt, items = prompt[start:], items[start:]
    # A streamed run may bring a result that is not stored yet.
    missing = {item.get("call_id") for item in prompt if item.get("output") == NO_RESULT.text}
    if any(item.get("call_id") in missing and item.get("output", NO_RESULT.text) != NO_RESULT.text for item in items):
        return False
    ours, theirs = _identities(prompt), _identities(items)
    return ours[-1:] == theirs[-1:] and set(ours) <= set(theirs)


def _identities(items: list[Json]) -> list[str]:
    """Identify what was said and called. Results are left out, since a prompt may clip them or fill them in."""
    incoming = Incoming(_WIRE, {"input": list(items)})
    positions = range(len(incoming.history))
    return [incoming.mark(i) for i in positions if incoming.reading(i).role != "tool" and incoming.mark(i)]
