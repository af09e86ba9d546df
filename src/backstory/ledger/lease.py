"""Lets one process at a time summarise a conversation, or learn from a user, so that two do not both pay."""

import time

from backstory.ledger.schema import keys
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit

_SECONDS = 12  # how long a killed process keeps the others waiting


class Lease:
    def __init__(self, shelf: Shelf, name: str) -> None:
        self._shelf, self._key = shelf, f"lease/{name}"
        self._mine = b""
        self._renew_at = 0.0

    def hold(self) -> bool:
        """Take the lease, or renew it if that is due. False if another process has it."""
        if time.monotonic() < self._renew_at:
            return True
        until = repr(time.time() + _SECONDS).encode()
        taken = until_won(lambda: self._write(until))
        self._renew_at = time.monotonic() + _SECONDS / 3 if taken else 0.0
        return taken

    def release(self) -> None:
        if self._mine:
            until_won(lambda: self._write(None))

    def _write(self, body: bytes | None) -> bool | None:
        snapshot = self._shelf.read([self._key])
        _, written, until = snapshot.rows.get(self._key, ("", 0, b"0"))
        # A time too far ahead was written by a clock that has since been put back.
        if until not in (self._mine, body) and 0 < float(until) - time.time() < 10 * _SECONDS:
            return False
        puts = {} if body is None else {self._key: body}
        expect, deletes = {self._key: written}, [keys.only(self._key)]
        if not self._shelf.commit(
            Commit(epoch=snapshot.epoch, expect=expect, deletes=deletes, puts=puts, durable=False)
        ):
            return None
        self._mine = body or b""
        return True
