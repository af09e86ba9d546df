"""The commands that run the server and manage its keys."""

import json
import os
from typing import Annotated

import typer

from backstory.cli.options import AsJson, BriefingTokens, Namespace, Store, Timezone, open_memory
from backstory.cli.terminal import say, tell
from backstory.errors import InvalidInput

keys = typer.Typer(help="Make, list and revoke the server's keys.", no_args_is_help=True, rich_markup_mode=None)


def serve(
    store: Store = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Anything but loopback needs keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8765,
    upstream: Annotated[
        str | None,
        typer.Option(
            envvar="BACKSTORY_UPSTREAM",
            metavar="BASE_URL",
            help="The provider, such as https://api.openai.com/v1. Callers send their own provider key, "
            "unless BACKSTORY_UPSTREAM_KEY holds one.",
        ),
    ] = None,
    anthropic_upstream: Annotated[
        str | None,
        typer.Option(
            envvar="BACKSTORY_ANTHROPIC_UPSTREAM",
            metavar="BASE_URL",
            help="A second provider, for Anthropic's format. BACKSTORY_ANTHROPIC_UPSTREAM_KEY may hold its key.",
        ),
    ] = None,
    gemini_upstream: Annotated[
        str | None,
        typer.Option(
            envvar="BACKSTORY_GEMINI_UPSTREAM",
            metavar="BASE_URL",
            help="A provider for Gemini's format. BACKSTORY_GEMINI_UPSTREAM_KEY may hold its key.",
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", "-u", metavar="ID", help="The user of requests that name none.")
    ] = None,
    namespace: Namespace = None,
    context_tokens: Annotated[int, typer.Option(metavar="N", help="The ceiling for each prompt.")] = 100_000,
    summarize: Annotated[
        str | None, typer.Option(metavar="MODEL|off", help="Who writes summaries. Default: each request's model.")
    ] = None,
    learn: Annotated[bool, typer.Option("--learn", help="Have each user's own model keep their profile.")] = False,
    learn_with: Annotated[str | None, typer.Option(metavar="MODEL", help="Learn, and with this model.")] = None,
    recall: Annotated[bool, typer.Option(help="Bring back what was said in other conversations.")] = True,
    recall_tokens: Annotated[int, typer.Option(metavar="N", help="The most that is recalled into a turn.")] = 500,
    briefing_tokens: BriefingTokens = 700,
    timezone: Timezone = None,
    language: Annotated[str, typer.Option(metavar="CODE", help="Assumed of text that is too short to tell.")] = "en",
    embedder: Annotated[str, typer.Option(metavar="MODEL|off", help="An ONNX model; off uses keywords.")] = "default",
    keyless: Annotated[bool, typer.Option("--keyless", help="Ignore the store's keys. Loopback only.")] = False,
    grace: Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long shutdown waits for streams.")] = 120,
) -> None:
    """Run the proxy, the REST API and the inspector."""
    try:
        from backstory.server.app import Server
        from backstory.server.metrics import Metrics
        from backstory.server.run import listen, run
        from backstory.server.upstream import Upstream
    except ModuleNotFoundError as error:
        raise InvalidInput(f"Serving needs an extra: pip install 'backstory[server]' ({error}).") from None

    main, second, third = (
        None if url is None else Upstream(url, os.environ.get(f"BACKSTORY_{name}_KEY"))
        for url, name in [
            (upstream, "UPSTREAM"),
            (anthropic_upstream, "ANTHROPIC_UPSTREAM"),
            (gemini_upstream, "GEMINI_UPSTREAM"),
        ]
    )
    metrics = Metrics()
    with open_memory(
        store,
        None,
        context_tokens=context_tokens,
        summarize=False if summarize == "off" else summarize,
        learn=learn_with or learn,
        recall=recall,
        recall_tokens=recall_tokens,
        briefing_tokens=briefing_tokens,
        timezone=timezone,
        language=language,
        embedder=None if embedder == "off" else embedder,
        on_event=metrics.count,
    ) as memory:
        server = Server(
            memory,
            main,
            anthropic_upstream=second,
            gemini_upstream=third,
            user=user,
            namespace=namespace,
            keyless=keyless,
            metrics=metrics,
        )
        locked = server.doorkeeper.is_locked()
        with listen(server, host, port) as listener:
            url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            providers = " and ".join(each.base for each in (main, second, third) if each)
            say(f"Inspector  {url}")
            say(f"Proxy      {url}/v1 -> {providers}" if providers else "Proxy      off: no --upstream was given")
            say(f"Access     {'by key' if locked else 'any program on this machine, without a key'}")
            run(server, listener, grace)


@keys.command()
def create(
    user: Annotated[str | None, typer.Option("--user", "-u", metavar="ID", help="A key for this user alone.")] = None,
    app: Annotated[
        str | None, typer.Option(metavar="NAME", help="A key for an application, which may name any user.")
    ] = None,
    store: Store = None,
    namespace: Namespace = None,
) -> None:
    """Make a key and print it, once. From then on, every request to a server on this store needs a key."""
    from backstory.server.keys import Keys

    if (user is None) == (app is None):
        raise InvalidInput("Give either --user ID or --app NAME.")
    with open_memory(store, None, recall=False) as memory:
        say(Keys(memory).create(user=user, namespace=namespace, name=app))
    tell("Keep it now: only its hash is stored.")


@keys.command("list")
def list_keys(store: Store = None, as_json: AsJson = False) -> None:
    """List the keys of every namespace."""
    from backstory.server.keys import Keys

    with open_memory(store, None, recall=False) as memory:
        found = Keys(memory).all()
    if as_json:
        rows = [
            {"id": k.id, "user": k.user, "app": k.name, "namespace": k.namespace, "created": k.created.isoformat()}
            for k in found
        ]
        return say(json.dumps(rows))
    for key in found:
        holder = f"user {key.user!r}" if key.user else f"app {key.name!r}"
        say(f"{key.id}  {key.created:%Y-%m-%d}  {holder}" + (f" in {key.namespace!r}" if key.namespace else ""))
    if not found:
        tell("There are no keys.")
    return None


@keys.command()
def revoke(id: Annotated[str, typer.Argument(help="The id that `keys list` shows.")], store: Store = None) -> None:
    """Revoke a key. Running servers refuse it from their next request."""
    from backstory.server.keys import Keys

    with open_memory(store, None, recall=False) as memory:
        Keys(memory).revoke(id)
    tell("Revoked.")
