"""Lets one process at a time summarise a conversation, so that two do not both pay."""

import time

from backstory.ledger import keys
from backstory.ledger.shelf import Chat, Retries
from backstory.stores.protocol import Commit

_SECONDS = 12  # how long a killed process keeps the others waiting


class Lease:
    def __init__(self, chat: Chat) -> None:
        self._shelf, self._key = chat.shelf, f"lease/{chat.key}"
        self._mine = b""
        self._renew_at = 0.0

    def hold(self) -> bool:
        """Take the lease, or renew it if that is due. False if another process has it."""
        if time.monotonic() < self._renew_at:
            return True
        held = self._write(repr(time.time() + _SECONDS).encode())
        self._renew_at = time.monotonic() + _SECONDS / 3 if held else 0.0
        return held

    def release(self) -> None:
        if self._mine:
            self._write(None)

    def _write(self, body: bytes | None) -> bool:
        retries = Retries()
        while True:
            snapshot = self._shelf.read([self._key])
            _, written, held = snapshot.rows.get(self._key, ("", 0, b"0"))
            # A time too far ahead was written by a clock that has since been put back.
            if held not in (self._mine, body) and 0 < float(held) - time.time() < 10 * _SECONDS:
                return False
            puts = {} if body is None else {self._key: body}
            expect, deletes = {self._key: written}, [keys.only(self._key)]
            if self._shelf.commit(
                Commit(epoch=snapshot.epoch, expect=expect, deletes=deletes, puts=puts, durable=False)
            ):
                self._mine = body or b""
                return True
            retries.lost()
