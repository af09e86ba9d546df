"""Opens a store with a key or without one, and refuses the wrong choice before anything is written."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from backstory.errors import InvalidInput, StoreError
from backstory.runtime.forks import no_fork
from backstory.stores.encrypted import keyring
from backstory.stores.encrypted.keyring import Keyring
from backstory.stores.none import NoStore
from backstory.stores.protocol import Commit, Snapshot, Span, Store


class Encrypted:
    """An empty store becomes encrypted or plain with its first commit, so that two processes cannot disagree."""

    def __init__(self, store: Store, key: bytes | None) -> None:
        self.raw, self._key = store, key
        self._settled: Store | None = store if isinstance(store, NoStore) else None

    def __str__(self) -> str:
        return str(self.raw)

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        return (self._settled or self._open() or NoStore()).read(shelf, keys=keys, spans=spans, since=since)

    def commit(self, shelf: str, commit: Commit) -> int | None:
        while (store := self._settled or self._open()) is None:
            keyring.write(self.raw, Keyring.of(os.urandom(32), self._key) if self._key else Keyring(), 0)
        return store.commit(shelf, commit)

    def owner(self, claim: str) -> str | None:
        return (self._settled or self._open() or NoStore()).owner(claim)

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        listed = (self._settled or self._open() or NoStore()).shelves(prefix)
        return (each for each in listed if each[0] != keyring.SHELF)

    def scrub(self) -> None:
        self.raw.scrub()

    def close(self) -> None:
        self.raw.close()

    def rotate(self, new_key: bytes) -> None:
        """Put the store's own key under another, in one commit. If that was done already, nothing changes."""
        ring, version = keyring.read(self.raw)
        if not (ring and ring.wrapped and self._key):
            raise InvalidInput(f"{self} is not encrypted, or its present key was not given.")
        try:
            secret = ring.secret(self._key, self)
        except StoreError:
            secret = ring.secret(new_key, self)
        if not keyring.write(self.raw, Keyring.of(secret, new_key, copying=ring.copying), version):
            raise StoreError(f"Someone else changed the key of {self} meanwhile.")
        self.raw.scrub()

    def begin_copy(self) -> None:
        """Open it to be filled from another store. Until `end_copy`, nothing else can open it."""
        ring, _ = keyring.read(self.raw)
        if ring is None and self._key and not any(self.raw.shelves("")):
            keyring.write(self.raw, Keyring.of(os.urandom(32), self._key, copying=True), 0)
            ring, _ = keyring.read(self.raw)
        if not (ring and ring.copying):
            raise InvalidInput(f"{self} is in use already. Give a new store to copy into.")
        self._settled = self._through(ring)

    def end_copy(self) -> None:
        ring, version = keyring.read(self.raw)
        keyring.write(self.raw, replace(ring or Keyring(), copying=False), version)

    def _open(self) -> Store | None:
        """Return None if the store is empty."""
        has_shelves = any(self.raw.shelves(""))  # first, since a keyring is written before any other shelf
        if (ring := keyring.read(self.raw)[0]) is None and not has_shelves:
            return None
        if ring and ring.copying:
            raise StoreError(f"{self} is only partly filled. Run `backstory encryption copy` again to finish that.")
        self._settled = self._through(ring or Keyring())
        return self._settled

    def _through(self, ring: Keyring) -> Store:
        if ring.wrapped and self._key:
            with no_fork:
                from backstory.stores.encrypted.sealed import Sealed

            return Sealed(self.raw, ring.secret(self._key, self))
        if ring.wrapped:
            raise StoreError(f"{self} is encrypted. Give its key as `encryption_key`, or in BACKSTORY_ENCRYPTION_KEY.")
        if self._key:
            raise StoreError(f"{self} is not encrypted, so it takes no key. `backstory encryption copy` encrypts it.")
        return self.raw
