import pytest


@pytest.fixture
def open_memory(open_memory):
    """Here each Memory has a store of its own, unless it is given one."""
    return lambda store="memory://", **settings: open_memory(store, **settings)


@pytest.fixture
def alex(memory):
    return memory.user("alex")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"
