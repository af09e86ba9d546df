"""A sentence that may state a lasting fact, as it is stored. It has no text, only a passage of its source."""

import msgspec
from msgspec import Struct

from backstory.ledger.rows import Passage


class Statement(Struct, frozen=True, array_like=True, gc=False):
    passage: Passage
    at: float
    speaker: str | None
    tokens: int  # that its text takes
    sureness: float  # that it is a lasting fact about its speaker
    cost: float  # of missing it, from 0 to 1
    change: float  # the chance that it tells of something that changed
    adds: float  # the chance that it adds to what was said before, as "also" does
    topic: int  # the likeliest of TOPICS
    topics: bytes  # uint8: the chance of each
    terms: bytes  # uint32, in order; equal for statements that repeat each other
    vector: bytes = b""  # int8; empty if it was read without the encoder
    expires: float | None = None
    pinned: bool = False
    corrects: tuple[Passage, ...] = ()
    message: int = 0  # a hash of its source's text
    settings: tuple[int, ...] = ()  # hashes of it with the text just before it, and with that just after
    basis: Passage | None = None  # a learned fact's quote
    covers: bytes = b""  # uint32: the terms of that quote and of its own text
    replaces: tuple[Passage, ...] = ()  # what its learner said that it makes untrue


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(list[Statement]).decode
