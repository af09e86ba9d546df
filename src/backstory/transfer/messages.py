"""Reads a conversation given as OpenAI-style messages, as in fine-tuning files and request logs."""

import time
from itertools import dropwhile

from msgspec import Struct

from backstory import limits
from backstory.errors import InvalidInput
from backstory.ledger.rows import Line
from backstory.records import Json
from backstory.transfer.items import Transcript, When, add_line, seconds, shaped, title_of


class _Conversation(Struct):
    messages: list[Json]
    id: str | int | None = None
    conversation_id: str | int | None = None
    title: str | None = None
    metadata: Json | None = None
    created_at: When = None


def read(record: Json) -> Transcript:
    conversation = shaped(record, _Conversation)
    if len(conversation.messages) > limits.IMPORTED_MESSAGES:
        raise InvalidInput(f"It is over the limit of {limits.IMPORTED_MESSAGES:,} messages for one conversation.")
    at = seconds(conversation.created_at, time.time())
    branch: list[Line] = []
    for number, message in dropwhile(lambda pair: _is_instruction(pair[1]), enumerate(conversation.messages, 1)):
        try:
            add_line(branch, None, message, at)
        except InvalidInput as error:
            raise InvalidInput(f"Message {number}: {error}") from None
    given = conversation.id if conversation.conversation_id is None else conversation.conversation_id
    return Transcript(
        id=None if given is None else str(given),
        lines=branch,
        updated=at,
        title=title_of(conversation.title),
        metadata=conversation.metadata or {},
    )


def _is_instruction(message: Json) -> bool:
    return message.get("role") in ("system", "developer")
