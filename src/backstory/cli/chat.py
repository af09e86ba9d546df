"""The terminal chat. With no model it stores what is said, and shows what would be recalled."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from backstory.cli.options import (
    DEFAULT_USER,
    BriefingTokens,
    Embedder,
    Language,
    Namespace,
    Store,
    Timezone,
    User,
    finish_indexing,
    open_memory,
)
from backstory.cli.terminal import inert, local, one_line, styled, tell
from backstory.errors import BackstoryError

if TYPE_CHECKING:
    import backstory
    from backstory.cli.model import Model
    from backstory.engine import Binding

_NO_MODEL = (
    "No model is set, so nothing will answer: what you say is stored, and what it would recall is shown.\n"
    "For answers, set OPENAI_API_KEY or ANTHROPIC_API_KEY, or pass --base-url (Ollama, llama.cpp)."
)
_RECALL_SECONDS = 10  # a person would rather wait once for the encoder to load than miss a memory


def chat(
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="NAME", help="Default: a small one, or the server's first.")
    ] = None,
    base_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI-compatible server. BACKSTORY_MODEL_KEY holds its key, if any."),
    ] = None,
    conversation: Annotated[
        str | None, typer.Option("--conversation", "-c", metavar="ID", help="Default: a new one.")
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="Instructions for the model.")] = None,
    context_tokens: Annotated[int, typer.Option(metavar="N", help="The ceiling for each prompt.")] = 100_000,
    briefing_tokens: BriefingTokens = 700,
    timezone: Timezone = None,
    store: Store = None,
    user: User = DEFAULT_USER,
    namespace: Namespace = None,
    language: Language = "en",
    embedder: Embedder = "default",
) -> None:
    """Chat with a model that remembers.

    Uses OPENAI_API_KEY, ANTHROPIC_API_KEY or --base-url. Each line that is typed or piped in is one message.
    Ctrl-C stops a reply and keeps the text so far. Ctrl-D ends the chat.
    """
    from backstory.cli.model import choose
    from backstory.engine import binding_of

    conversation = time.strftime(f"chat-%Y%m%d-%H%M-{os.urandom(3).hex()}") if conversation is None else conversation
    with ExitStack() as stack:
        if chosen := choose(model, base_url):
            stack.callback(chosen.close)
        settings = {"context_tokens": context_tokens, "recall_timeout": _RECALL_SECONDS, "on_event": _show_event}
        settings |= {"briefing_tokens": briefing_tokens, "timezone": timezone}
        memory = stack.enter_context(open_memory(store, namespace, language=language, embedder=embedder, **settings))
        binding, owner = binding_of(memory).to(user, conversation), memory.user(user)
        owner.conversation(conversation).entries(limit=1)  # another's id or a bad store fails before anything is typed
        binding.engine.services.derive_later(binding.scope.log.shelf)
        tell(f"Talking to {chosen.name} at {chosen.host}." if chosen else _NO_MODEL)
        tell(f"Conversation {conversation} of the user {user!r}." + " Ctrl-D ends it." * sys.stdin.isatty())
        if not chosen:
            _show_briefing("would be briefed with", owner.briefing().text)
        _converse(partial(_answer, chosen, binding, system) if chosen else partial(_store, owner, conversation))
        finish_indexing(memory)


def _converse(take: Callable[[str], None]) -> None:
    """At a terminal, a turn that fails or is stopped leaves the chat open. In a pipe it ends the command."""
    if not sys.stdin.isatty():
        for line in filter(None, map(str.strip, sys.stdin)):
            print(styled(f"> {line}", bold=True), flush=True)
            take(line)
        return
    for line in filter(None, _typed()):
        try:
            take(line)
        except KeyboardInterrupt:
            tell("Stopped.")
        except BackstoryError as error:
            tell(f"Error: {error}")


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` line editing and history)
    with suppress(EOFError, KeyboardInterrupt):
        while (line := input("> ").strip()) not in ("/exit", "/quit"):
            yield line
    print()


def _answer(model: "Model", binding: "Binding", system: str | None, text: str) -> None:
    shown = False
    try:
        with closing(model.reply(binding, text, system)) as pieces:
            for piece in filter(None, pieces):
                shown = True
                print(inert(piece), end="", flush=True)
    finally:
        print(end="\n\n" * shown, flush=True)


def _store(owner: "backstory.User", conversation: str, text: str) -> None:
    hits = owner.recall(text).hits
    owner.conversation(conversation).append(text)
    _show_hits("would recall", hits)
    print(styled("  stored" if hits else "  stored; nothing to recall", dim=True), flush=True)


def _show_event(event: "backstory.Event") -> None:
    from backstory.events import Briefed, Recalled

    if isinstance(event, Recalled):
        _show_hits("recalled", event.hits)
    elif isinstance(event, Briefed):
        _show_briefing("briefed with", event.text)


def _show_briefing(verb: str, text: str) -> None:
    if text:
        print(styled("\n    ".join([f"  {verb}:", *text.split("\n")[1:-1]]), fg="cyan"), flush=True)


def _show_hits(verb: str, hits: "Sequence[backstory.Hit]") -> None:
    for hit in sorted(hits, key=lambda hit: hit.at):
        print(styled(f"  {verb} [{local(hit.at)}] {one_line(hit.text, 300)}", fg="cyan"), flush=True)
