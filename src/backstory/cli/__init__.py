"""The `backstory` command.

Every module here is imported for `--help`, so each command imports the library, and rich, inside its function.
A command reports a fault by raising `BackstoryError`, which `main` prints as one line.
"""

import io
import os
import sys

import typer

from backstory.cli import chat, encryption, finding, keeping, learn, mcp, moving, profile, serve, upkeep
from backstory.cli.terminal import tell
from backstory.errors import BackstoryError

app = typer.Typer(
    name="backstory",
    help="A memory for LLM applications: keeps conversations, and brings back what was said.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # rich would double the time that help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

app.command()(chat.chat)
app.command("import")(moving.import_)
app.command()(moving.export)
app.command()(finding.search)
app.command()(profile.profile)
app.command()(profile.briefing)
app.command()(profile.dismiss)
app.command()(learn.learn)
app.command("list")(finding.list_)
app.command()(finding.show)
app.command()(keeping.remember)
app.command()(keeping.pin)
app.command()(keeping.adopt)
app.command()(keeping.mentions)
app.command()(keeping.forget)
app.command()(keeping.erase)
app.command()(keeping.sweep)
app.command()(upkeep.reindex)
app.command()(upkeep.doctor)
app.command()(mcp.mcp)
app.command()(serve.serve)
app.add_typer(serve.keys, name="keys")
app.add_typer(encryption.encryption, name="encryption")


def main() -> None:
    # The encoder downloads in the background, where the hub's own bars and notices would land in our output.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for stream, errors in (sys.stdin, "replace"), (sys.stdout, "backslashreplace"):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    try:
        app(prog_name="backstory")
    except (BackstoryError, OSError) as error:
        tell(f"Error: {error}")
        sys.exit(1)
    except Exception as error:
        if os.environ.get("BACKSTORY_DEBUG"):
            raise
        tell(f"Error: unexpected {type(error).__name__}: {error}. Set BACKSTORY_DEBUG=1 for the traceback.")
        sys.exit(1)
