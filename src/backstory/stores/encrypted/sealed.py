"""A store as it looks through its key.

A body is sealed with AES-GCM, under a key of its shelf's and bound to its row's key. The hashes in a row's key, of ids
and of messages, are hashed again with a secret; its kind and numbers stay, so ranges work. The true key travels in the
body. A shelf's name must come back from a listing, so it is encrypted with AES-SIV, which always gives the same result.
"""

import hashlib
import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator, Sequence
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV

from backstory.errors import Damaged
from backstory.stores.encrypted import keyring
from backstory.stores.protocol import Commit, Row, Snapshot, Span, Store

_HASH = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{32}|[0-9a-f]{24}|[0-9a-f]{16}|[0-9a-f]{12})(?![0-9a-f])")
_NONCE = 12
_LABEL = "label"
_TAMPERED = "A stored row does not match its seal: it was changed, moved or damaged."


class Sealed:
    def __init__(self, store: Store, secret: bytes) -> None:
        self._store, self._secret = store, secret
        self._names = AESSIV(self._derived(b"names", b"", 64))
        self._key, self._shelf = lru_cache(2**14)(self._hidden_key), lru_cache(2**12)(self._hidden_shelf)

    def __str__(self) -> str:
        return str(self._store)

    def read(
        self, shelf: str, *, keys: Sequence[str] = (), spans: Sequence[Span] = (), since: int | None = None
    ) -> Snapshot:
        name, cipher = self._shelf(shelf)
        found = self._store.read(name, keys=list(map(self._key, keys)), spans=list(map(self._span, spans)), since=since)
        rows = {row[0]: row for row in _opened(cipher, list(found.rows.values()))}
        spanned = [_opened(cipher, each) for each in found.spans]
        return Snapshot(found.version, found.epoch, rows, spanned, _opened(cipher, found.changes))

    def commit(self, shelf: str, commit: Commit) -> int | None:
        (name, cipher), hidden = self._shelf(shelf), self._key
        sealed = Commit(
            epoch=commit.epoch,
            version=commit.version,
            expect={hidden(key): version for key, version in commit.expect.items()},
            claim=commit.claim and self._claim(commit.claim),
            deletes=list(map(self._span, commit.deletes)),
            puts={hidden(key): _sealed(cipher, hidden(key), key, body) for key, body in commit.puts.items()},
            label=commit.label and _sealed(cipher, _LABEL, "", commit.label),
            withdraws=commit.withdraws,
            durable=commit.durable,
        )
        return self._store.commit(name, sealed)

    def owner(self, claim: str) -> str | None:
        name = self._store.owner(self._claim(claim))
        return name and self._shown(name)

    def shelves(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        whole_parts, dot, _ = prefix.rpartition(".")
        for name, label in self._store.shelves(self._shelf(whole_parts)[0] + dot if dot else ""):
            if name != keyring.SHELF and (shelf := self._shown(name)).startswith(prefix):
                yield shelf, label and _opened(self._shelf(shelf)[1], [(_LABEL, 0, label)])[0][2]

    def scrub(self) -> None:
        self._store.scrub()

    def close(self) -> None:
        self._store.close()

    def _derived(self, purpose: bytes, of: bytes, size: int) -> bytes:
        return hashlib.blake2b(of, key=self._secret, person=purpose, digest_size=size).digest()

    def _hidden_key(self, key: str) -> str:
        return _HASH.sub(lambda found: self._derived(b"keys", found[0].encode(), len(found[0]) // 2).hex(), key)

    def _span(self, span: Span) -> Span:
        return Span(self._key(span.start), self._key(span.stop), span.limit, span.reverse)

    def _claim(self, claim: str) -> str:
        return self._derived(b"claims", claim.encode(), 16).hex()

    def _hidden_shelf(self, shelf: str) -> tuple[str, AESGCM]:
        """Each part is bound to those before it, so one user looks different in each namespace."""
        parts = [b"." + part.encode() for part in shelf.split(".")]
        hidden = (self._names.encrypt(part, [b"".join(parts[:i]) + b"."]) for i, part in enumerate(parts))
        name = b".".join(map(urlsafe_b64encode, hidden)).decode()
        return name, AESGCM(self._derived(b"bodies", shelf.encode(), 32))

    def _shown(self, name: str) -> str:
        shelf = b""
        try:
            for part in name.split("."):
                shelf += self._names.decrypt(urlsafe_b64decode(part), [shelf + b"."])
        except (InvalidTag, ValueError):
            raise Damaged(_TAMPERED) from None
        return shelf[1:].decode()


def _sealed(cipher: AESGCM, hidden_key: str, key: str, body: bytes) -> bytes:
    nonce = os.urandom(_NONCE)
    return nonce + cipher.encrypt(nonce, b"%s\n%s" % (key.encode(), body), hidden_key.encode())


def _opened(cipher: AESGCM, rows: list[Row]) -> list[Row]:
    opened = []
    try:
        for hidden_key, version, sealed in rows:
            key, _, body = cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], hidden_key.encode()).partition(b"\n")
            opened.append((key.decode(), version, body))
    except (InvalidTag, ValueError):
        raise Damaged(_TAMPERED) from None
    return opened
