import subprocess
import sys

import pytest

EXTRAS = {"openai-agents": "agents", "langchain": "langchain", "pydantic-ai": "pydantic_ai", "a2a": "a2a", "mcp": "mcp"}


def stderr_without(package, code):
    script = f"import sys; sys.modules[{package!r}] = None; {code}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_is_named(extra):
    error = stderr_without(EXTRAS[extra], f"import backstory.integrations.{extra.replace('-', '_')}")
    assert f"pip install 'backstory[{extra}]'" in error.splitlines()[-1]


def test_the_mcp_command_names_its_extra_without_a_traceback():
    error = stderr_without("mcp", "sys.argv = ['backstory', 'mcp']; from backstory.cli import main; main()")
    assert "backstory[mcp]" in error
    assert "Traceback" not in error
