"""The last fault of each part that fails open, kept where another process can see it: its type and time, no text."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from backstory.errors import StoreError
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.records import Fault
from backstory.runtime.jobs import Jobs
from backstory.stores.protocol import Commit, Store

_SHELF = "_faults"  # a namespace's shelves start with hex digits
_QUIET_SECONDS = 60


class Recorder:
    """Writes in the background and at most once a minute for each part, since the store may be what is failing."""

    def __init__(self, store: Store) -> None:
        self._jobs = Jobs("faults", 1)
        self._store = store
        self._quiet_until: dict[str, float] = {}

    def record(self, fault: Fault) -> None:
        if time.monotonic() >= self._quiet_until.get(fault.part, 0):
            self._quiet_until[fault.part] = time.monotonic() + _QUIET_SECONDS
            with suppress(RuntimeError):  # no thread can start while the interpreter ends
                self._jobs.run(fault.part, partial(self._write, fault))

    def close(self) -> None:
        self._jobs.wait(0.5)
        self._jobs.close(0.1)

    def _write(self, fault: Fault) -> None:
        with suppress(StoreError):
            self._store.commit(_SHELF, Commit(epoch=0, puts={f"fault/{fault.part}": encode(fault)}, durable=False))


def clear(store: Store, parts: Sequence[str]) -> None:
    store.commit(_SHELF, Commit(epoch=0, deletes=[keys.only(f"fault/{part}") for part in parts]))


def check_readable(store: Store) -> None:
    store.read(_SHELF)


def last(store: Store) -> Fault | None:
    [rows] = store.read(_SHELF, spans=[keys.under("fault")]).spans
    return max((decode(row, Fault) for row in rows), key=lambda fault: fault.at, default=None)
