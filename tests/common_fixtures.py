"""The fixtures that most tests share: a fake provider, Memories, and applications between them."""

import pytest
from apps import FORMATS, App, Wrapped, WrappedAsync
from proxied import Proxied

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


@pytest.fixture
def open_memory(tmp_path, events):
    """Opens Memories on one file, as restarts of a program would. They search by keywords unless told otherwise."""
    opened = []

    def open_memory(store=tmp_path / "memory.db", **settings):
        opened.append(Memory(store, **{"embedder": None, "recall_timeout": 30, "on_event": events.append} | settings))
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


@pytest.fixture(params=[Wrapped, WrappedAsync, Proxied], ids=["sync", "async", "proxy"])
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
