"""Turn a path or a URL into a store. A backend is imported only when it is asked for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from backstory.errors import InvalidInput
from backstory.stores.protocol import Store

# One letter before a colon is a Windows drive. A known scheme with its slashes mistyped is no file name either.
_URL = re.compile(
    r"\s*([a-z][a-z0-9+._-]+(?=://)|(?:postgres(?:ql)?|rediss?|sqlite|memory|none)(?=:)):(.*)", re.I | re.S
)
_CHOICES = "a file path, or a URL that starts with sqlite:///, postgresql://, redis://, rediss://, memory:// or none://"


def open_store(target: "str | os.PathLike[str] | Store | None" = None) -> Store:
    """Return the store that `target` names. It connects, or creates its file, on first use.

    None means the environment's BACKSTORY_STORE, else a file in the user's data folder.
    """
    if target is None:
        target = os.environ.get("BACKSTORY_STORE") or _default_path()
    if isinstance(target, str) and (url := _URL.fullmatch(target)):
        return _open_url(url[1].lower(), url[2].rstrip())
    if isinstance(target, str | os.PathLike):
        return _open_file(os.fsdecode(target))
    if isinstance(target, Store) and not isinstance(target, type):
        return target
    raise InvalidInput(f"A store is a Store object, {_CHOICES}; got {type(target).__name__}.")


def _default_path() -> str:
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("backstory", appauthor=False), "memory.db")


def _open_file(path: str) -> Store:
    from backstory.stores.sqlite import SQLiteStore

    if path == ":memory:":
        raise InvalidInput("For a store in memory, use memory://.")
    if not path.strip() or "\0" in path:
        raise InvalidInput(f"The store's path is empty or holds a NUL. Give {_CHOICES}.")
    if "://" in path or re.search(r"(^|\s)(host|dbname|password)=", path):
        raise InvalidInput(f"The store looks like a malformed connection string. Give {_CHOICES}.")
    return SQLiteStore(os.path.expanduser(path))


def _open_url(scheme: str, rest: str) -> Store:
    match scheme:
        case "sqlite" if rest.startswith("///") and "?" not in rest:
            return _open_file(unquote(rest[3:]))
        case "memory" if rest == "//":
            from backstory.stores.sqlite import MemoryStore

            return MemoryStore()
        case "none" if rest == "//":
            from backstory.stores.none import NoStore

            return NoStore()
        case "postgresql" | "postgres" if rest.startswith("//"):
            with _extra("postgres"):
                from backstory.stores.postgres import PostgresStore

            return PostgresStore(f"{scheme}:{rest}")
        case "redis" | "rediss" if rest.startswith("//"):
            with _extra("redis"):
                from backstory.stores.redis import RedisStore

            return RedisStore(f"{scheme}:{rest}")
        case "sqlite":
            raise InvalidInput("A SQLite URL is sqlite:///relative.db or sqlite:////absolute.db, with no options.")
        case "memory" | "none":
            raise InvalidInput(f"Write this store as {scheme}://, with nothing after it.")
    raise InvalidInput(f"The store URL that starts with '{scheme}:' is not understood. Give {_CHOICES}.")


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InvalidInput(f"This store needs an extra: pip install 'backstory[{name}]' ({error}).") from error
