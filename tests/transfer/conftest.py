import pytest

from backstory import Memory
from backstory.testing import FakeProvider


@pytest.fixture
def open_memory():
    opened = []

    def open_memory(store="memory://", **settings):
        opened.append(Memory(store, **{"embedder": None, "recall_timeout": 30} | settings))
        return opened[-1]

    yield open_memory
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def alex(memory):
    return memory.user("alex")


@pytest.fixture
def fake():
    return FakeProvider()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"
