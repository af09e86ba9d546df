"""Finds the other versions of a message: the edits of what the user said, or the regenerations of a reply."""

from collections.abc import Iterator

from backstory.errors import InvalidInput
from backstory.formats.likeness import is_same
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Record


def versions(log: Log, seq: int) -> list[Record]:
    """Return them oldest first, with the entry itself."""
    log.view()  # refuses another caller's conversation
    if (record := log.record(seq)) is None or record.erased:
        raise InvalidInput(f"This conversation has no entry with the seq {seq}.")
    asked = log.record(record.user_seq)
    later = list(log.records(asked.parent if asked else 0))
    if record.user_seq == seq:
        return _edits(record, [other for other in later if _is_beside(other, record)])
    # Regenerating stores the question again, so the same question in the same place counts as one.
    questions = {record.user_seq, *(other.seq for other in later if asked and _is_copy(other, asked))}
    parents = {other.seq: other.parent for other in later if other.user_seq in questions}
    replies = [other for other in later if other.seq in parents and other.mark and other.read().role == "assistant"]
    if record not in replies:
        return [record]
    # Of each try at the turn, only the last reply is a version. Those before it led up to that.
    earlier = {reply.seq: set(_ancestors(reply.seq, parents)) for reply in replies}
    led_up = set[int]().union(*earlier.values())
    return [reply for reply in replies if reply.seq == seq or not (reply.seq in led_up or seq in earlier[reply.seq])]


def _edits(record: Record, siblings: list[Record]) -> list[Record]:
    """Of the copies of one wording, the entry itself stands for all, or else the newest."""
    wordings: list[Record] = []
    for sibling in siblings:
        position = next((i for i, other in enumerate(wordings) if _is_copy(sibling, other)), len(wordings))
        if wordings[position : position + 1] != [record]:
            wordings[position : position + 1] = [sibling]
    return wordings


def _is_beside(other: Record, asked: Record) -> bool:
    return other.user_seq == other.seq and other.parent == asked.parent and not other.erased


def _is_copy(other: Record, asked: Record) -> bool:
    return _is_beside(other, asked) and other.speaker == asked.speaker and is_same(other.message, asked.message)


def _ancestors(seq: int, parents: dict[int, int]) -> Iterator[int]:
    while (seq := parents[seq]) in parents:
        yield seq
