"""The Store protocol as calls of shelf.lua.

A claim and the list of shelves lie on other cluster slots than the shelf, so no script can reach them together.
Each is written just before the commit that needs it. If that commit then fails, the claim stays with the shelf that
asked for it, and the listed name is skipped until the shelf is written.
"""

from collections.abc import Sequence
from functools import partial
from hashlib import sha1
from importlib.resources import files
from typing import Any, cast

from msgspec import json
from redis import exceptions

from backstory.stores.paging import PAGE_SIZE
from backstory.stores.protocol import FORMAT_VERSION, Commit, Row, Snapshot, Span
from backstory.stores.redis.connecting import Client, check_settings, connect, options_from
from backstory.stores.remote import RemoteStore
from backstory.stores.terms import terms
from backstory.stores.versions import is_older

_SCRIPT = files(__package__).joinpath("shelf.lua").read_bytes()
_SCRIPT_ID = sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_SET_ONCE = "return redis.call('GET', KEYS[1]) or redis.call('SET', KEYS[1], ARGV[1]) and ARGV[1]"
_MOVE = """local kind = redis.call('TYPE', KEYS[1]).ok
    if kind ~= 'none' and kind ~= 'string' then redis.call('RENAME', KEYS[1], KEYS[2]) end
    redis.call('SET', KEYS[1], 'moved')"""

_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterError,
    exceptions.SlotNotCoveredError,
    exceptions.TryAgainError,
)


class RedisStore(RemoteStore[Client]):
    _driver_errors = (exceptions.RedisError, exceptions.RedisClusterException, OSError)

    def __init__(self, url: str) -> None:
        super().__init__(url, lambda: _connect(name, prefix, options, may_lose), lambda client: client.close())
        name = str(self)
        prefix, may_lose, options = options_from(url, name)
        self._prefix = prefix
        self._directory = _directory(prefix)

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        request = json.encode([list(keys), list(spans), since])
        version, epoch, *parts = self._call(lambda client: self._run(client, shelf, "read", request))
        rows, changes, *spanned = (_rows(*part) for part in parts)
        return Snapshot(version, epoch, {row[0]: row for row in rows}, spanned, changes)

    def commit(self, shelf: str, commit: Commit) -> int | None:
        return self._call(partial(self._commit, shelf, commit))

    def owner(self, claim: str) -> str | None:
        shelf: Any = self._call(lambda client: client.get(self._claim_key(claim)))
        return None if shelf is None else shelf.decode()

    def _commit(self, shelf: str, commit: Commit, client: Client) -> int | None:
        if commit.claim is not None and _set_once(client, self._claim_key(commit.claim), shelf) != shelf:
            return None
        request = ("commit", terms(commit))
        payload = (int(commit.label is not None), commit.label or b"", *commit.puts.values())
        version: int | None = self._run(client, shelf, *request, 0, *payload)
        if version == 0:
            client.zadd(self._directory, {shelf: 0})
            version = self._run(client, shelf, *request, 1, *payload)
        return version

    def _run(self, client: Client, shelf: str, *arguments: Any) -> Any:
        keys = [self._shelf_key(shelf, part) for part in ("state-2", "bodies", "order", "versions", "state")]
        try:
            return client.evalsha(_SCRIPT_ID, len(keys), *keys, *arguments)
        except exceptions.NoScriptError:
            return client.eval(_SCRIPT.decode(), len(keys), *keys, *arguments)

    def _labels(self, start: str, stop: str, client: Client) -> list[tuple[str, bytes]]:
        lowest = f"[{start}"
        while listed := client.zrangebylex(self._directory, lowest, f"({stop}", 0, PAGE_SIZE):
            names = [name.decode() for name in cast(list[bytes], listed)]
            with client.pipeline(transaction=False) as pipeline:
                for name in names:
                    pipeline.hmget(self._shelf_key(name, "state-2"), ["version", "label"])
                states = zip(names, pipeline.execute(), strict=True)
            if page := [(name, label or b"") for name, (version, label) in states if version]:
                return page
            lowest = f"({names[-1]}"
        return []

    def _shelf_key(self, shelf: str, part: str) -> str:
        return _shelf_key(self._prefix, shelf, part)

    def _claim_key(self, claim: str) -> str:
        return f"{self._prefix}:claim:{claim}"

    def _is_transient(self, error: Exception) -> bool:
        if isinstance(error, exceptions.AuthenticationError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
            return False
        cluster_unreachable = isinstance(error.__cause__, _TRANSIENT)
        return isinstance(error, _TRANSIENT) or cluster_unreachable or str(error).startswith("BUSY ")


def _connect(name: str, prefix: str, options: dict[str, Any], may_lose_writes: bool) -> Client:
    client = connect(options)
    try:
        check_settings(client, name, may_lose_writes)
        if is_older(name, int(_set_once(client, f"{prefix}:format", str(FORMAT_VERSION)))):
            _upgrade(client, prefix)
    except BaseException:
        client.close()
        raise
    return client


def _upgrade(client: Client, prefix: str) -> None:
    """A process of format 1 checks the version only when it connects. This fails its next call, so that it does."""
    for name, _ in client.zscan_iter(_directory(prefix), count=PAGE_SIZE):
        client.eval(_MOVE, 2, *(_shelf_key(prefix, name.decode(), part) for part in ("state", "state-2")))
    client.set(f"{prefix}:format", FORMAT_VERSION)


def _directory(prefix: str) -> str:
    return f"{prefix}:shelves"


def _shelf_key(prefix: str, shelf: str, part: str) -> str:
    return f"{prefix}:{{shelf:{shelf}}}:{part}"


def _set_once(client: Client, key: str, value: str) -> str:
    """Return the key's value, which is `value` if it had none. Unlike SET NX, this can read on a full server."""
    stored: Any = client.eval(_SET_ONCE, 1, key, value)
    return str(stored.decode())


def _rows(keys: list[bytes], versions: list[int | None], bodies: list[bytes]) -> list[Row]:
    return [(key.decode(), version, body) for key, version, body in zip(keys, versions, bodies, strict=True) if version]
