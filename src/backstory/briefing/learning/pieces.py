"""Gathers what a learner reads in one call. Short conversations share a piece, which is what keeps calls few."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from backstory import tokens
from backstory.formats.repair import clip
from backstory.ledger import sources
from backstory.ledger.learning import Behind
from backstory.ledger.rows import Record
from backstory.ledger.sources import Source

_USER_TOKENS, _ANSWER_TOKENS = 600, 80  # an answer is there only to make sense of what the user says next
_FRAME_TOKENS = 18
_MOST_PARTS = 12


@dataclass
class Part:
    """The next stretch of one log."""

    behind: Behind
    through: int
    records: list[Record] = field(default_factory=list)
    said: list[tuple[Source, str]] = field(default_factory=list)  # each with its text as a model is given it

    @property
    def own(self) -> list[Source]:
        return [source for source, _ in self.said if source.role == "user"]


Piece = list[Part]


def pieces(logs: Iterable[Behind], room: int) -> Iterator[Piece]:
    """Yield pieces of about `room` tokens. One ends only before a user's message, and holds at least one."""
    piece: Piece = []
    for behind in logs:
        part = Part(behind, behind.after)
        for record in behind.records():
            source = sources.of_record(behind.log.key, behind.log.id, record)
            is_own = source is not None and source.role == "user"
            text = clip(source.said, min(_USER_TOKENS if is_own else _ANSWER_TOKENS, room // 2)) if source else ""
            if is_own and (piece or part.said) and _is_full(piece, part, room - tokens.estimate(text)):
                yield [*piece, part] if part.records else piece
                piece, part = [], Part(behind._replace(after=part.through), part.through)
            if source and source.role == "assistant" and text and part.said and part.said[-1][0].role == "assistant":
                part.said.pop()  # of a tool loop, the last words are enough
            part.said += [(source, text)] if source and text and source.role != "tool" else []
            part.records.append(record)
            part.through = record.seq
        part.through = behind.head.last
        piece.append(part)
    if piece:
        yield piece


def size(piece: Piece) -> int:
    return sum(_FRAME_TOKENS + tokens.estimate(text) for part in piece for _, text in part.said)


def messages_in(piece: Piece) -> int:
    return sum(len(part.own) for part in piece)


def _is_full(piece: Piece, part: Part, room: int) -> bool:
    return len(piece) >= _MOST_PARTS or size([*piece, part]) > room
