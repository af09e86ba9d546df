"""Keeps signed thinking valid. A provider binds it to all that came before, and refuses it once that has changed."""

from typing import NamedTuple

from backstory.formats.base import Reply
from backstory.records import Json
from backstory.turn.prompt.assembly import Prompt


class Signing(NamedTuple):
    """What a reply stores of its prompt, so that later turns can tell whether its thinking still holds."""

    prefix: str = ""
    unsigned_through: int = 0


def stale_through(prompt: Prompt, body: Json, passing: list[Json], disturbed: bool) -> int:
    """Return the seq up to which signed thinking must be left out. `passing` has the messages that are no entries.

    The newest reply that recorded its prompt vouches for all before it: if that prompt is still the start of this one,
    the thinking that it carried is still valid. With no such reply, it is unless a cut or an edit `disturbed` the log.
    """
    if not prompt.sum.signed:
        return 0
    shown, wire = prompt.shown, prompt.style.wire
    for i in reversed(range(len(shown))):
        record = shown[i].lines[0].record
        if record.prefix:
            prefix = wire.signed_prefix(body, passing + prompt.messages(shown[:i], record.thinking_after))
            return record.thinking_after if prefix == record.prefix else shown[-1].last_seq
    return shown[-1].last_seq if disturbed else 0


def all_through(prompt: Prompt) -> int:
    """Return the seq up to which to leave thinking out, so that the prompt has none."""
    return prompt.shown[-1].last_seq if prompt.sum.signed else 0


def signing_of(reply: Reply, prompt: Prompt, body: Json, passing: list[Json], unsigned_through: int) -> Signing:
    wire = prompt.style.wire
    if not (prompt.sum.signed or any(map(wire.is_signed, reply.messages))):
        return Signing()
    return Signing(
        wire.signed_prefix(body, passing + prompt.messages(prompt.shown, unsigned_through)), unsigned_through
    )
