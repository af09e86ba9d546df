import httpx2
import pytest
from apps import FORMATS, App
from proxied import NO_TLS, Proxied

from backstory import Memory
from backstory.server.keys import Keys
from backstory.testing import FakeProvider


@pytest.fixture
def fake():
    return FakeProvider()


@pytest.fixture
def memory(tmp_path):
    with Memory(tmp_path / "memory.db", embedder=None, recall_timeout=30) as memory:
        yield memory


@pytest.fixture
def keys(memory):
    return Keys(memory)


@pytest.fixture
def route(memory, fake):
    route = Proxied(fake)
    yield route
    route.close()


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def app(memory, route, format):
    return App(memory, route, format)


@pytest.fixture
def url(memory, route):
    return route.serve(memory)


@pytest.fixture
def http(url):
    with httpx2.Client(base_url=url, verify=NO_TLS, timeout=60) as client:
        yield client
