"""Finds the request's last reply that is in the log, as it was stored or as the client has reworked it."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import chain, islice, takewhile
from typing import NamedTuple

from backstory.formats.likeness import is_reworked
from backstory.formats.reading import Reading
from backstory.ledger.conversations import blurring
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import Head, Record, Spoken, trail_of
from backstory.turn.incoming import Incoming

_LOOKUPS = 64  # assistant messages looked up in one read
_RECENT_RECORDS, _UNKNOWN_REPLIES = 64, 3  # how far a reworked reply is looked for, in the log and in the request
_TELLING_CHARACTERS = 32  # a reply this long is not in a request by chance


class Fit(IntEnum):
    """How much of the request before a reply agrees with the log. Short replies repeat, and this tells them apart."""

    NOTHING = 0
    QUESTION = 1  # or the reply is long enough to do without
    ALL = 2


class Anchor(NamedTuple):
    position: int  # in the request
    end: int  # in the log
    trail: str  # the marks that end with it, as this client sends them
    is_reply: bool  # a model wrote it, and not the application
    is_sure: bool  # it is not an example that happens to have the same words
    fit: Fit


def find(log: Log, head: Head, incoming: Incoming, after: int | None) -> Anchor | None:
    if not head.last or next(incoming.assistants(), None) is None:
        return None
    exact = _exact(log, head, incoming, after)
    answered = incoming.assistants(incoming.last_prompting() + 1)
    unsettled = takewhile(
        lambda i: not exact or i > exact.position or (i == exact.position and exact.end != head.tip), answered
    )
    if not (positions := list(islice(unsettled, _UNKNOWN_REPLIES))):
        return exact
    nearby = chain(
        islice(log.records(through=after, reverse=True, first=_RECENT_RECORDS), _RECENT_RECORDS),
        islice(log.records(exact.end, after, first=_RECENT_RECORDS), _RECENT_RECORDS) if exact else (),
    )
    replies = list(_replies({record.seq: record for record in nearby}))
    for position in positions:
        rival = exact if exact and exact.position == position else None
        signs = [(_signs(reply, incoming, position, exact, head), reply) for reply in replies]
        if fitting := [(each, reply) for each, reply in signs if each.suffice(reply, rival, incoming.mark(position))]:
            best, reply = max(fitting, key=lambda pair: pair[0])  # the newest of equals
            is_reply, fit = reply.record.reply or reply.record.erased, Fit(best.answers_the_same or best.is_telling)
            return Anchor(position, reply.end, incoming.trail(position), is_reply, True, fit)
    return exact


def _exact(log: Log, head: Head, incoming: Incoming, after: int | None) -> Anchor | None:
    positions = incoming.assistants()
    batch = list(islice(positions, 1))
    if after is None and _ends_with(head.trail, incoming.trail(batch[0])):
        return Anchor(batch[0], head.tip, head.trail, head.exchange is not None, True, Fit.ALL)
    prefill_from = incoming.last_prompting() + 1
    while batch:
        for position, candidates in zip(batch, log.spoken(list(map(incoming.mark, batch)), after), strict=True):
            if position >= prefill_from:
                candidates = [spoken for spoken in candidates if spoken.reply and spoken.end == head.tip]
            if candidates:
                return _best(incoming, position, candidates)
        batch = list(islice(positions, _LOOKUPS))
    return None


def _ends_with(trail: str, end: str) -> bool:
    return trail.endswith(end) or (len(trail) >= len(end) and all(blurring.agreement(trail, end)))


def _best(incoming: Incoming, position: int, candidates: list[Spoken]) -> Anchor:
    trail = incoming.trail(position)

    def closeness(spoken: Spoken) -> tuple[int, int, int]:
        agreement = blurring.agreement(trail, spoken.trail)
        return [*agreement, False].index(False), sum(agreement), spoken.end

    best = max(candidates, key=closeness)
    agreement, is_telling = blurring.agreement(trail, best.trail), _is_telling(incoming.reading(position))
    is_sure = is_telling or len(agreement) == 1 or any(agreement[1:])
    fit = Fit.ALL if all(agreement) and len(best.trail) >= len(trail) else Fit(is_telling or all(agreement[:2]))
    return Anchor(position, best.end, trail_of(best.trail[: -len(trail)] + trail), best.reply, is_sure, fit)


def _is_telling(reading: Reading) -> bool:
    return bool(reading.calls) or len(reading.content.text) >= _TELLING_CHARACTERS


class _Reply(NamedTuple):
    """One of the assistant's messages, or a tombstone that may have been one."""

    record: Record
    end: int
    asked: Record | None  # the message that it answers


def _replies(records: dict[int, Record]) -> Iterator[_Reply]:
    """Yield them newest first."""
    roles = {seq: _role(record) for seq, record in records.items()}
    ends = {records[seq].batch: seq for seq in sorted(records)}
    for seq in sorted(records, reverse=True):
        record = records[seq]
        if roles[seq] == "assistant" and (record.mark or record.erased):
            asked = records.get(record.parent)
            while asked and roles[asked.seq] == "assistant":
                asked = records.get(asked.parent)
            yield _Reply(record, ends[record.batch] if record.reply else seq, asked)


def _role(record: Record) -> str:
    if record.erased:
        return "user" if record.user_seq == record.seq else "assistant"
    return record.read().role


class _Signs(NamedTuple):
    """That a message of the request is a stored reply, the strongest first."""

    answers_the_same: bool
    has_the_words: bool
    is_in_place: bool  # its question follows the same message
    is_telling: bool  # it has the words, and they are many

    def suffice(self, reply: _Reply, rival: Anchor | None, mark: str) -> bool:
        """A `rival` has the very words, but may be an older reply that was reworked into the same."""
        if rival is None:
            return self.is_telling or self.answers_the_same + self.has_the_words + self.is_in_place >= 2
        if reply.end <= rival.end or reply.record.mark == mark or not self.answers_the_same:
            return False
        return {
            Fit.NOTHING: self.has_the_words or self.is_in_place,
            Fit.QUESTION: self.is_in_place,
            Fit.ALL: self.has_the_words and self.is_in_place,
        }[rival.fit]


def _signs(reply: _Reply, incoming: Incoming, position: int, exact: Anchor | None, head: Head) -> _Signs:
    record, asked, sent = reply.record, reply.asked, incoming.reading(position)
    has_the_words = not record.erased and is_reworked(record.read(), sent)
    is_telling, question = has_the_words and _is_telling(sent), incoming.last_prompting(position)
    if question < 0 or asked is None:
        return _Signs(False, has_the_words, reply.end == head.tip, is_telling)
    is_in_place = (
        (not asked.erased and blurring.agree(asked.follows, incoming.mark_before(question)))
        or (question == 0 and reply.end == head.tip)
        or (exact is not None and exact.position < position and asked.parent == exact.end)
    )
    if asked.erased:  # only its place is left
        return _Signs(is_in_place and record.erased, has_the_words, is_in_place, is_telling)
    return _Signs(is_reworked(asked.read(), incoming.reading(question)), has_the_words, is_in_place, is_telling)
