"""Moves an anonymous conversation to a user's shelf. A commit reaches one shelf, so this takes five:

    1. the user's shelf notes the intent
    2. the anonymous shelf is marked, which shuts its caller out and fails any turn in flight
    3. the rows are copied
    4. the anonymous shelf is emptied
    5. the intent is deleted

Each can be done twice, so after a kill whoever meets the intent does the rest. The claim on the conversation's id stays
with the anonymous shelf, since claims are for good. Its head on the user's shelf is what makes it theirs.
"""

from functools import partial

from msgspec.structs import replace

from backstory.ledger.conversations.writes import Writes
from backstory.ledger.rows import Head
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode, encode
from backstory.ledger.shelf import Shelf, until_won
from backstory.stores.protocol import Commit, Span

_COPIED = ("log", "said", "erased", "digest", "copy")
_LEFT_BEHIND = (*_COPIED, "head", "derived", "lease")


def adopt(own: Shelf, anonymous: Shelf, log_key: str) -> None:
    """Take the conversation over, if the anonymous shelf has it and nobody else was first."""
    rows = anonymous.read([keys.head(log_key), keys.ADOPTED]).rows
    if keys.head(log_key) in rows and keys.ADOPTED not in rows:
        until_won(partial(_commit, own, {keys.of("adopting", log_key): anonymous.name.encode()}, []))
    resume(own)


def resume(own: Shelf) -> list[str]:
    """Finish the adoptions that the shelf has begun, and return their logs' keys."""
    log_keys = []
    for key, _, name in list(own.scan(keys.under("adopting"))):
        anonymous, log_key = Shelf(own.store, name.decode()), keys.parts(key)[0]
        if until_won(partial(_mark, anonymous, own)) == own.name:
            until_won(partial(_copy, anonymous, own, log_key))
            until_won(partial(_commit, anonymous, {}, list(map(keys.under, _LEFT_BEHIND))))
        until_won(partial(_commit, own, {}, [keys.only(key)]))
        log_keys.append(log_key)
    return log_keys


def _commit(shelf: Shelf, puts: dict[str, bytes], deletes: list[Span]) -> int | None:
    label = shelf.label if shelf.user and puts else None  # so that erasing a namespace finds the intent
    return shelf.commit(Commit(epoch=shelf.read().epoch, puts=puts, deletes=deletes, label=label))


def _mark(anonymous: Shelf, own: Shelf) -> str | None:
    """Return the name of the shelf that gets the conversation."""
    snapshot = anonymous.read([keys.ADOPTED])
    if row := snapshot.rows.get(keys.ADOPTED):
        return row[2].decode()
    commit = Commit(epoch=snapshot.epoch, puts={keys.ADOPTED: own.name.encode()}, withdraws=True)
    return own.name if anonymous.commit(commit) else None


def _copy(anonymous: Shelf, own: Shelf, log_key: str) -> int | None:
    # In this order, since the anonymous rows go only once the user's shelf has the head.
    source = anonymous.read([keys.head(log_key)], list(map(keys.under, _COPIED)))
    target = own.read([keys.head(log_key)])
    if target.rows:
        return target.version
    writes = Writes(log_key, {key: body for rows in source.spans for key, _, body in rows})
    head = replace(decode(source.rows[keys.head(log_key)], Head), listed="")
    if head.id:
        head = writes.listed(head, target.version)
        writes.unread()
    commit = Commit(
        epoch=target.epoch,
        expect={keys.head(log_key): 0},
        puts={keys.head(log_key): encode(head), **writes.puts},
        withdraws=bool(head.revision),  # a turn looks for traces only on a shelf with an epoch
    )
    return own.commit(commit)
