import pytest


@pytest.fixture
def open_memory(open_memory):
    """Each Memory has a store of its own unless it is given one, and searches by keywords, so that hits are exact."""
    return lambda store="memory://", **settings: open_memory(store, embedder=None, **settings)


@pytest.fixture
def alex(memory):
    return memory.user("alex")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"
