"""The one record of what is derived from what, and the cascade that takes it when a source is erased.

A derived row's key is KIND/SOURCE/REST, where the source is an entry's or note's id, or for a digest or recap a log
and the last seq that it covers. So the keys are the record, and the rows that must go are ranges of keys. A quote needs
no row: it is stored as its source's id and two offsets, and shows nothing once that source is gone.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from backstory.errors import Damaged
from backstory.ledger import ids
from backstory.ledger.rows import Erasure, Packing
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf
from backstory.stores.protocol import Commit, Row, Span

# To store a new kind of derived row, name it here. Every erasure then reaches it.
_OF_ONE_SOURCE = ("derived", "copy", "facts", "learned", "dismissed", "pinned", "unread", "rough")
_OF_A_LOG = (*_OF_ONE_SOURCE, "digest", "recap", "read", "bookmark")
_OF_A_PACK = ("pack", "packing")
_OF_ALL_SOURCES = keys.only(keys.PROFILE)


class Cascade(NamedTuple):
    entries: set[str]  # those that quote what is erased, such as a model's own searches, and so are erased too
    deletes: list[Span]


def cascade(shelf: Shelf, erasure: Erasure) -> Cascade:
    """Return all that goes with the erasure's sources. For part of a log, see also `digests_after`."""
    if erasure.everything:
        return Cascade(set(), [_OF_ALL_SOURCES, *map(keys.under, (*_OF_A_LOG, *_OF_A_PACK))])
    copies = [keys.parts(row[0]) for row in shelf.scan(keys.under("copy"))]
    reached: set[str] = set()

    def goes(source_id: str) -> bool:
        return source_id in reached or erasure.reaches(source_id)

    while more := {entry for source_id, entry in copies if goes(source_id) and not goes(entry)}:
        reached |= more
    deletes = [keys.only(copy_key(source_id, entry)) for source_id, entry in copies if goes(entry)]
    deletes += [keys.of_source(kind, source_id) for source_id in erasure.ids | reached for kind in _OF_ONE_SOURCE]
    deletes += [keys.starting(kind, log_key) for log_key in erasure.logs for kind in _OF_A_LOG]
    logs = erasure.logs | set(map(ids.log_key_of, erasure.ids | reached))
    for name, packing in packings(shelf).items():
        if packing is None or any(each.log_key in logs for each in packing.stretches):
            deletes += pack_rows(name)
    return Cascade(reached, [_OF_ALL_SOURCES, *deletes])


def packings(shelf: Shelf) -> dict[str, Packing | None]:
    """Return what each pack has, by its name. None is for one whose record cannot be read."""
    found: dict[str, Packing | None] = {}
    for row in shelf.scan(keys.under("packing")):
        found[keys.parts(row[0])[0]] = None
        with suppress(Damaged):
            found[keys.parts(row[0])[0]] = decode(row, Packing)
    return found


def pack_rows(name: str) -> list[Span]:
    return [keys.under(kind, name) for kind in _OF_A_PACK]


def digests_after(log_key: str, seq: int) -> Span:
    """The digests that cover an entry after this seq."""
    return keys.between("digest", log_key, seq)


def recaps_after(log_key: str, seq: int) -> Span:
    return keys.between("recap", log_key, seq)


def facts_of(source_id: str) -> list[Span]:
    """These also go when their source is only set aside or superseded."""
    return [keys.of_source(kind, source_id) for kind in ("facts", "learned")]


def copy_key(source_id: str, entry_id: str) -> str:
    return f"copy/{source_id}/{entry_id}"


def analyses(shelf: Shelf, signature: str, source_ids: Sequence[str]) -> dict[str, bytes]:
    """Return the stored search terms and vectors of those sources that have them."""
    wanted = {_analysis_key(source_id, signature): source_id for source_id in source_ids}
    return {wanted[key]: row[2] for key, row in shelf.read(list(wanted)).rows.items()} if wanted else {}


def analyses_in(rows: Iterable[Row], signature: str) -> dict[str, bytes]:
    derived = ((keys.parts(key), body) for key, _, body in rows if keys.kind_of(key) == "derived")
    return {source_id: body for (source_id, made_under), body in derived if made_under == signature}


class Unsaved(NamedTuple):
    """Analyses of sources that were read at `epoch`."""

    shelf: Shelf
    epoch: int
    signature: str
    analyses: Mapping[str, bytes]

    def save(self) -> bool:
        """Store them, unless something was erased since."""
        puts = {_analysis_key(source_id, self.signature): body for source_id, body in self.analyses.items()}
        return not puts or self.shelf.commit(Commit(epoch=self.epoch, puts=puts, durable=False)) is not None


def _analysis_key(source_id: str, signature: str) -> str:
    return f"derived/{source_id}/{signature}"
