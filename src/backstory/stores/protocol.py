"""What a store must do: read a snapshot of a shelf, and apply one conditional commit to it.

A shelf is everything that one owner has: opaque rows in key order, a version that counts its commits, and an
epoch that counts the commits which withdrew something. A store knows nothing of messages or notes. Shelf names,
claims and keys are short printable ASCII, made from hashes, so no user's text is ever part of a query.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from msgspec import Struct

FORMAT_VERSION = 2


class Span(NamedTuple):
    """The keys with `start <= key < stop`, in byte order; `reverse` takes them from the top."""

    start: str
    stop: str
    limit: int | None = None
    reverse: bool = False


# Key, the shelf's version when it was last written, and body.
Row = tuple[str, int, bytes]


class Snapshot(NamedTuple):
    """The answer to one read. A shelf that was never written has version 0 and epoch 0."""

    version: int
    epoch: int
    rows: dict[str, Row]  # those of the requested keys that exist
    spans: list[list[Row]]  # one list for each requested span
    changes: list[Row]  # the rows written after version `since`, by version and then by key


class Commit(Struct, kw_only=True):
    """One atomic write: if every condition holds, the deletes and then the puts."""

    epoch: int  # condition: the shelf's epoch
    version: int | None = None  # condition: the shelf's version
    expect: Mapping[str, int] = {}  # condition: each key's version, 0 for a key that must be absent
    claim: str | None = None  # condition: this name is free or the shelf's own; it is then the shelf's for good
    deletes: Sequence[Span] = ()  # their limit and direction are not used
    puts: Mapping[str, bytes] = {}
    label: bytes | None = None  # replaces the label that `shelves` lists
    withdraws: bool = False  # adds one to the epoch
    durable: bool = True  # False for derived rows, which a power cut may take


@runtime_checkable
class Store(Protocol):
    """Safe across threads and forks. Every fault is raised as `StoreError`."""

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        """Read all that is asked for from one snapshot, in one round trip."""

    def commit(self, shelf: str, commit: Commit) -> int | None:
        """Return the shelf's new version, one more than before, or None if a condition failed.

        After a lost connection a store may send the commit again: callers recognise their own earlier write.
        """

    def owner(self, claim: str) -> str | None:
        """Return the shelf that holds the claim."""

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """Yield, in any order, the name and label (empty if none) of each written shelf whose name starts so."""

    def scrub(self) -> None:
        """Remove the bytes of deleted and overwritten rows from the medium, as far as it allows."""

    def close(self) -> None:
        """Release connections and files."""
