"""Real uvicorn servers on loopback, and the route by which the scenario tests reach the fake through the proxy."""

import asyncio
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager
from functools import cache
from urllib.parse import quote

import anthropic
import openai
from apps import Wrapped, WrappedAsync

from backstory.server.app import Server
from backstory.server.run import uvicorn_for
from backstory.server.upstream import Upstream

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the usual certificates would be most of a test's time


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@contextmanager
def serving(server):
    """Yield the URL of a Server. uvicorn's own start and stop poll slowly, so this does without its main loop."""
    uvicorn = uvicorn_for(server, grace=1)
    uvicorn.config.load()
    uvicorn.lifespan = uvicorn.config.lifespan_class(uvicorn.config)
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))

    async def stop():
        uvicorn.servers[0].close()
        for connection in list(uvicorn.server_state.connections):
            connection.transport.close()
        await asyncio.gather(*uvicorn.server_state.tasks)
        await uvicorn.lifespan.shutdown()

    asyncio.run_coroutine_threadsafe(uvicorn.startup([listener]), _loop()).result()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        asyncio.run_coroutine_threadsafe(stop(), _loop()).result()


def sdk_client(sdk, url, http, **options):
    options = {"api_key": "fake-key", "max_retries": 0, "http_client": http} | options
    if sdk == "anthropic":
        return anthropic.Anthropic(base_url=url, **options)
    return openai.OpenAI(base_url=f"{url}/v1", **options)


def headers_for(scope):
    named = {name.replace("_", "-"): value for name, value in scope.items() if value is not None}
    return {f"Backstory-{name}-Encoded": quote(str(value)) for name, value in named.items()}


class Proxied(Wrapped):
    """Reaches the fake with stock clients, through a server for each Memory. `options` go to the clients."""

    def __init__(self, fake, **options):
        self.fake, self.options, self.urls, self._stack = fake, options, {}, ExitStack()
        self.upstream = self._stack.enter_context(fake.serve())
        self.http = self._stack.enter_context(openai.DefaultHttpxClient(verify=NO_TLS, timeout=60))

    def serve(self, memory, key=None, **settings):
        server = Server(memory, Upstream(self.upstream, key), **settings)
        self.urls[memory] = self._stack.enter_context(serving(server))
        return self.urls[memory]

    def client(self, memory, sdk, scope):
        url = self.urls.get(memory) or self.serve(memory)
        return sdk_client(sdk, url, self.http, default_headers=headers_for(scope), **self.options)

    def close(self):
        self._stack.close()


ROUTES = [Wrapped, WrappedAsync, Proxied]
