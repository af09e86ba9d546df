import subprocess
import sys
import traceback

import pytest

from backstory.errors import InvalidInput
from backstory.stores import open_store

SECRET = "hunter2"


def test_paths_are_resolved_and_nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "a b" / "m.db"
    for target in (path, str(path), "a b/m.db", "~/a b/m.db", "sqlite:///a%20b/m.db", f"sqlite:///{path}"):
        assert str(open_store(target)) == str(path)
    assert list(tmp_path.iterdir()) == []


def test_the_default_is_the_environments_store_or_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("BACKSTORY_STORE", "none://")
    assert str(open_store(None)) == "none://"
    monkeypatch.delenv("BACKSTORY_STORE")
    assert str(open_store(None)).startswith(str(tmp_path))


def test_a_store_is_taken_as_it_is():
    store = open_store("memory://")
    assert open_store(store) is store


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (f"postgresql://me:{SECRET}@127.0.0.1:1/app", "postgresql://127.0.0.1:1/app"),
        (f"postgres://127.0.0.1:1,[::1]:1/app?password={SECRET}", "postgres://127.0.0.1:1,[::1]:1/app"),
        ("postgresql:///app", "postgresql:///app"),
        (f"redis://:{SECRET}%40@127.0.0.1:1/2", "redis://127.0.0.1:1/2"),
        (f"REDISS://127.0.0.1:1?ssl_password={SECRET}", "rediss://127.0.0.1:1"),
    ],
)
def test_a_servers_name_has_no_password(url, name):
    assert str(open_store(url)) == name


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("", "empty"),
        ("a\0b", "NUL"),
        (7, "got int"),
        (":memory:", "memory://"),
        ("memory://name", "nothing after"),
        ("sqlite://m.db", "sqlite:///"),
        ("sqlite:///m.db?mode=ro", "no options"),
        (f"mysql://me:{SECRET}@127.0.0.1/app", "mysql"),
        (f"postgresql:/me:{SECRET}@127.0.0.1/app", "not understood"),
        (f"host=127.0.0.1 password={SECRET}", "connection string"),
        (f"jdbc:postgresql://me:{SECRET}@127.0.0.1/app", "connection string"),
        (f"postgresql://me:{SECRET}/app", "number for the port"),
        (f"postgresql://me:x@{SECRET}@127.0.0.1/app", "percent-encode"),
        (f"postgresql://me:1/{SECRET}@127.0.0.1/app", "percent-encode"),
        (f"postgresql://me:%zz{SECRET}@127.0.0.1/app", "percent-escape"),
        (f"postgresql://127.0.0.1/app?password=x&{SECRET}=1", "unknown option"),
        (f"redis://:x#{SECRET}@127.0.0.1", "percent-encode"),
        (f"redis://:{SECRET}@127.0.0.1:99999", "port"),
        (f"redis://:{SECRET}@127.0.0.1/app", "must be a number"),
        (f"redis://:{SECRET}@127.0.0.1?ssl_ca_certs=ca.pem", "unknown option"),
        (f"redis://:{SECRET}@127.0.0.1?prefix={{a}}", "prefix"),
    ],
)
def test_a_bad_target_is_refused_by_cause_without_its_password(target, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        open_store(target)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("driver", "url", "extra"), [("psycopg", "postgres://", "postgres"), ("redis", "redis://", "redis")]
)
def test_a_missing_driver_names_its_extra(driver, url, extra):
    script = f"import sys; sys.modules[{driver!r}] = None; import backstory.stores as s; s.open_store({url!r})"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert f"InvalidInput: This store needs an extra: pip install 'backstory[{extra}]'" in errors


def test_importing_loads_no_backend():
    script = "import sys, backstory.stores; print({'sqlite3', 'psycopg', 'redis', 'platformdirs'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
