import io
import json
import os
import sys
from typing import NamedTuple

import pytest

from backstory import Memory
from backstory.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """An empty folder and store, no provider, and search by keywords."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_API", "OPENAI_BASE", "ANTHROPIC_", "BACKSTORY_")) and name != "BACKSTORY_NO_SKIP":
            monkeypatch.delenv(name)
    monkeypatch.setenv("BACKSTORY_STORE", str(tmp_path / "memory.db"))
    monkeypatch.setenv("BACKSTORY_EMBEDDER", "off")
    monkeypatch.setenv("BACKSTORY_DEBUG", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["backstory", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as exit:
            main()
        return Ran(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def memory():
    with Memory(embedder=None) as memory:
        yield memory


@pytest.fixture
def me(memory):
    return memory.user("me")
