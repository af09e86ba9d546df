"""Sources with all that an index keeps of each, as arrays. One is made for each addition, and a pack stores one."""

from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Struct

from backstory.ledger.sources import Source
from backstory.recall.arrays import Array
from backstory.recall.index.analysis import Analysis
from backstory.recall.text import cues, related
from backstory.recall.text.boilerplate import Ranges

USER, NOTE, ASSISTANT, TOOL = 1, 2, 3, 4  # 0 is a row that is not alive
_ROLES = {"user": USER, "note": NOTE, "assistant": ASSISTANT, "tool": TOOL}
_RARE = 0.7

# The columns that depend on one source alone. A change here needs a new `analysis.LAYOUT`.
COLUMNS = {
    "role": "u1",
    "at": "<f8",
    "expires": "<f8",
    "speaker": "<u4",
    "seq": "<i8",
    "tie": "<u4",  # breaks ties the same way, whatever the order of adding
    "length": "<i4",
    "cues": "<u2",
    **dict.fromkeys(cues.COUNTED, "u1"),
    "rare_words": "<u2",
    "rarity": "<f4",  # of its terms in ordinary English, on average
    "fingerprint": "<u4",
    "mention_start": "<f8",
    "mention_end": "<f8",
}


@lru_cache(1024)
def speaker_id(name: str | None) -> int:
    """Return the number that stands for a speaker, 0 for none."""
    return crc32(name.casefold().encode(errors="replace")) if name else 0


class Embedded(Struct, array_like=True):
    """Vectors of one size, and how many each source has."""

    counts: list[int]
    values: bytes
    scales: bytes

    @classmethod
    def of(cls, analyses: Sequence[Analysis]) -> "Embedded":
        # An embedder that changed its size but kept its name leaves vectors that cannot be compared: they stay out.
        size = next((4 * len(each.vectors) // len(each.scales) for each in analyses if each.scales), 0)
        fitting = [each for each in analyses if 4 * len(each.vectors) == size * len(each.scales)]
        counts = [len(each.scales) // 4 * (4 * len(each.vectors) == size * len(each.scales)) for each in analyses]
        return cls(counts, b"".join(each.vectors for each in fitting), b"".join(each.scales for each in fitting))


class Batch(Struct, array_like=True):
    sources: list[Source]
    columns: dict[str, bytes]
    languages: list[str]
    boilerplate: dict[str, Ranges]  # of the sources that have any
    terms: bytes
    passages: bytes
    pieces: bytes
    piece_counts: list[int]
    vectors: Embedded

    def column(self, name: str) -> Array:
        return np.frombuffer(self.columns[name], COLUMNS[name])

    @classmethod
    def of(cls, sources: list[Source], analyses: list[Analysis]) -> "Batch":
        terms = b"".join(each.terms for each in analyses)
        styles = np.frombuffer(b"".join(each.style for each in analyses), np.uint8).reshape(len(sources), -1)
        lengths = np.array([len(each.passages) for each in analyses])
        owners, rarities = np.repeat(np.arange(len(sources)), lengths), related.rarity(np.frombuffer(terms, "<u4"))
        columns = {
            "role": [_ROLES[source.role] if source.said else TOOL for source in sources],
            "at": [source.at for source in sources],
            "expires": [np.inf if source.expires is None else source.expires for source in sources],
            "speaker": [speaker_id(source.speaker) for source in sources],
            "seq": [source.seq or 0 for source in sources],
            "tie": [crc32(f"{s.conversation or s.text[:99]}/{s.seq}".encode(errors="replace")) for s in sources],
            "length": lengths,
            **dict(zip(cues.COUNTED, styles.T, strict=True)),
            "rare_words": np.bincount(owners, rarities > _RARE, len(sources)),
            "rarity": np.bincount(owners, rarities, len(sources)) / lengths.clip(1),
            "cues": [each.cues for each in analyses],
            "fingerprint": [each.fingerprint for each in analyses],
            "mention_start": [each.mention[0] for each in analyses],
            "mention_end": [each.mention[1] for each in analyses],
        }
        return cls(
            sources,
            {name: np.asarray(values).astype(COLUMNS[name]).tobytes() for name, values in columns.items()},
            [each.language for each in analyses],
            {source.id: each.boilerplate for source, each in zip(sources, analyses, strict=True) if each.boilerplate},
            terms,
            b"".join(each.passages for each in analyses),
            b"".join(each.pieces for each in analyses),
            [len(each.pieces) // 4 for each in analyses],
            Embedded.of(analyses),
        )


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Batch).decode
