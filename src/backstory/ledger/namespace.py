"""Names shelves and logs. Ids are hashed, so an erased owner leaves no name behind."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from backstory.formats.reading import fingerprint
from backstory.ledger import ids
from backstory.ledger.conversations import adoption
from backstory.ledger.conversations.log import Log
from backstory.ledger.shelf import Shelf, Watcher
from backstory.stores.protocol import Store


@dataclass(frozen=True, slots=True)
class Namespace:
    store: Store
    watcher: Watcher
    path: tuple[str, ...] = ()

    def inner(self, name: str) -> "Namespace":
        return replace(self, path=(*self.path, name))

    def shelf(self, user: str) -> Shelf:
        return Shelf(self.store, self._prefix + fingerprint("user", user, length=32), user, self.watcher)

    def log(self, user: str | None, conversation: str) -> Log:
        return self.log_at(user, fingerprint(self._prefix, conversation, length=ids.LOG_KEY_LENGTH), conversation)

    def log_at(self, user: str | None, key: str, conversation: str = "") -> Log:
        if user is not None:
            return Log(self.shelf(user), key, conversation)
        # Each anonymous conversation has a shelf of its own, so nothing can cross from one to another.
        name = self._prefix + fingerprint("anonymous", key, length=32)
        return Log(Shelf(self.store, name, None, self.watcher), key, conversation)

    def adopt(self, user: str, conversation: str) -> None:
        """Make an anonymous conversation the user's. Raise `AccessDenied` if it is another user's."""
        anonymous = self.log(None, conversation)
        adoption.adopt(self.shelf(user), anonymous.shelf, anonymous.key)
        self.log(user, conversation).view()

    def shelves(self) -> Iterator[Shelf]:
        """Yield every shelf that was ever written. Anonymous and erased ones have no user."""
        for name, label in list(self.store.shelves(self._prefix)):
            yield Shelf(self.store, name, label.decode() or None, self.watcher)

    @property
    def _prefix(self) -> str:
        return fingerprint(*self.path, length=16) + "."
