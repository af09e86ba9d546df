"""Runs the application under uvicorn, on an address that is safe for the keys that there are."""

import signal
import socket
import sys
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from backstory.errors import InvalidInput
from backstory.server.access import is_loopback
from backstory.server.app import Server
from backstory.server.keys import Keys

_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep an idle connection, so they close first
_OPEN_FILES = 10_240  # a stream takes two


def listen(server: Server, host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError):
        raise InvalidInput(f"The host {host!r} is not an address or a known name.") from None
    if not is_loopback(str(address[0])) and not (server.doorkeeper.is_locked() and Keys(server.memory).all()):
        raise InvalidInput(
            f"Listening on {host} would let other machines in, so it needs keys. "
            "Make one with `backstory keys create`, and leave out --keyless."
        )
    bound = socket.create_server(address, family=family)
    # asyncio turns off Nagle's delay only where a socket names its protocol.
    return socket.socket(family, kind, protocol, bound.detach())


def uvicorn_for(app: ASGIApp, grace: int) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # a URL can name a user
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=grace,
    )
    return uvicorn.Server(config)


def run(server: Server, listener: socket.socket, grace: int) -> None:
    """Serve until SIGINT or SIGTERM, then give open streams `grace` seconds to finish."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))
    # uvicorn raises the signal again once it has stopped, which must not end the process before the store is closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn_for(server, grace).run([listener])
