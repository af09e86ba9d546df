"""The hashes by which a request that names no conversation finds where its earlier exchanges were stored."""

from collections.abc import Sequence

from backstory.formats.reading import fingerprint

Said = Sequence[tuple[str, str]]  # each message's role and mark


def of_reply(providers_id: str) -> str:
    return fingerprint(providers_id, length=32)


def of_exchange(said: Said) -> str:
    """Hash the last reply, and the message that it answered."""
    newest_first = [(role, mark) for role, mark in reversed(said) if mark]
    reply = next((mark for role, mark in newest_first if role == "assistant"), "")
    return fingerprint(next((mark for role, mark in newest_first if role != "assistant"), ""), reply, length=32)


def of_riders(said: Said) -> dict[int, str]:
    """Hash each user's message that was answered with the assistant's messages on either side, by its position."""
    links, before, asked = {}, "", None
    for position, (role, mark) in enumerate(said):
        if role == "user":
            asked = position
        elif role == "assistant" and mark:
            if asked is not None:
                links[asked] = fingerprint(before, said[asked][1], mark, length=32)
            before, asked = mark, None
    return links
