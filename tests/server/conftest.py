import httpx2
import pytest
from proxied import NO_TLS, Proxied

from backstory.server.keys import Keys


@pytest.fixture
def keys(memory):
    return Keys(memory)


@pytest.fixture
def route(memory, fake):
    route = Proxied(fake)
    yield route
    route.close()


@pytest.fixture
def url(memory, route):
    return route.serve(memory)


@pytest.fixture
def http(url):
    with httpx2.Client(base_url=url, verify=NO_TLS, timeout=60) as client:
        yield client
