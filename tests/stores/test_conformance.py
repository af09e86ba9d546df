from contextlib import closing

import pytest

from backstory.stores import Commit, Snapshot, Span, open_store
from backstory.stores.encrypted import Encrypted
from backstory.testing.conformance import StoreConformance


class TestStores(StoreConformance):
    @pytest.fixture(
        params=["memory", "sqlite", "postgres", "pgbouncer", "redis", "redis_tls", "redis_cluster", "valkey"]
    )
    def store(self, request, fresh_url):
        with closing(open_store(fresh_url(request.param))) as store:
            yield store


class TestEncrypted(StoreConformance):
    @pytest.fixture(params=["sqlite", "postgres", "redis"])
    def store(self, request, fresh_url):
        with closing(Encrypted(open_store(fresh_url(request.param)), b"a key for the tests")) as store:
            yield store


def test_none_accepts_everything_and_keeps_nothing():
    with closing(open_store("none://")) as store:
        assert store.commit("shelf", Commit(epoch=7, expect={"a": 3}, claim="name", puts={"a": b"1"})) == 1
        store.scrub()
        assert store.read("shelf", keys=["a"], spans=[Span("", "~")], since=0) == Snapshot(0, 0, {}, [[]], [])
        assert store.owner("name") is None
        assert list(store.shelves("")) == []


def test_memory_is_private_to_its_store_object():
    first, second = open_store("memory://"), open_store("memory://")
    first.commit("shelf", Commit(epoch=0))
    assert (first.read("shelf").version, second.read("shelf").version) == (1, 0)


def test_a_body_of_64_mb(store_url):
    body = bytes(range(256)) * (1 << 18)
    with closing(open_store(store_url)) as store:
        store.commit("shelf", Commit(epoch=0, puts={"image": body}))
        is_intact = store.read("shelf", keys=["image"]).rows["image"][2] == body
        store.commit("shelf", Commit(epoch=0, deletes=[Span("", "~")]))
    assert is_intact
