import asyncio
import gc

import pytest

from backstory import Memory
from backstory.testing import FakeProvider


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def one_loop():
    """Frameworks leave their clients to be closed when collected, which needs the loop that they were used on."""
    yield
    gc.collect()
    await asyncio.sleep(0.05)


@pytest.fixture
def fake():
    return FakeProvider()


@pytest.fixture
def url(fake):
    with fake.serve() as url:
        yield url


@pytest.fixture
def open_memory(tmp_path):
    opened = []

    def open_memory(**settings):
        opened.append(Memory(tmp_path / "memory.db", **{"embedder": None, "recall_timeout": 30} | settings))
        return opened[-1]

    yield open_memory
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_memory):
    return open_memory()
