"""From a URL to a client: for one server or for a cluster, whichever answers there."""

import re
from inspect import signature
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisCluster
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import BusyLoadingError, ResponseError
from redis.retry import Retry

from backstory.errors import InvalidInput, StoreError
from backstory.stores import remote

Client = Redis | RedisCluster

_PLAIN_OPTIONS = {"host", "port", "db", "username", "password", "client_name", "prefix", "may_lose_writes"}
_TIMEOUT_OPTIONS = {"socket_timeout", "socket_connect_timeout"}
_TLS_OPTIONS = {name for name in signature(Redis).parameters if name.startswith("ssl_")}


def options_from(url: str, name: str) -> tuple[str, bool, dict[str, Any]]:
    """Return the prefix of the store's keys, whether the server may lose writes, and the client's arguments."""
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:  # its message may quote the password
        raise InvalidInput(f"The URL of {name} has a bad host, port or option value.") from None
    uses_tls = options.pop("connection_class", None) is not None
    if not re.fullmatch(r"/?\d*", urlsplit(url).path):
        raise InvalidInput(f"The database in the URL of {name} must be a number.")
    if options.keys() - _PLAIN_OPTIONS - _TIMEOUT_OPTIONS - (_TLS_OPTIONS if uses_tls else set()):
        raise InvalidInput(
            f"The URL of {name} has an unknown option. It takes prefix, may_lose_writes, client_name, socket_timeout, "
            "socket_connect_timeout and, with rediss://, redis-py's ssl_ options."
        )
    prefix = options.pop("prefix", "backstory")
    if not re.fullmatch(r"[\w.:-]+", prefix):
        raise InvalidInput(f"The prefix in the URL of {name} may hold only letters, digits and . : _ -")
    if (may_lose := options.pop("may_lose_writes", "false").lower()) not in ("true", "false"):
        raise InvalidInput(f"may_lose_writes in the URL of {name} must be true or false.")
    if options.get("db") == 0:  # the default, which a cluster client refuses to be told
        del options["db"]
    defaults = {
        "host": "localhost",
        "socket_connect_timeout": remote.CONNECT_SECONDS,
        "socket_timeout": remote.ANSWER_SECONDS,
        "socket_keepalive": True,
    }
    # The store does its own retrying, within one deadline.
    return (
        prefix,
        may_lose == "true",
        defaults | options | {"ssl": uses_tls, "protocol": 2, "retry": Retry(NoBackoff(), 0)},
    )


def connect(options: dict[str, Any]) -> Client:
    with Redis(**options | {"socket_timeout": options["socket_connect_timeout"]}) as probe:
        greeting = probe.execute_command("HELLO", 2)
    if greeting[greeting.index(b"mode") + 1] == b"cluster":
        return RedisCluster(**options, require_full_coverage=False)
    return Redis(**options)


def check_settings(client: Client, name: str, may_lose_writes: bool) -> None:
    """Refuse a server that would lose what it has acknowledged. Hosts that forbid CONFIG still answer INFO."""
    accept = "If losing writes is acceptable, add may_lose_writes=true to the URL."
    cluster: Any = client if isinstance(client, RedisCluster) else None
    nodes = map(cluster.get_redis_connection, cluster.get_primaries()) if cluster else [client]
    for node in nodes:
        try:
            settings = node.info("memory") | node.info("persistence")
        except ResponseError as error:
            if may_lose_writes:
                return
            raise StoreError(
                f"{name} does not tell whether it keeps its data ({error}). Allow INFO. {accept}"
            ) from None
        if settings.get("loading"):  # until it has, it says that it has no append-only file
            raise BusyLoadingError("it is loading its data")
        if (policy := settings.get("maxmemory_policy", "")).startswith("allkeys"):
            raise StoreError(
                f"{name} has maxmemory-policy {policy}, which evicts parts of users' data. "
                "Set it to noeviction or a volatile- policy."
            )
        if not (settings.get("aof_enabled") or may_lose_writes):
            raise StoreError(f"{name} has no append-only file, so a restart loses writes. Set appendonly yes. {accept}")
