import os
import time
from contextlib import contextmanager

import pytest
import servers

os.environ.update(
    TZ="UTC",
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OTEL_INSTRUMENTATION_A2A_SDK_ENABLED="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)
time.tzset()
pytest_plugins = ["common_fixtures"]
pytest.register_assert_rewrite("backstory.testing.conformance")


def fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("BACKSTORY_NO_SKIP") == "1":
        report.outcome = "failed"
        report.longrepr = f"BACKSTORY_NO_SKIP=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@contextmanager
def running(server):
    try:
        with server:
            yield server
    except servers.Missing as missing:
        pytest.skip(str(missing))


# The servers are shared by the tests of one process. A test that kills one starts it again.


@pytest.fixture(scope="session")
def postgres_server():
    with running(servers.Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    with running(servers.PgBouncer(postgres_server)) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with running(servers.Redis()) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_server():
    with running(servers.Redis(name="valkey-server")) as server:
        yield server


@pytest.fixture(scope="session")
def redis_tls_server():
    with running(servers.Redis(tls=True)) as server:
        yield server


@pytest.fixture(scope="session")
def redis_cluster_server():
    with running(servers.RedisCluster()) as server:
        yield server


@pytest.fixture
def fresh_url(request, tmp_path_factory):
    """Make an empty store of a kind: "memory", "sqlite", or a server fixture's name without "_server"."""

    def make(kind):
        if kind == "memory":
            return "memory://"
        if kind == "sqlite":
            return str(tmp_path_factory.mktemp("store") / "memory.db")
        server = request.getfixturevalue(f"{kind}_server")
        url = server.fresh_url()
        if hasattr(server, "discard"):
            made.append((server, url))
        return url

    made = []
    yield make
    for server, url in made:
        server.discard(url)


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def durable_url(request, fresh_url):
    return fresh_url(request.param)


@pytest.fixture(params=["memory", "sqlite", "postgres", "redis"])
def store_url(request, fresh_url):
    return fresh_url(request.param)
