"""Writes entries out as plain text for a summariser, in pieces that fit its window."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from backstory import tokens
from backstory.formats.repair import clip
from backstory.ledger.conversations.steps import steps_of
from backstory.ledger.rows import Line, Record, moment


class Piece(NamedTuple):
    text: str
    through: int | None  # None if it stops inside a step, where no digest may end
    entries: int


def pieces(records: Iterable[Record], most_tokens: int) -> Iterator[Piece]:
    """Entries that no prompt shows are counted, and a digest ends after those that end the records."""
    texts: list[str] = []
    size = through = 0
    day = None
    live: deque[int] = deque()  # the seqs that are yet to be counted

    def lines() -> Iterator[Line]:
        for record in records:
            if record.live:
                live.append(record.seq)
            if not record.muted:  # other conversations are briefed from summaries
                yield from record.lines()

    def piece(through: int) -> Piece:
        counted = [live.popleft() for _ in range(sum(seq <= through for seq in live))]
        return Piece("\n".join(texts), through, len(counted))

    for step in steps_of(lines()):
        text = "\n".join(filter(None, (_written(line, most_tokens // 4) for line in step)))
        cost = tokens.estimate(text) + 1
        if texts and size + cost > most_tokens:
            yield piece(through) if step[0].record.seq > through else Piece("\n".join(texts), None, 0)
            texts, size, day = [], 0, None
        earlier, day = day, moment(step[0].record.at).date()
        if day != earlier:
            text, cost = f"[{day}]\n{text}", cost + 8
        *overflow, text = _split(text, cost // most_tokens + 1)
        yield from (Piece(part, None, 0) for part in overflow)
        texts.append(text)
        size += tokens.estimate(text) if overflow else cost
        through = step[-1].record.seq
    if texts:
        yield piece(live[-1])


def _written(line: Line, tool_tokens: int) -> str:
    record, reading = line
    who: str = "user" if reading.role == "tool" else reading.role
    who += f" ({record.speaker})" if record.speaker else ""
    parts = [f"tool result: {clip(result.content.described(), tool_tokens)}" for result in reading.results]
    if said := reading.content.described() or reading.summary:
        parts.append(f"{who}: {said}")
    parts += [f"{who} called {call.name}({clip(call.arguments, tool_tokens)})" for call in reading.calls]
    return "\n".join(parts)


def _split(text: str, parts: int) -> list[str]:
    length = len(text) // parts + 1
    return [text[start : start + length] for start in range(0, len(text) or 1, length)]
