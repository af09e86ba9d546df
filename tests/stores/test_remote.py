"""The stores on a server: round trips, lost connections, restarts and refusals."""

import logging
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from servers import PASSWORD, Relay, free_port, with_port

from backstory.errors import StoreError
from backstory.stores import Commit, Span, open_store, remote

ALL = Span("", "~")


@pytest.fixture(params=["postgres", "pgbouncer", "redis", "redis_tls"])
def relay(request, fresh_url):
    with Relay(fresh_url(request.param)) as relay:
        yield relay


@pytest.fixture
def store(relay):
    with closing(open_store(relay.url)) as store:
        store.commit("shelf", Commit(epoch=0, puts={"head": b"1"}, claim="name"))
        yield store


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.1)


def test_a_warm_read_or_commit_is_one_round_trip(store, relay):
    for version in range(1, 12):
        before = relay.round_trips
        store.read("shelf", keys=["head", "other"], spans=[ALL, ALL], since=0)
        assert relay.round_trips == before + 1
        commit = Commit(epoch=0, expect={"head": version}, deletes=[ALL], puts={"head": b"", "log": b""}, label=b"")
        assert store.commit("shelf", commit) == version + 1
        assert relay.round_trips == before + 2


def test_a_warm_cluster_runs_one_script_for_a_read_or_commit(redis_cluster_server):
    nodes, shelves = redis_cluster_server.nodes, [f"shelf{number}" for number in range(30)]

    with closing(open_store(redis_cluster_server.fresh_url())) as store:
        for shelf in shelves:
            store.commit(shelf, Commit(epoch=0))
        for node in nodes:
            node.command("CONFIG", "RESETSTAT")
        for shelf in shelves:
            store.commit(shelf, Commit(epoch=0, version=store.read(shelf).version))
    calls = [node.command("INFO", "commandstats")["cmdstat_evalsha"]["calls"] for node in nodes]
    assert sum(calls) == 2 * len(shelves)
    assert not any("errorstat_MOVED" in node.command("INFO", "errorstats") for node in nodes)


def test_a_dropped_connection_is_replaced(store, relay):
    relay.drop_connections()
    assert store.read("shelf").version == 1
    relay.drop_connections()
    assert store.commit("shelf", Commit(epoch=0)) == 2


def test_a_conditional_commit_whose_answer_is_lost_lands_once(store, relay):
    relay.lose_next_answer = True
    assert store.commit("shelf", Commit(epoch=0, expect={"head": 1}, puts={"head": b"2"})) is None
    assert store.read("shelf", keys=["head"]).rows == {"head": ("head", 2, b"2")}


def test_a_server_that_stops_answering_is_a_store_error(relay, impatient, monkeypatch):
    monkeypatch.setattr(remote, "ANSWER_SECONDS", 1)
    with closing(open_store(relay.url)) as store:
        store.read("shelf")
        relay.silent = True
        with pytest.raises(StoreError, match=r"no answer|Timeout"):
            store.read("shelf")


@pytest.mark.parametrize("kind", ["postgres", "pgbouncer", "redis", "redis_cluster"])
def test_a_call_waits_out_a_restart(kind, request, fresh_url, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 60)
    server = request.getfixturevalue(f"{kind}_server")
    with closing(open_store(fresh_url(kind))) as store:
        store.commit("shelf", Commit(epoch=0, puts={"a": b"kept"}, durable=False))
        server.kill()
        starting = threading.Timer(0.2, server.start)
        starting.start()
        try:
            assert store.commit("shelf", Commit(epoch=0, expect={"a": 1})) == 2
        finally:
            starting.join()


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_errors_and_logs_name_the_cause_and_never_the_password(kind, fresh_url, impatient, caplog):
    caplog.set_level(logging.DEBUG)
    for driver in ("psycopg", "redis"):
        caplog.set_level(logging.DEBUG, driver)
    url = fresh_url(kind)
    faults = {"refused": with_port(url, free_port()), "password": url.replace(PASSWORD, PASSWORD + "x")}
    for cause, bad_url in faults.items():
        with pytest.raises(StoreError, match=f"127.0.0.1.*{cause}") as failure:
            open_store(bad_url).read("shelf")
        assert PASSWORD not in "".join(traceback.format_exception(failure.value)) + caplog.text


def test_postgres_refuses_a_newer_format(postgres_server, fresh_url):
    with closing(open_store(url := fresh_url("postgres"))) as store:
        store.read("shelf")
    postgres_server.sql("UPDATE backstory_format SET version = 99", url)
    with pytest.raises(StoreError, match="format version 99"):
        open_store(url).commit("shelf", Commit(epoch=0))
    assert postgres_server.sql("SELECT * FROM backstory_shelves", url) == []


def test_postgres_keeps_commit_order_where_transactions_are_serializable(fresh_url):
    url = fresh_url("postgres") + "?options=-c%20default_transaction_isolation%3Dserializable"
    with closing(open_store(url)) as store, ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: store.commit("shelf", Commit(epoch=0)), range(40))) == list(range(1, 41))


def prefix_of(url):
    return url.partition("prefix=")[2]


def test_redis_refuses_a_newer_format(redis_server):
    url = redis_server.fresh_url()
    redis_server.command("SET", f"{prefix_of(url)}:format", 99)
    with pytest.raises(StoreError, match="format version 99"):
        open_store(url).commit("shelf", Commit(epoch=0))
    assert len(redis_server.command("KEYS", f"{prefix_of(url)}:*")) == 1


def test_redis_checks_the_servers_certificate(redis_tls_server):
    with pytest.raises(StoreError, match="certificate"):
        open_store(redis_tls_server.fresh_url().partition("&ssl_ca_certs")[0]).read("shelf")


def test_a_full_redis_applies_a_commit_whole_or_not_at_all_and_still_erases(redis_server):
    puts = {f"{number:05}": b"x" * 100 for number in range(20_000)}
    with closing(open_store(redis_server.fresh_url())) as store:
        store.commit("shelf", Commit(epoch=0))
        # Room for the request, but not for the rows that it makes.
        redis_server.command("CONFIG", "SET", "maxmemory", redis_server.command("INFO")["used_memory"] + 5_000_000)
        try:
            assert store.commit("shelf", Commit(epoch=0, puts=puts)) == 2
            with pytest.raises(StoreError, match="maxmemory"):
                store.commit("shelf", Commit(epoch=0, puts={"more": b""}))
            store.close()
            assert [row[0] for row in store.read("shelf", spans=[ALL]).spans[0]] == list(puts)
            assert store.commit("shelf", Commit(epoch=0, deletes=[ALL], withdraws=True)) == 3
        finally:
            redis_server.command("CONFIG", "SET", "maxmemory", 0)


def test_a_redis_user_who_lacks_a_command_writes_nothing(redis_server):
    url = redis_server.fresh_url()
    redis_server.command(
        "ACL", "SETUSER", "limited", "on", f">{PASSWORD}", "~*", "+@all", "-@dangerous", "+info", "-zrem"
    )
    with closing(open_store(url)) as store, closing(open_store(url.replace("//:", "//limited:"))) as limited:
        store.commit("shelf", Commit(epoch=0, puts={"a": b"kept"}))
        with pytest.raises(StoreError, match="ZREM"):
            limited.commit("shelf", Commit(epoch=0, deletes=[ALL]))
        assert limited.read("shelf", spans=[ALL]).spans == [[("a", 1, b"kept")]]
