"""The commands that make a key, encrypt a store and change its key. Keys come from the environment, never arguments."""

import os
from contextlib import closing
from typing import Annotated

import typer

from backstory.cli.options import Store
from backstory.cli.terminal import progress_bar, say, tell
from backstory.errors import InvalidInput

encryption = typer.Typer(help="Encrypt a store, and change its key.", no_args_is_help=True, rich_markup_mode=None)


@encryption.command()
def key() -> None:
    """Print a new key."""
    from backstory.stores.encrypted import new_key

    say(new_key())
    tell("Keep it safe: without it, a store that it encrypts is lost.")


@encryption.command()
def copy(
    target: Annotated[str, typer.Argument(metavar="PATH|URL", help="A new store, of any kind.")], store: Store = None
) -> None:
    """Copy the store into a new one, encrypted with BACKSTORY_NEW_ENCRYPTION_KEY.

    The store itself is not changed. If this is stopped, run it again.
    """
    from backstory.engine.encrypting import copy_encrypted

    with progress_bar("Encrypting") as progress:
        names = copy_encrypted(store, target, _new_key(), progress)
    say("Copied {} to {}.".format(*names))
    tell("Now use that store, with the new key in BACKSTORY_ENCRYPTION_KEY. Then delete the old one and its backups.")


@encryption.command()
def rotate(store: Store = None) -> None:
    """Change the store's key from BACKSTORY_ENCRYPTION_KEY to BACKSTORY_NEW_ENCRYPTION_KEY, in one commit."""
    from backstory.engine.encrypting import opened

    with closing(opened(store, None)) as encrypted:
        encrypted.rotate(_new_key())
    say("The store now opens only with the new key.")


def _new_key() -> bytes:
    from backstory.stores.encrypted import checked_key

    if not (given := os.environ.get("BACKSTORY_NEW_ENCRYPTION_KEY")):
        raise InvalidInput("Put the new key in BACKSTORY_NEW_ENCRYPTION_KEY. `backstory encryption key` makes one.")
    return checked_key(given)
