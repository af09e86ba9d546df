"""The fixtures that most tests share: a fake provider, Memories, and applications between them."""

import asyncio
import gc

import pytest
from apps import FORMATS, App, Wrapped
from proxied import ROUTES

from backstory import Memory
from backstory.testing import FakeProvider


@pytest.fixture
def fake():
    return FakeProvider()


@pytest.fixture
def url(fake):
    with fake.serve() as url:
        yield url


@pytest.fixture
def events():
    return []


@pytest.fixture(scope="session")
def encoder():
    """The default encoder is on disk and loaded, so that no test depends on how long that takes."""
    with Memory("memory://") as memory:
        memory.user("alex").remember("Anything")
        memory.reindex()
        memory.user("alex").search("Anything")


@pytest.fixture(scope="session")
def multilingual(encoder):
    """So are the encoder and the detector for other languages."""
    with Memory("memory://") as memory:
        memory.user("alex").remember("Tengo una gata y dos perros.")
        memory.reindex()


@pytest.fixture
def open_memory(tmp_path, events, encoder):
    """Opens Memories on one file, as restarts of a program would.

    The settings are the defaults, but for a deadline that a busy machine cannot miss. core/test_defaults.py keeps that.
    """
    opened = []

    def open_memory(store=tmp_path / "memory.db", **settings):
        opened.append(Memory(store, **{"recall_timeout": 30, "on_event": events.append} | settings))
        return opened[-1]

    yield open_memory
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture(params=ROUTES, ids=["sync", "async", "proxy"])
def route(request, fake):
    route = request.param(fake)
    yield route
    route.close()


@pytest.fixture
def app(memory, route, format):
    """An application in each format, by each route."""
    return App(memory, route, format)


@pytest.fixture
def wrapped(memory, fake, format):
    """An application in each format, on a wrapped blocking client."""
    return App(memory, Wrapped(fake), format)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def one_loop():
    """Frameworks leave their clients to be closed when collected, which needs the loop that they were used on."""
    yield
    gc.collect()
    await asyncio.sleep(0.05)
