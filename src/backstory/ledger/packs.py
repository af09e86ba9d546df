"""Packs: a large user's entries and analyses, some thousand to a row, in the form that an index loads quickest.

A pack is only a copy. It is used while none of its logs has been edited, and any erasure in one of them deletes it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from backstory.errors import Damaged
from backstory.ledger import derivations, ids
from backstory.ledger.rows import Head, Packing, Stretch
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf
from backstory.stores.protocol import Commit


def current(shelf: Shelf, signature: str, heads: Mapping[str, Head]) -> tuple[dict[str, Packing], list[str]]:
    """Return the packs that still hold, by name, and the names of those that do not."""
    stored = derivations.packings(shelf)
    holding = {name: each for name, each in stored.items() if each and _holds(each, heads)}
    return {name: each for name, each in holding.items() if each.signature == signature}, [*stored.keys() - holding]


def left_out(packings: Iterable[Packing], heads: Mapping[str, Head]) -> Iterator[Stretch]:
    """Yield what none of the packs has."""
    packed: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for each in (stretch for packing in packings for stretch in packing.stretches):
        packed[each.log_key].append((each.after, each.through))
    for log_key, head in heads.items():
        reached = 0
        for after, through in [*sorted(packed.get(log_key, ())), (head.last, head.last)] if head.id else ():
            if after > reached:
                yield Stretch(log_key, reached, after, head.revision)
            reached = max(reached, through)


def in_lots(stretches: Iterable[Stretch], size: int) -> Iterator[list[Stretch]]:
    """Yield them in lots of `size` seqs, and then the rest."""
    lot, room = list[Stretch](), size
    for each in stretches:
        while each.through - each.after >= room:
            yield [*lot, replace(each, through=each.after + room)]
            each, lot, room = replace(each, after=each.after + room), [], size
        if each.through > each.after:
            lot.append(each)
            room -= each.through - each.after
    if lot:
        yield lot


def read(shelf: Shelf, name: str, packing: Packing) -> bytes | None:
    """Return a pack's body, if it still holds."""
    with suppress(Damaged):
        rows = shelf.read([keys.of("pack", name), *(keys.head(each.log_key) for each in packing.stretches)]).rows
        body = rows.pop(keys.of("pack", name), None)
        if body and _holds(packing, {keys.parts(key)[0]: decode(row, Head) for key, row in rows.items()}):
            return body[2]
    return None


def save(shelf: Shelf, epoch: int, packing: Packing, body: bytes) -> bool:
    """Store it, unless something was erased or set aside since `epoch`, or another process has packed its start."""
    first = packing.stretches[0]
    name = f"{packing.signature}-{first.log_key}-{first.after}"
    puts = {keys.of("pack", name): body, keys.of("packing", name): encode(packing)}
    return bool(shelf.commit(Commit(epoch=epoch, expect={keys.of("packing", name): 0}, puts=puts, durable=False)))


def drop(shelf: Shelf, epoch: int, names: Sequence[str]) -> None:
    if names:
        rows = [span for name in names for span in derivations.pack_rows(name)]
        shelf.commit(Commit(epoch=epoch, deletes=rows, durable=False))


def drop_holding(shelf: Shelf, source_ids: Iterable[str]) -> None:
    if log_keys := set(map(ids.log_key_of, source_ids)):
        stored = derivations.packings(shelf).items()
        names = [name for name, each in stored if each and any(s.log_key in log_keys for s in each.stretches)]
        drop(shelf, shelf.read().epoch, names)


def _holds(packing: Packing, heads: Mapping[str, Head]) -> bool:
    return all((head := heads.get(each.log_key)) and head.revision == each.revision for each in packing.stretches)
