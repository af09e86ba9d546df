"""Lists a user's conversations, and keeps their titles and metadata."""

import time
from itertools import chain, islice

from msgspec.structs import replace

from backstory.errors import InvalidInput
from backstory.ledger import damage
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.conversations.writes import TIE_DIGITS, order_at
from backstory.ledger.namespace import Namespace
from backstory.ledger.rows import Head, moment
from backstory.ledger.schema import keys
from backstory.ledger.schema.codec import decode
from backstory.ledger.shelf import Shelf, until_won
from backstory.records import ConversationInfo, Json
from backstory.stores.protocol import Row


def conversations(
    namespace: Namespace, user: str, limit: int, before: str | None, before_at: float | None
) -> list[ConversationInfo]:
    """Return conversations newest first, starting after the one with the id `before`, or before a time.

    With both, it starts where that conversation stood at that time, whatever has become of it since.
    """
    shelf, span = namespace.shelf(user), keys.under("recent", reverse=True)
    if before is not None:
        log_key = namespace.log(user, before).key
        listed = (shelf.get(keys.head(log_key), Head) or Head()).listed
        if not listed and before_at is None:
            raise InvalidInput(f"`before` names {before!r}, which is not one of this user's conversations.")
        order = listed if before_at is None else order_at(before_at) + listed[-TIE_DIGITS:]
        span = span._replace(stop=keys.recent(order, log_key))
    elif before_at is not None:
        span = span._replace(stop=keys.recent(order_at(before_at), ""))
    heads = chain.from_iterable(_heads(shelf, page) for page in shelf.pages(span, first=max(limit, 1)))
    page = list(islice(heads, limit))
    if len(page) < limit and (before, before_at) == (None, None):
        _check_all_listed(shelf, page)
    return [ConversationInfo(head.id, head.title, moment(head.updated), head.metadata) for head in page]


def _check_all_listed(shelf: Shelf, page: list[Head]) -> None:
    listed = {head.id for head in page}
    for row in shelf.read(spans=[keys.under("head", limit=2 * len(page) + 50)]).spans[0]:
        if (head := decode(row, Head)).id and head.id not in listed:
            rows = shelf.read([row[0], keys.recent(head.listed, keys.parts(row[0])[0])]).rows
            if list(rows.values()) == [row]:  # and it was not written meanwhile
                raise damage.in_conversation(head.id, "Its row in the list is missing.")


def _heads(shelf: Shelf, listed: list[Row]) -> list[Head]:
    wanted = [keys.head(keys.parts(row[0])[1]) for row in listed]
    rows = shelf.read(wanted).rows
    if lost := next((key for key in wanted if key not in rows), None):
        raise damage.in_conversation(keys.parts(lost)[0], "Its head is missing.")
    return [head for key in wanted if (head := decode(rows[key], Head)).id]  # one may have been erased since


def update(log: Log, title: str | None, metadata: Json | None) -> None:
    def attempt() -> View | None:
        view = log.view()
        head = replace(
            view.head,
            id=log.id,
            title=view.head.title if title is None else title,
            titled_through=view.head.titled_through if title is None else 0,
            metadata=view.head.metadata if metadata is None else metadata,
            updated=view.head.updated or time.time(),
        )
        return log.commit(view, head)

    until_won(attempt)
