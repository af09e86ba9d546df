"""Catches up on learning, with a client that the caller hands over or with the learner that the Memory has."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from backstory import limits
from backstory.briefing.learning.learners import Learner, ModelLearner
from backstory.clients.io import Io
from backstory.clients.sdks import plain_client
from backstory.compaction.scribes import ModelScribe
from backstory.compaction.windows import Window
from backstory.engine import Binding
from backstory.errors import AccessDenied, InvalidInput
from backstory.formats import FORMATS
from backstory.formats.base import Format
from backstory.formats.hosts import host_of
from backstory.records import CaughtUp, Json

_NO_LEARNER = "Pass a client and a model, or give the Memory a `learn` function."


def catch_up(
    binding: Binding, client: Any, model: str | None, progress: Callable[[float], object] | None, io: Io
) -> CaughtUp:
    learning, shelf, model = binding.engine.learning, binding.scope.shelf, limits.optional_text(model, "model")
    if shelf is None:
        raise AccessDenied("The anonymous caller cannot be learned from. Name a user.")
    if learning is None:
        raise InvalidInput("Learning keeps the profile, which needs a store and `recall=True`.")
    if client is None and model is not None:
        raise InvalidInput("`model` needs a client to reach it with.")
    offered = learning.learner_of(shelf)
    usual = learning.model or (offered.scribe.model if isinstance(offered, ModelLearner) else None)
    if (learner := offered if client is None else _through(binding, client, model or usual, io)) is None:
        raise InvalidInput(f"There is nothing to learn with. {_NO_LEARNER}")
    return learning.catch_up(shelf, learner, progress or (lambda _: None))


def learner_at(binding: Binding, wire: Format, endpoint: str, model: str, post: Callable[[Json], Json]) -> Learner:
    host, window = host_of(endpoint, model), Window()
    terms = {"store": False} if host.may_store else {}
    scribe = ModelScribe(wire, model, terms, post, host, window)
    return ModelLearner(scribe, window, binding.scope.context_tokens, binding.scope.zone)


def _through(binding: Binding, client: Any, model: str | None, io: Io) -> Learner:
    sdk, plain = plain_client(client)
    if model is None:
        raise InvalidInput("Name the model to learn with: `user.learn(client, model=...)`.")
    if sdk == "google.genai":
        from backstory.clients import gemini

        api = gemini.api_of(plain)
        return learner_at(binding, FORMATS["gemini"], gemini.endpoint_of(api), model, partial(gemini.post, api))
    is_async = inspect.iscoroutinefunction(plain.post)
    if is_async and io.loop_thread is None:
        raise InvalidInput("An async client needs `await` on an AsyncUser's `learn`.")
    wire, path = (FORMATS["chat"], "") if sdk == "openai" else (FORMATS["anthropic"], "/v1")

    def post(request: Json) -> Json:
        call = partial(plain.post, path + wire.path, cast_to=object, body=request)
        answer: Json = io.call_from_thread(call) if is_async else call()
        return answer

    return learner_at(binding, wire, str(plain.base_url), model, post)
