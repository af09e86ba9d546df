"""Looks for a text in everything that a store holds, and gets between an operation and its commit."""

from contextlib import closing
from pathlib import Path

from backstory.stores import Span, open_store


def stored_bytes(url):
    """Return every byte of a SQLite file and its WAL, or every name, label, key and body on a server."""
    if "://" not in url:
        return b"".join(
            path.read_bytes() for path in Path(url).parent.glob(f"{Path(url).name}*") if "shm" not in path.name
        )
    found = []
    with closing(open_store(url)) as store:
        for name, label in store.shelves(""):
            found += [name.encode(), label]
            found += [key.encode() + body for key, _, body in store.read(name, spans=[Span("", "~")]).spans[0]]
    return b"\n".join(found)


class Interrupted:
    """A real store that runs `before` once, just ahead of the next commit that `when` picks."""

    def __init__(self, url):
        self.store, self.when, self.before = open_store(url), None, None
        self.read, self.owner, self.shelves = self.store.read, self.store.owner, self.store.shelves
        self.scrub, self.close = self.store.scrub, self.store.close

    def commit(self, shelf, commit):
        if self.when and self.when(commit):
            self.when, self.held = None, (shelf, commit)
            self.before()
        return self.store.commit(shelf, commit)
