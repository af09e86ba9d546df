"""The store that remembers nothing: every read is empty and every commit succeeds."""

from collections.abc import Iterator, Sequence

from backstory.stores.protocol import Commit, Snapshot, Span


class NoStore:
    def __str__(self) -> str:
        return "none://"

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        return Snapshot(0, 0, {}, [[] for _ in spans], [])

    def commit(self, shelf: str, commit: Commit) -> int | None:
        return 1

    def owner(self, claim: str) -> str | None:
        return None

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def scrub(self) -> None:
        pass

    def close(self) -> None:
        pass
