"""The commands that look after a store."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from backstory.cli.options import AsJson, Embedder, Language, Namespace, Store, open_memory
from backstory.cli.terminal import counted, local, progress_bar, say, say_json, styled
from backstory.errors import BackstoryError

if TYPE_CHECKING:
    from backstory import Health

_RECENT = timedelta(hours=1)  # a fault that persists is recorded again, so an older one is over


class _Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def reindex(
    user: Annotated[str | None, typer.Option("--user", "-u", metavar="ID", help="Default: every user.")] = None,
    store: Store = None,
    namespace: Namespace = None,
    language: Language = "en",
    embedder: Embedder = "default",
) -> None:
    """Fetch the encoder, and make the vectors that are missing.

    It can be stopped at any time, and goes on from there.
    """
    with open_memory(store, namespace, language=language, embedder=embedder) as memory:
        with progress_bar("Indexing") as progress:
            made = memory.reindex(user, progress=progress)
        say(f"Indexed {counted(made, 'text')}." if made else "Everything was indexed already.")


def doctor(
    whole: Annotated[bool, typer.Option("--whole", help="Also read every row, in every namespace.")] = False,
    as_json: AsJson = False,
    store: Store = None,
    namespace: Namespace = None,
    language: Language = "en",
    embedder: Embedder = "default",
) -> None:
    """Check the store and recall; exit with 1 if something is wrong."""
    with open_memory(store, namespace, language=language, embedder=embedder) as memory:
        checks = []
        try:
            if whole:
                with progress_bar("Checking") as progress:
                    checks = [_Check("rows", False, each) for each in memory.check(progress=progress)]
                checks = checks or [_Check("rows", True, "all sound")]
            checks += _checks(memory.health())
        except BackstoryError as error:
            checks.append(_Check("store", False, str(error)))
    if as_json:
        say_json([check._asdict() for check in checks])
    for name, ok, detail in () if as_json else checks:
        print(styled("ok  ", fg="green") if ok else styled("FAIL", fg="red", bold=True), end="")
        say(f"  {name:<10}  {detail}")
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)


def _checks(health: "Health") -> list[_Check]:
    encoder, backlog, fault = health.encoder, health.backlog, health.last_fault
    usable = encoder is None or health.encoder_ready
    missing = " is not on this machine or does not load, so search is by keywords only. Run `backstory reindex`."
    waiting = f"{counted(backlog, 'text')} still found by keywords only. `backstory reindex` indexes them now."
    return [
        _Check("store", True, f"{health.store} ({counted(health.users, 'user')})"),
        _Check("encoder", usable, "off" if encoder is None else encoder + missing * (not usable)),
        _Check("backlog", True, waiting if backlog else "none"),
        _Check(
            "last error",
            fault is None or datetime.now(UTC) - fault.at > _RECENT,
            f"{fault.error or 'a failure'} in {fault.part} at {local(fault.at)}" if fault else "none",
        ),
    ]
