"""Reads a conversation of ChatGPT's data export: what the user saw on its current branch."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from backstory.errors import InvalidInput
from backstory.ledger.rows import Line
from backstory.records import Json
from backstory.surrogates import whole
from backstory.transfer.items import Transcript, When, add_line, path_to, seconds, shaped, title_of

# The app draws citations and cards from spans in private-use characters. Of those, only an entity's name is prose.
_WIDGET = re.compile('\ue200(?:entity\ue202\\["[^"\ue200]*", ?"([^"\ue200]*)")?[^\ue200\ue201]*\ue201|[\ue203-\ue206]')
_OLDER_CITATION = re.compile("【[^【】†\n]{0,40}†[^【】\n]{0,200}】")


class _Author(Struct):
    role: str


class _Content(Struct):
    content_type: str = "text"
    parts: list[str | Json | None] | None = None
    text: str | None = None


class _Attachment(Struct):
    name: str | None = None


class _Metadata(Struct):
    is_visually_hidden_from_conversation: bool | None = None
    attachments: list[_Attachment] | None = None


class _Update(Struct):
    replacement: str = ""


class _Canvas(Struct):
    """A call that makes a document, or changes one."""

    name: str = ""
    content: str = ""
    updates: list[_Update] = []


class _Message(Struct):
    author: _Author
    content: Any = None  # its shape is checked only if the message is one that is kept
    metadata: Any = None
    create_time: When = None
    recipient: str | None = None
    channel: str | None = None
    status: str | None = None


class _Node(Struct):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Struct):
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: When = None
    update_time: When = None
    current_node: str | None = None
    is_do_not_remember: bool | None = None
    mapping: dict[str, _Node] | None = None


def read(record: Json) -> Transcript:
    conversation = shaped(record, _Conversation)
    nodes = conversation.mapping or {}
    parents = {name: node.parent for name, node in nodes.items()}
    leaf = conversation.current_node if conversation.current_node in nodes else _newest_leaf(nodes)
    path, at = path_to(leaf, parents), seconds(conversation.create_time, time.time())
    branch: list[Line] = []
    skipped = 0
    for name in path:
        if message := nodes[name].message:
            at = seconds(message.create_time, at)
            if text := _shown(message):
                said = {"role": message.author.role, "content": text}
                add_line(branch, name, said, at, interrupted=message.status == "finished_partial_completion")
            elif text := _document(message):
                add_line(branch, name, {"role": "assistant", "content": text}, at)
            else:
                skipped += _has_content(message)
    if unrecalled := bool(conversation.is_do_not_remember):
        branch = [Line(replace(record, muted=True), reading) for record, reading in branch]
    if not (found := conversation.conversation_id or conversation.id):
        raise InvalidInput("It has no conversation id.")
    return Transcript(
        id=found,
        lines=branch,
        updated=max(seconds(conversation.update_time, at), at),
        title=title_of(conversation.title),
        metadata={"source": "chatgpt"},
        skipped=skipped,
        unrecalled=unrecalled,
    )


def _newest_leaf(nodes: dict[str, _Node]) -> str | None:
    parents = {node.parent for node in nodes.values()}
    leaves = {name: node.message for name, node in reversed(nodes.items()) if name not in parents} or {
        name: node.message
        for name, node in nodes.items()  # a loop, which `path_to` names
    }
    times = {name: seconds(message.create_time if message else None, 0) for name, message in leaves.items()}
    return max(times, key=times.__getitem__, default=None)


def _shown(message: _Message) -> str:
    """Return the text that the app showed, which is none for tool traffic, reasoning and instructions."""
    to_user = message.recipient in (None, "all") and message.channel != "analysis"
    if message.author.role not in ("user", "assistant") or not to_user:
        return ""
    content, metadata = shaped(message.content or {}, _Content), shaped(message.metadata or {}, _Metadata)
    if metadata.is_visually_hidden_from_conversation:
        return ""
    texts = _texts(content)
    texts += [f"[file: {each.name}]" for each in metadata.attachments or () if each.name]
    return _prose("\n".join(texts))


def _document(message: _Message) -> str:
    """Return the text of a canvas or of a Deep Research report, which the app shows beside the chat.

    Of a change to a canvas, that is the new text. Its pattern is a regular expression from a file, and is not run.
    """
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # then it is counted as left out
        if (message.recipient or "").startswith("canmore."):
            content = shaped(message.content, _Content)
            canvas = shaped(json.loads("".join(_texts(content))), _Canvas)
            texts = [canvas.name, canvas.content, *(update.replacement for update in canvas.updates)]
            return _prose("\n\n".join(filter(None, texts)))
        state = message.metadata["chatgpt_sdk"]["widget_state"]
        report = (json.loads(state) if isinstance(state, str) else state)["report_message"]
        return _prose("\n".join(filter(None, map(_text, shaped(report["content"], _Content).parts or ()))))
    return ""


def _has_content(message: _Message) -> bool:
    content = message.content if isinstance(message.content, dict) else {}
    return any(value and value != [""] for field, value in content.items() if field != "content_type")


def _prose(text: str) -> str:
    text = _OLDER_CITATION.sub("", _WIDGET.sub(r"\1", whole(text)))
    return text if text.strip() else ""


def _texts(content: _Content) -> list[str]:
    return list(filter(None, map(_text, content.parts or [content.text])))


def _text(part: str | Json | None) -> str | None:
    if not isinstance(part, dict):
        return part
    return "[image]" if part.get("content_type") == "image_asset_pointer" else shaped(part, _Content).text
