"""A short command ends cleanly while vectors are still being made."""

import subprocess
import sys

import pytest
from apps import filler, user

from backstory import BackstoryError, Memory

# As on a busy machine, where a batch of vectors outlasts the wait at exit.
IMPATIENT = "from backstory.engine import lifecycle; lifecycle._EXIT_SECONDS = 0; import backstory.__main__"


def test_a_search_with_a_backlog_does_not_abort():
    with Memory() as memory:
        try:
            memory.reindex()
        except BackstoryError as error:
            pytest.skip(str(error))
    with Memory(recall=False) as memory:
        memory.user("me").conversation("c").append([user(f"{i} {filler(100)}") for i in range(500)])
    command = [sys.executable, "-c", IMPATIENT, "search", "foxes", "--embedder", "default"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
