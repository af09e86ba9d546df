"""Runs each page's Python examples, top to bottom, as a user's script against a fake provider."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import backstory
from backstory.testing import FakeProvider

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(page, folder):
    script, fake = folder / "example.py", FakeProvider()
    script.write_text("\n".join(examples(page)), encoding="utf-8")
    with fake.serve() as url:
        settings = {
            "OPENAI_BASE_URL": url + "/v1",
            "OPENAI_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "unused",
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "unused",
            "BACKSTORY_STORE": str(folder / "default.db"),
        }
        done = subprocess.run(
            [sys.executable, script], cwd=folder, env=os.environ | settings, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    return fake


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    assert run(page, tmp_path).refusals == []


def test_the_readme_recalls_what_it_promises(tmp_path):
    assert "peanuts" in str(run(PAGES[0], tmp_path).requests[1].messages)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    handles = (backstory.Memory, backstory.User, backstory.Conversation, backstory.Turn)
    names = {*backstory.__all__, *(name for handle in handles for name in vars(handle) if not name.startswith("_"))}
    assert {name for name in names if not re.search(rf"[`. ]{name}\b", reference)} == set()
