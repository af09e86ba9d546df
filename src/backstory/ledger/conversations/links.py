"""The hashes by which a request that names no conversation finds where its earlier exchanges were stored.

A client may rework a reply or a question before it resends them, so each thing has several links, the surest first.
"""

from collections.abc import Sequence

from backstory.formats.likeness import words_in
from backstory.formats.reading import Reading, fingerprint

Said = Sequence[tuple[Reading, str]]  # each message with its mark

_TELLING_CHARACTERS = 32


def of_reply(providers_id: str) -> str:
    return fingerprint(providers_id, length=32)


def of_exchange(said: Said) -> list[str]:
    """Hash the last reply with its question, that question with the reply before it, and the reply's words alone."""
    newest_first = [(reading, mark) for reading, mark in reversed(said) if mark]
    reply = next((each for each in newest_first if each[0].role == "assistant"), None)
    asked = next((i for i, (reading, _) in enumerate(newest_first) if reading.role != "assistant"), len(newest_first))
    question = newest_first[asked][1] if asked < len(newest_first) else ""
    links = [fingerprint(question, reply[1] if reply else "", length=32)]
    if reply and question:
        before = next((mark for reading, mark in newest_first[asked:] if reading.role == "assistant"), "")
        links.append(fingerprint("asked", before, question, length=32))
    if reply and len(words := words_in(reply[0])) >= _TELLING_CHARACTERS:
        links.append(fingerprint("words", words, length=32))
    return links


def of_riders(said: Said) -> dict[int, list[str]]:
    """Hash each user's message that was answered with the reply before it, with and without its own, by position."""
    links, before, asked = {}, "", None
    for position, (reading, mark) in enumerate(said):
        if reading.role == "user":
            asked = position
        elif reading.role == "assistant" and mark:
            if asked is not None:
                question = said[asked][1]
                links[asked] = [
                    fingerprint(before, question, mark, length=32),
                    fingerprint(before, question, length=32),
                ]
            before, asked = mark, None
    return links
