"""The `backstory` command.

Every module here is imported for `--help`, so each command imports the library, and rich, inside its function.
A command reports a fault by raising `BackstoryError`, which `main` prints as one line.
"""

import sys

import typer

from backstory.cli import keeping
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

app.command()(keeping.remember)
app.command()(keeping.forget)


def main() -> None:
    try:
        app(prog_name="backstory")
    except (BackstoryError, OSError) as error:
        tell(f"Error: {error}")
        sys.exit(1)
