"""The contract of a `Store`, as pytest tests. Subclass `StoreConformance` and give it a `store` fixture."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from backstory.stores import Commit, Row, Snapshot, Span, Store

T = TypeVar("T")

SHELF = "0" * 16 + "." + "a" * 32
OTHER = "0" * 16 + "." + "b" * 32
ALL = Span("", "~")


def _write(store: Store, shelf: str = SHELF, *, epoch: int = 0, **fields: Any) -> int | None:
    return store.commit(shelf, Commit(epoch=epoch, **fields))


def _rows(store: Store, shelf: str = SHELF) -> list[Row]:
    return store.read(shelf, spans=[ALL]).spans[0]


def _together(work: Callable[[int], T], count: int = 8) -> list[T]:
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


class StoreConformance:
    """The `store` fixture must give a new, empty store for each test."""

    def test_an_unwritten_shelf_is_empty_and_a_read_leaves_it_so(self, store: Store) -> None:
        assert isinstance(store, Store)
        assert store.read(SHELF, keys=["a", "b"], spans=[ALL, ALL], since=0) == Snapshot(0, 0, {}, [[], []], [])
        assert list(store.shelves("")) == []
        assert store.owner("claim") is None

    def test_every_commit_adds_one_to_its_own_shelfs_version(self, store: Store) -> None:
        assert _write(store, puts={"a": b"1", "b": b"1"}) == 1
        assert _write(store, OTHER, puts={"a": b"other"}) == 1
        assert _write(store) == 2
        assert _write(store, puts={"b": b"3"}, durable=False) == 3
        rows = {"a": ("a", 1, b"1"), "b": ("b", 3, b"3")}
        assert store.read(SHELF, keys=["missing", "b", "a", "b"]) == Snapshot(3, 0, rows, [], [])
        _write(store, deletes=[ALL])
        assert store.read(SHELF, keys=["a"]) == Snapshot(4, 0, {}, [], [])
        assert _rows(store, OTHER) == [("a", 1, b"other")]

    def test_bodies_come_back_as_the_same_bytes(self, store: Store) -> None:
        bodies = [b"", b"\0", b"a\0\0", bytes(range(256)), random.Random(0).randbytes(3_000_000), b""]
        for body in bodies:
            _write(store, puts={"a": body})
            found = store.read(SHELF, keys=["a"]).rows["a"][2]
            assert (type(found), found) == (bytes, body)

    def test_keys_are_any_printable_ascii_in_byte_order(self, store: Store) -> None:
        keys = sorted([*(f"k{chr(code)}1" for code in range(32, 127)), "k", "NULL", "null", "007", "7", "-", "+"])
        _write(store, puts=dict.fromkeys(reversed(keys), b""))
        found = store.read(SHELF, keys=keys, spans=[ALL], since=0)
        assert [row[0] for row in found.spans[0]] == [row[0] for row in found.changes] == sorted(found.rows) == keys

    def test_spans_keep_their_bounds_limit_and_direction(self, store: Store) -> None:
        _write(store, puts=dict.fromkeys("abcde", b""))
        wanted = {
            Span("b", "d"): "bc",
            Span("b", "d", reverse=True): "cb",
            Span("a", "~", limit=2): "ab",
            Span("a", "e", limit=2, reverse=True): "dc",
            Span("a", "~", limit=0): "",
            Span("c", "c"): "",
            Span("d", "b"): "",
            Span("a", ""): "",
        }
        found = store.read(SHELF, spans=list(wanted)).spans
        assert ["".join(row[0] for row in rows) for rows in found] == list(wanted.values())

    def test_changes_are_the_live_rows_by_version_and_then_key(self, store: Store) -> None:
        _write(store, puts={"z": b"", "rewritten": b"", "deleted": b""})
        _write(store, puts={"y": b"", "x": b""})
        _write(store, puts={"rewritten": b"new"}, deletes=[Span("d", "e")])
        changes = [("z", 1, b""), ("x", 2, b""), ("y", 2, b""), ("rewritten", 3, b"new")]
        found = [store.read(SHELF, since=since).changes for since in (None, 0, 1, 3, 4)]
        assert found == [[], changes, changes[1:], [], []]

    def test_deletes_ignore_their_limit_and_come_before_puts(self, store: Store) -> None:
        _write(store, puts=dict.fromkeys("abcd", b"old"))
        _write(store, deletes=[Span("a", "d", limit=1, reverse=True), Span("b", "c")], puts={"b": b"new", "e": b"add"})
        assert _rows(store) == [("b", 2, b"new"), ("d", 1, b"old"), ("e", 2, b"add")]

    def test_a_failed_condition_writes_nothing(self, store: Store) -> None:
        _write(store, OTHER, claim="taken")
        _write(store, puts={"a": b"kept"}, label=b"kept", withdraws=True)
        effects: dict[str, Any] = {"epoch": 1, "puts": {"b": b""}, "deletes": [ALL], "label": b"new", "withdraws": True}
        failing: list[dict[str, Any]] = [{"epoch": 0}, {"epoch": 2}, {"version": 0}, {"version": 2}, {"claim": "taken"}]
        failing += [{"expect": expect} for expect in ({"a": 0}, {"a": 2}, {"a": 1, "b": 1})]
        for condition in failing:
            assert _write(store, **effects | condition) is None, condition
            assert store.read(SHELF, spans=[ALL]) == Snapshot(1, 1, {}, [[("a", 1, b"kept")]], [])
            assert dict(store.shelves(SHELF)) == {SHELF: b"kept"}
        assert _write(store, **effects, version=1, expect={"a": 1, "b": 0}, claim="free") == 2
        assert store.read(SHELF, spans=[ALL]) == Snapshot(2, 2, {}, [[("b", 2, b"")]], [])

    def test_a_failed_first_commit_makes_no_shelf(self, store: Store) -> None:
        assert _write(store, epoch=1) is _write(store, version=1) is _write(store, expect={"a": 1}) is None
        assert list(store.shelves("")) == []
        assert _write(store, version=0, expect={"a": 0}) == 1

    def test_a_claim_is_its_shelfs_for_good(self, store: Store) -> None:
        assert _write(store, claim="name") == 1
        assert _write(store, claim="name", deletes=[ALL], withdraws=True) == 2
        assert _write(store, OTHER, claim="name") is None
        assert store.owner("name") == SHELF
        assert dict(store.shelves("")) == {SHELF: b""}

    def test_shelves_are_listed_by_literal_prefix_with_their_last_label(self, store: Store) -> None:
        for name in ("a", "a.1", "a.2", "a_1", "a%1", "a*1", "A.1", "b.1"):
            _write(store, name, label=b"first\0\xff")
        _write(store, "a.1")
        _write(store, "a.2", label=b"")
        assert sorted(store.shelves("a.")) == [("a.1", b"first\0\xff"), ("a.2", b"")]
        assert [len(list(store.shelves(prefix))) for prefix in ("", "a", "a_", "a%", "a*", "c")] == [8, 6, 1, 1, 1, 0]

    def test_a_long_listing_is_whole_while_the_caller_commits(self, store: Store) -> None:
        names = [f"tenant.{number:04}" for number in range(1010)]
        for name in names:
            _write(store, name, durable=False)
        assert sorted(name for name, _ in store.shelves("tenant.") if _write(store, name, durable=False)) == names

    def test_large_reads_and_commits(self, store: Store) -> None:
        keys = [f"log/{'c' * 24}/{number:010}" for number in range(10_000)]
        rows = [(key, 1, key.encode()) for key in keys]
        assert _write(store, puts={key: key.encode() for key in keys}, expect=dict.fromkeys(keys, 0)) == 1
        spans = [Span(key, key + "~") for key in keys[:2000]]
        found = store.read(SHELF, keys=keys, spans=[ALL, *spans], since=0)
        assert sorted(found.rows.values()) == found.changes == rows
        assert found.spans == [rows, *([row] for row in rows[:2000])]
        assert _write(store, deletes=[*spans[:1000], Span(keys[1001], "~")]) == 2
        assert _rows(store) == [rows[1000]]

    def test_random_commits_agree_with_a_dictionary_and_scrub_changes_nothing(self, store: Store) -> None:
        chance = random.Random(0)
        model: dict[str, Row] = {}
        for version in range(1, 120):
            start = chance.randrange(60)
            span = Span(f"{start:02}", f"{start + chance.randrange(6):02}")
            puts = {f"{chance.randrange(60):02}": chance.randbytes(chance.randrange(9) ** 4) for _ in range(4)}
            assert _write(store, deletes=[span], puts=puts) == version
            model = {key: row for key, row in model.items() if not span.start <= key < span.stop}
            model |= {key: (key, version, body) for key, body in puts.items()}
            if version % 20 == 0:
                store.scrub()
            assert _rows(store) == sorted(model.values())

    def test_concurrent_commits_each_get_their_own_version(self, store: Store) -> None:
        versions: dict[str, int | None] = {}

        def append(thread: int) -> None:
            for key in (f"{thread}/{number}" for number in range(20)):
                versions[key] = _write(store, puts={key: b""})

        _together(append)
        assert set(versions.values()) == set(range(1, 161))
        assert {key: version for key, version, _ in _rows(store)} == versions

    def test_conditional_commits_lose_no_update(self, store: Store) -> None:
        def count_to_ten(thread: int) -> None:
            done = 0
            while done < 10:
                seen = store.read(SHELF, keys=["count"])
                _, version, tally = seen.rows.get("count", ("", 0, b""))
                condition: dict[str, Any] = {"expect": {"count": version}} if thread % 2 else {"version": seen.version}
                done += _write(store, puts={"count": tally + b"|"}, **condition) is not None

        _together(count_to_ten)
        assert _rows(store) == [("count", 80, b"|" * 80)]

    def test_one_of_many_rivals_wins_a_claim(self, store: Store) -> None:
        claims = [f"claim{number}" for number in range(10)]
        won = _together(lambda rival: [claim for claim in claims if _write(store, f"shelf{rival}", claim=claim)])
        winners = sorted((claim, f"shelf{rival}") for rival, its_claims in enumerate(won) for claim in its_claims)
        assert winners == [(claim, store.owner(claim)) for claim in claims]

    def test_a_read_is_one_snapshot_and_following_changes_misses_none(self, store: Store) -> None:
        def write_or_follow(thread: int) -> None:
            if thread < 3:
                for key in (f"log/{thread}/{number}" for number in range(30)):
                    _write(store, puts={"a": b"", "z": b"", key: b""})
                return
            followed: set[str] = set()
            since = 0
            while since < 90:
                seen = store.read(SHELF, keys=["a", "z"], spans=[Span("log/", "log/~")], since=since)
                followed |= {row[0] for row in seen.changes} - {"a", "z"}
                assert len(followed) == len(seen.spans[0]) == seen.version >= since
                assert [row[1] for row in seen.rows.values()] == [seen.version] * (2 if seen.version else 0)
                since = seen.version

        _together(write_or_follow, count=5)

    def test_close_may_be_called_twice(self, store: Store) -> None:
        assert _write(store) == 1
        store.close()
        store.close()
