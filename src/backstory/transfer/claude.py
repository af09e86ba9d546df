"""Reads a conversation of Claude's data export: the text and attachments on its current branch."""

import time

from msgspec import Struct

from backstory.errors import InvalidInput
from backstory.ledger.rows import Line
from backstory.records import Json
from backstory.surrogates import whole
from backstory.transfer.items import Transcript, When, add_line, path_to, seconds, shaped, title_of

_ROLES = {"human": "user", "user": "user", "assistant": "assistant", "system": None}
_LEFT_OUT = ("thinking", "tool_use", "tool_result")


class _Block(Struct):
    type: str = ""
    text: str | None = None


class _File(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(Struct):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    created_at: When = None
    text: str | None = None
    content: list[_Block] | None = None
    attachments: list[_File] | None = None
    files: list[_File] | None = None


class _Conversation(Struct):
    uuid: str
    chat_messages: list[_Message] | None
    name: str | None = None
    created_at: When = None
    updated_at: When = None
    current_leaf_message_uuid: str | None = None


def read(record: Json) -> Transcript:
    conversation = shaped(record, _Conversation)
    messages = {message.uuid or str(i): message for i, message in enumerate(conversation.chat_messages or ())}
    at = seconds(conversation.created_at, time.time())
    branch: list[Line] = []
    skipped = 0
    for name in _current_branch(messages, conversation.current_leaf_message_uuid):
        message = messages[name]
        skipped += sum(block.type in _LEFT_OUT for block in message.content or ())
        if message.sender not in _ROLES:
            raise InvalidInput(f"A message's sender must be human or assistant, not {message.sender[:40]!r}.")
        at = seconds(message.created_at, at)
        if (role := _ROLES[message.sender]) and (text := _text(message)).strip():
            add_line(branch, name, {"role": role, "content": text}, at)
    return Transcript(
        id=conversation.uuid,
        lines=branch,
        updated=max(seconds(conversation.updated_at, at), at),
        title=title_of(conversation.name),
        metadata={"source": "claude"},
        skipped=skipped,
    )


def _current_branch(messages: dict[str, _Message], leaf: str | None) -> list[str]:
    """Older exports are a flat list. Newer ones are a tree, and few of them say which leaf is current."""
    names = list(messages)
    parents = {
        name: messages[name].parent_message_uuid or before for before, name in zip([None, *names], names, strict=False)
    }
    if leaf not in messages:
        inner = set(parents.values())
        leaves = [name for name in reversed(names) if name not in inner] or names
        leaf = max(leaves, key=lambda name: seconds(messages[name].created_at, 0), default=None)
    return path_to(leaf, parents)


def _text(message: _Message) -> str:
    # The flat text of an assistant's message also holds its thinking, and notices in place of its tool calls.
    texts = [block.text for block in message.content or () if block.type == "text"]
    if not any(texts) and not any(block.type in ("thinking", "tool_use") for block in message.content or ()):
        texts = [message.text]
    attached = {each.file_name for each in message.attachments or ()}
    for each in [*(message.attachments or ()), *(f for f in message.files or () if f.file_name not in attached)]:
        texts += [f"[file: {each.file_name}]" if each.file_name else "[file]", each.extracted_content]
    return whole("\n\n".join(filter(None, texts)))
