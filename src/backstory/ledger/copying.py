"""Copies a whole store into another, a shelf at a time. After a kill it goes on with the shelves that are left."""

from collections.abc import Callable, Iterator

from backstory.errors import StoreError
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import encode
from backstory.ledger.shelf import Shelf
from backstory.stores.protocol import Commit, Span, Store

_DONE = "_copied"  # a namespace's shelves start with hex digits
_ALL = Span("", "~")
_LEFT_BEHIND = ("writer", "lease", keys.PROFILE)  # they hold the source's versions or clocks
_ORDERED = ("note", "erasure", "erased")  # which of these was written first has a meaning
_ROWS, _BYTES = 500, 8 * 2**20  # in one commit
_PASSES = 3


def copy(source: Store, target: Store, progress: Callable[[float], object]) -> int:
    """Return the number of shelves. Raise if the source is still being written to."""
    for _ in range(_PASSES):
        shelves, changed = list(source.shelves("")), False
        for number, (name, label) in enumerate(shelves, 1):
            version, key = source.read(name).version, f"shelf/{name}"
            if Shelf(target, _DONE).get(key, int) != version:
                _copy(Shelf(source, name), Shelf(target, name), label)
                target.commit(_DONE, Commit(epoch=0, puts={key: encode(version)}, durable=False))
                changed = True
            progress(number / len(shelves))
        if not changed:
            return len(shelves)
    raise StoreError(f"{source} is still being written to. Stop what uses it, and run this again.")


def _copy(source: Shelf, target: Shelf, label: bytes) -> None:
    epoch, listed = source.read().epoch, [(version, key, len(body)) for key, version, body in source.scan(_ALL)]
    for lower in range(target.read().epoch, epoch):
        _commit(target, Commit(epoch=lower, withdraws=True, durable=False))
    _commit(target, Commit(epoch=epoch, deletes=[_ALL], label=label, durable=False))
    for batch in _batches(sorted(listed)):
        puts = {key: body for key, _, body in source.read(batch).rows.values()}
        _commit(target, Commit(epoch=epoch, puts=puts, durable=False))
    for log_key in (keys.parts(key)[0] for _, key, _ in listed if keys.kind_of(key) == "head"):
        owner = Shelf(target.store, source.store.owner(log_key) or target.name)  # an adopted log's is another shelf
        _commit(owner, Commit(epoch=owner.read().epoch, claim=log_key, durable=False))


def _batches(oldest_first: list[tuple[int, str, int]]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = ordered = 0
    for version, key, length in oldest_first:
        is_ordered = keys.kind_of(key) in _ORDERED
        if len(batch) >= _ROWS or size > _BYTES or (is_ordered and ordered not in (0, version)):
            yield batch
            batch, size, ordered = [], 0, 0
        if keys.kind_of(key) not in _LEFT_BEHIND:
            batch.append(key)
            size, ordered = size + length, version if is_ordered else ordered
    yield batch


def _commit(shelf: Shelf, commit: Commit) -> None:
    if shelf.commit(commit) is None:
        raise StoreError(f"{shelf.store} was changed by something else during the copy.")
