"""What is worked out once for each source, and stored as its blob."""

import struct
from zlib import crc32

import msgspec

from backstory.recall import cues, dates, passages
from backstory.recall.source import Source
from backstory.recall.words import Words

LAYOUT = 2  # raise it with any change to terms, passages, cues or the fields below: blobs are then made again
_MOST_CHARACTERS, _TOOL_CHARACTERS = 1_000_000, 4000  # the rest of a message is not searched
_CUE_CHARACTERS = 600
_ASSISTANT_CHARACTERS = 240
_MOST_VECTORS = 12


class Analysis(msgspec.Struct, array_like=True, gc=False):
    """One source's terms, cues and vectors."""

    terms: bytes  # uint32: each distinct term of each passage
    places: bytes  # uint8: the passage of each of those
    cues: int
    fingerprint: int  # equal for texts that repeat each other
    mention: tuple[float, float]  # the time that the text speaks of, or zeros
    style: bytes  # a byte for each of cues.COUNTED
    vectors: bytes = b""  # int8
    scales: bytes = b""  # float32: what brings each vector to length 1


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Analysis).decode


def spans(source: Source) -> list[tuple[int, int]]:
    """Return the start and end of each passage."""
    ends = passages.split(source.text[: _TOOL_CHARACTERS if source.role == "tool" else _MOST_CHARACTERS])
    return list(zip([0, *ends], ends, strict=False))


def analyze(source: Source, words: Words) -> Analysis:
    """Return everything but the vectors."""
    terms: list[int] = []
    places = bytearray()
    for place, (start, end) in enumerate(spans(source)):
        found = sorted(words.ids(source.text[start:end]))
        terms += found
        places += bytes([place]) * len(found)
    text = source.text[:_MOST_CHARACTERS].lower().replace("’", "'")
    fingerprint = crc32(" ".join([source.speaker or "", *text.rstrip(".!\n ").split()]).encode(errors="replace"))
    own = source.role in ("user", "note")
    edge = _CUE_CHARACTERS if own else _CUE_CHARACTERS // 6
    text = text if len(text) <= 2 * edge else f"{text[:edge]}\n{text[-edge:]}"
    mention = dates.find(text, source.at) if own else None
    packed = struct.pack(f"<{len(terms)}I", *terms)
    style = cues.counts(source.text[:_CUE_CHARACTERS] if own else "")
    period = mention[:2] if mention else (0, 0)
    return Analysis(packed, bytes(places), cues.of_message(text), fingerprint, period, style)


def worth_embedding(source: Source) -> list[str]:
    """Return the texts that get a vector: a person's passages, an assistant's opening, nothing of a tool's."""
    if source.role == "tool":
        return []
    if source.role == "assistant":
        return [source.text[:_ASSISTANT_CHARACTERS]]
    found = spans(source)
    return [source.text[slice(*found[place])] for place in embedded_places(len(found))]


def embedded_places(count: int) -> list[int]:
    """Return which of a person's passages get a vector: of very many, the first and the last few."""
    return [place for place in range(count) if min(place, count - 1 - place) < _MOST_VECTORS // 2]
