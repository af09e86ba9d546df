"""Made-up conversations in the shapes of other products' exports."""

import json
import zipfile
from datetime import UTC, datetime

START = 1_700_000_000.25


def chatgpt_node(parent, role, content, at=None, **fields):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    author = {"role": role, "name": None, "metadata": {}}
    message = {"author": author, "create_time": at, "content": content, "status": "finished_successfully"}
    return {"parent": parent, "message": message | {"weight": 1.0, "metadata": {}, "recipient": "all"} | fields}


def chatgpt(id, *texts, title="A title", start=START):
    """The texts alternate between user and assistant. Each node is named after the texts that lead to it."""
    mapping, parent = {"root": {"id": "root", "message": None, "parent": None}}, "root"
    for i, text in enumerate(texts):
        name = f"{parent}/{text}"
        mapping[name] = chatgpt_node(parent, ("user", "assistant")[i % 2], text, start + i)
        parent = name
    times = {"create_time": start, "update_time": start + len(texts)}
    return {"title": title, **times, "mapping": mapping, "current_node": parent, "conversation_id": id, "id": id}


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def claude_message(uuid, sender, text, at, **fields):
    content = [{"type": "text", "text": text, "citations": []}]
    said = {"uuid": uuid, "text": text, "content": content, "sender": sender, "created_at": iso(at)}
    return said | {"attachments": [], "files": []} | fields


def claude(id, *texts, title="A title", start=START):
    senders = "human", "assistant"
    messages = [claude_message("/".join(texts[: i + 1]), senders[i % 2], t, start + i) for i, t in enumerate(texts)]
    times = {"created_at": iso(start), "updated_at": iso(start + len(texts))}
    return {"uuid": id, "name": title, **times, "account": {"uuid": "a"}, "chat_messages": messages}


def messages(id, *texts, title="A title", start=START):
    said = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return {"id": id, "title": title, "created_at": start, "messages": said}


def as_json(path, *records):
    path.write_text(json.dumps(records))
    return path


def as_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def as_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return path
