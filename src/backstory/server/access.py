"""Decides who a request is from, and whose memory it may reach."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from starlette.requests import Request

from backstory.clients.headers import Asked
from backstory.engine import binding_of
from backstory.errors import AccessDenied, StoreError
from backstory.ledger.server_keys import Key
from backstory.memory import Memory
from backstory.server.errors import HttpError
from backstory.server.keys import PREFIX, Keys

_PORT = re.compile(r":\d*$")
_LOCAL_ONLY = "Without keys, this server answers only its own machine, as localhost or 127.0.0.1."


@dataclass(frozen=True)
class Caller:
    """The holder of a key, or with `key` None, the local operator, who may reach everything."""

    key: Key | None
    root: Memory
    default_namespace: str | None
    default_user: str | None

    def namespace(self, path: Sequence[str] = ()) -> list[str]:
        own = self.key.namespace if self.key else self.default_namespace
        own_path = [] if own is None else [own]
        if self.key and path and list(path) != own_path:
            raise AccessDenied("This key is bound to another namespace.")
        return list(path) or own_path

    def memory(self, path: Sequence[str] = ()) -> Memory:
        return reduce(Memory.namespace, self.namespace(path), self.root)

    def user(self, named: str | None) -> str | None:
        if self.key is None or self.key.user is None:
            return self.default_user if named is None else named
        if named not in (None, self.key.user):
            raise AccessDenied("This key is bound to another user.")
        return self.key.user


class Doorkeeper:
    """Once a store has had a key, every request needs one: revoking the last must not open the server."""

    def __init__(self, memory: Memory, keyless: bool, namespace: str | None, user: str | None) -> None:
        self._keys, self._workers, self._keyless = Keys(memory), binding_of(memory).engine.workers, keyless
        self._caller = partial(Caller, root=memory, default_namespace=namespace, default_user=user)
        self._locked: bool | None = None  # None until the store has been read

    def is_locked(self) -> bool:
        self._locked = not self._keyless and self._keys.find("")[1]
        return self._locked

    async def admit(self, request: Request, asked: Asked) -> Caller:
        if not self._keyless:
            secret = _secret_in(request, asked)
            try:
                key, self._locked = await self._workers.run(partial(self._keys.find, secret))
            except StoreError:
                if secret or self._locked is not False:
                    raise
                key = None  # a turn that can do without the store goes on
            if key:
                return self._caller(key)
            if secret:
                raise HttpError(401, "invalid_key", "This Backstory key is unknown or revoked.")
            if self._locked:
                raise HttpError(
                    401, "missing_key", "Send a Backstory key, as the API key or in the Backstory-Key header."
                )
        if not _is_local(request):
            raise AccessDenied(_LOCAL_ONLY)
        return self._caller(None)

    async def admit_to_public(self, request: Request) -> None:
        if not (_is_local(request) or await self._workers.run(self.is_locked)):
            raise AccessDenied(_LOCAL_ONLY)


def refuse_other_sites(request: Request) -> None:
    """Browsers say where a request comes from, in headers that a page cannot set. Other clients send neither."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        own = site in ("same-origin", "none")
    else:
        own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not own:
        raise AccessDenied("Requests from other websites are refused.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_local(request: Request) -> bool:
    """The Host header gives away a website whose name was made to resolve to this machine."""
    headers = request.headers
    forwarded = any(name in headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    host = _PORT.sub("", headers.get("host", "")).strip("[]")
    return not forwarded and is_loopback(host) and request.client is not None and is_loopback(request.client.host)


def _secret_in(request: Request, asked: Asked) -> str:
    names = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
    api_keys = (request.headers.get(name, "").rpartition(" ")[2] for name in names)
    return asked.key or next((key for key in api_keys if key.startswith(PREFIX)), "")
