"""Lists a user's conversations, and keeps their titles and metadata."""

import time

from msgspec.structs import replace

from backstory.errors import InvalidInput
from backstory.ledger.conversations.log import Log, View
from backstory.ledger.rows import moment
from backstory.ledger.shelf import Shelf, until_won
from backstory.records import ConversationInfo, Json


def conversations(shelf: Shelf, limit: int, before: str | float | None) -> list[ConversationInfo]:
    """Return conversations newest first, starting after the one with the id `before`, or before that time."""
    named = (pair for pair in shelf.heads().values() if pair[0].id)
    heads = [head for head, _ in sorted(named, key=lambda pair: (pair[0].updated, pair[1]), reverse=True)]
    if isinstance(before, str):
        position = next((i for i, head in enumerate(heads) if head.id == before), None)
        if position is None:
            raise InvalidInput(f"`before` names {before!r}, which is not one of this user's conversations.")
        heads = heads[position + 1 :]
    elif before is not None:
        heads = [head for head in heads if moment(head.updated) < moment(before)]
    return [ConversationInfo(head.id, head.title, moment(head.updated), head.metadata) for head in heads[:limit]]


def update(log: Log, title: str | None, metadata: Json | None) -> None:
    def attempt() -> View | None:
        view = log.view()
        head = replace(
            view.head,
            id=log.id,
            title=view.head.title if title is None else title,
            metadata=view.head.metadata if metadata is None else metadata,
            updated=view.head.updated or time.time(),
        )
        return log.commit(view, head)

    until_won(attempt)
