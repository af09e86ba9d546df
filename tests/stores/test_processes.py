"""Threads, processes and forks, on every durable store."""

import ctypes
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from backstory.stores import Commit, Span, open_store

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
forking = multiprocessing.get_context("fork")


def put(store, key):
    return store.commit("shelf", Commit(epoch=0, puts={key: b"body"}))


def keys_in(url):
    with closing(open_store(url)) as store:
        return {row[0] for row in store.read("shelf", spans=[Span("", "~")]).spans[0]}


def fork(work, *args):
    child = forking.Process(target=work, args=args, daemon=True)
    child.start()
    return child


def succeeded(children):
    for child in children:
        child.join()
    return all(child.exitcode == 0 for child in children)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "pgbouncer", "redis", "redis_cluster"])
def test_eight_processes_set_up_one_new_store_at_once(kind, fresh_url):
    def write(url, start, writer):
        store = open_store(url)
        start.wait()
        for number in range(10):
            put(store, f"{writer}/{number}")

    for _ in range(3):
        url, start = fresh_url(kind), forking.Barrier(8)
        assert succeeded([fork(write, url, start, writer) for writer in range(8)])
        assert len(keys_in(url)) == 80


def test_forks_taken_while_threads_write_can_write_too(durable_url):
    store, stop = open_store(durable_url), threading.Event()

    def keep_writing(thread):
        count = 0
        while not stop.is_set():
            count += 1
            put(store, f"{thread}/{count}")
        return count

    with closing(store), ThreadPoolExecutor(3) as threads:
        counts = threads.map(keep_writing, range(3))
        children_did_well = succeeded([fork(put, store, f"child/{child}") for child in range(6)])
        stop.set()
        assert children_did_well
        assert sum(counts) + 6 == len(keys_in(durable_url))


def test_a_child_loses_nothing_when_its_parent_closes_the_store(durable_url):
    store, step = open_store(durable_url), forking.Barrier(2, timeout=30)

    def outlive():
        put(store, "early")
        step.wait()
        step.wait()
        put(store, "late")

    put(store, "parent")
    child = fork(outlive)
    step.wait()
    put(store, "parent again")
    store.close()
    step.wait()
    assert succeeded([child])
    assert keys_in(durable_url) == {"parent", "early", "parent again", "late"}


def test_the_same_holds_for_a_fork_that_runs_no_hooks(durable_url):
    def serve_like_uwsgi():
        store, step = open_store(durable_url), forking.Barrier(2, timeout=10)
        put(store, "parent")
        if (child := ctypes.PyDLL(None).fork()) == 0:
            try:
                put(store, "early")
                step.wait()
                step.wait()
                put(store, "late")
            finally:
                os._exit(0)
        step.wait()
        put(store, "parent again")
        store.close()
        step.wait()
        os.waitpid(child, 0)

    assert succeeded([fork(serve_like_uwsgi)])
    assert keys_in(durable_url) == {"parent", "early", "parent again", "late"}


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "redis", "redis_cluster"])
def test_open_files_are_bounded_and_close_releases_them(kind, fresh_url):
    def use_and_count(url):
        before = (len(os.listdir("/dev/fd")), threading.active_count())
        store = open_store(url)
        threads = [threading.Thread(target=put, args=(store, str(number))) for number in range(200)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert store.read("shelf").version == 200
        assert len(os.listdir("/dev/fd")) <= before[0] + 30
        store.close()
        assert (len(os.listdir("/dev/fd")), threading.active_count()) == before

    # In a child, where no other test's threads or garbage can change the counts.
    assert succeeded([fork(use_and_count, fresh_url(kind))])
