"""The command that has a model read a user's history for facts. It says what that will take, and asks."""

from contextlib import closing
from typing import Annotated

import typer

from backstory.cli.options import (
    DEFAULT_USER,
    AsJson,
    Embedder,
    Namespace,
    Store,
    Timezone,
    User,
    Yes,
    open_memory,
)
from backstory.cli.terminal import confirm, counted, progress_bar, say, say_json, tell
from backstory.errors import BackstoryError, InvalidInput


def learn(
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="NAME", help="Default: a small one, or the server's first.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A server with OpenAI's API, such as Ollama or llama.cpp.")
    ] = None,
    context_tokens: Annotated[int, typer.Option(metavar="N", help="The model's window.")] = 100_000,
    yes: Yes = False,
    as_json: AsJson = False,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    embedder: Embedder = "default",
    timezone: Timezone = None,
) -> None:
    """Have your model read the history, and keep the profile in clean sentences."""
    from backstory.cli.model import choose
    from backstory.engine import binding_of

    if (chosen := choose(model, base_url)) is None:
        raise InvalidInput("Learning needs a model. Set OPENAI_API_KEY or ANTHROPIC_API_KEY, or pass --base-url.")
    settings = {"embedder": embedder, "timezone": timezone, "context_tokens": context_tokens}
    with closing(chosen), open_memory(store, namespace, **settings) as memory:
        binding = binding_of(memory.user(user))
        learning, shelf, learner = binding.engine.learning, binding.scope.shelf, chosen.learner(binding)
        if learning is None or shelf is None:
            raise InvalidInput("This store keeps nothing to learn from.")
        if (due := learning.estimate(shelf, learner)).messages:
            cost = f"about {counted(due.calls, 'call')} and {due.prompt_tokens:,} prompt tokens"
            tell(f"Reading {counted(due.messages, 'message')} with {chosen.name} at {chosen.host} takes {cost}.")
            confirm("Go on?", yes)
        with progress_bar("Learning") as progress:
            done = learning.catch_up(shelf, learner, progress)
    if as_json:
        say_json(done)
    elif done.calls:
        spent = f"{counted(done.calls, 'call')} and {done.prompt_tokens + done.reply_tokens:,} tokens"
        say(f"Learned {counted(done.facts, 'fact')} from {counted(done.messages, 'message')}, in {spent}.")
    else:
        say("There was nothing new to read.")
    if done.unread:
        raise BackstoryError(f"Left {counted(done.unread, 'message')} for another run. {done.error or ''}")
