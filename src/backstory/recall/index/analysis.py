"""What is worked out once for each source and stored, so that indexing it again is quick."""

import hashlib
import struct
import time
from collections.abc import Sequence
from zlib import crc32

import msgspec

from backstory.ledger.sources import Source
from backstory.recall.embed.model import Model
from backstory.recall.text import cues, dates, passages
from backstory.recall.text.language import primary
from backstory.recall.text.words import Words
from backstory.runtime.cached import cached_property

LAYOUT = 2  # raise it with any change to terms, passages, cues or the fields below: they are then made again
_MOST_CHARACTERS, _TOOL_CHARACTERS = 1_000_000, 4000  # the rest of a message is not searched
_CUE_CHARACTERS = 600
_ASSISTANT_CHARACTERS = 240
_MOST_VECTORS = 12


class Analysis(msgspec.Struct, array_like=True, gc=False):
    """One source's terms, cues and vectors."""

    terms: bytes  # uint32: each distinct term of each passage
    passages: bytes  # uint8: the passage of each of those
    cues: int
    fingerprint: int  # equal for texts that repeat each other
    mention: tuple[float, float]  # the time that the text speaks of, or zeros
    style: bytes  # a byte for each of cues.COUNTED
    vectors: bytes = b""  # int8
    scales: bytes = b""  # float32: what brings each vector to length 1


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Analysis).decode


class Analyzer:
    """Shared by every index of a `Memory`. Thread-safe, and without locks, which a fork could leave held."""

    def __init__(self, language: str, model: Model) -> None:
        self.language, self.model = primary(language), model
        self.signature = hashlib.sha256(repr((LAYOUT, self.language, model.name)).encode()).hexdigest()[:12]

    @cached_property
    def words(self) -> Words:
        return Words(self.language)

    def derive(self, sources: Sequence[Source]) -> dict[str, bytes]:
        """Return the sources' encoded analyses by id, but for those that the embedder failed on."""
        analyses = []
        for source in sources:
            analyses.append(analyze(source, self.words))
            time.sleep(0)  # hands over the GIL, or an event loop would wait out each thread's whole time slice
        meaning = self.model.meaning
        packed = meaning.pack(map(_worth_embedding, sources)) if meaning else [(b"", b"")] * len(sources)
        return {
            source.id: encode(msgspec.structs.replace(analysis, vectors=vectors[0], scales=vectors[1]))
            for source, analysis, vectors in zip(sources, analyses, packed, strict=True)
            if vectors
        }


def passage_bounds(source: Source) -> list[tuple[int, int]]:
    """Return the start and end of each passage."""
    ends = passages.split(source.text[: _TOOL_CHARACTERS if source.role == "tool" else _MOST_CHARACTERS])
    return list(zip([0, *ends], ends, strict=False))


def analyze(source: Source, words: Words) -> Analysis:
    """Return everything but the vectors."""
    terms: list[int] = []
    numbers = bytearray()
    for passage, (start, end) in enumerate(passage_bounds(source)):
        found = sorted(words.ids(source.text[start:end]))
        terms += found
        numbers += bytes([passage]) * len(found)
    text = source.text[:_MOST_CHARACTERS].lower().replace("’", "'")
    fingerprint = crc32(" ".join([source.speaker or "", *text.rstrip(".!\n ").split()]).encode(errors="replace"))
    own = source.role in ("user", "note")
    edge = _CUE_CHARACTERS if own else _CUE_CHARACTERS // 6
    text = text if len(text) <= 2 * edge else f"{text[:edge]}\n{text[-edge:]}"
    mention = dates.find(text, source.at) if own else None
    packed = struct.pack(f"<{len(terms)}I", *terms)
    style = cues.counts(source.text[:_CUE_CHARACTERS] if own else "")
    period = mention[:2] if mention else (0, 0)
    return Analysis(packed, bytes(numbers), cues.of_message(text), fingerprint, period, style)


def _worth_embedding(source: Source) -> list[str]:
    """Return the texts that get a vector: a person's passages, an assistant's opening, nothing of a tool's."""
    if source.role == "tool":
        return []
    if source.role == "assistant":
        return [source.text[:_ASSISTANT_CHARACTERS]]
    bounds = passage_bounds(source)
    return [source.text[slice(*bounds[passage])] for passage in embedded_passages(len(bounds))]


def embedded_passages(count: int) -> list[int]:
    """Return which of a person's passages get a vector: of very many, the first and the last few."""
    return [passage for passage in range(count) if min(passage, count - 1 - passage) < _MOST_VECTORS // 2]
