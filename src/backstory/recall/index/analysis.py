"""What is worked out once for each source and stored, so that indexing it again is quick."""

import struct
from collections.abc import Mapping
from zlib import crc32

import msgspec

from backstory.ledger.sources import Source
from backstory.recall.index.cutting import MOST_CHARACTERS, cut
from backstory.recall.text import boilerplate, cues, dates
from backstory.recall.text.boilerplate import Ranges
from backstory.recall.text.language import fold, with_times_in_english
from backstory.recall.text.words import is_in_first_person, words_of

LAYOUT = 3  # raise it with any change to terms, passages, cues or the fields below: they are then made again
IN_BOILERPLATE = 0x5BD1E995  # flips a term's id there, so that only a search that wants boilerplate finds it
_CUE_CHARACTERS = 600


class Analysis(msgspec.Struct, array_like=True, gc=False):
    """One source's terms, cues and vectors."""

    language: str
    terms: bytes  # uint32: each distinct term of each passage
    passages: bytes  # uint8: the passage of each of those
    pieces: bytes  # uint32: the hashes by which boilerplate is found
    boilerplate: Ranges
    cues: int
    fingerprint: int  # equal for texts that repeat each other
    mention: tuple[float, float]  # the time that the text speaks of, if it was said in UTC, or zeros
    style: bytes  # a byte for each of cues.COUNTED
    vectors: bytes = b""  # int8
    scales: bytes = b""  # float32: what brings each vector to length 1


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Analysis).decode


def decoded(bodies: Mapping[str, bytes]) -> dict[str, Analysis]:
    """One that is damaged is left out, and so is made again."""
    analyses = {}
    for source_id, body in bodies.items():
        try:  # noqa: SIM105 (this runs for every message)
            analyses[source_id] = _decode(body)
        except msgspec.DecodeError:
            pass
    return analyses


def analyze(source: Source, assumed: str, ranges: Ranges) -> Analysis:
    """Return all but the vectors. `assumed` is the language of a text that shows none; `ranges` are its boilerplate."""
    from backstory.recall.text.detection import language_of

    said, own = boilerplate.without(source.said, ranges), source.role in ("user", "note")
    language = "en" if source.role == "tool" else language_of(said, assumed)
    terms: list[int] = []
    numbers = bytearray()
    for number, passage in enumerate(cut(source, ranges)):
        found = sorted(words_of(language).ids(source.text[passage.start : passage.end]))
        terms += [term ^ IN_BOILERPLATE for term in found] if passage.is_boilerplate else found
        numbers += bytes([number]) * len(found)
    whole = boilerplate.without(source.text, ranges)[:MOST_CHARACTERS].lower().rstrip(".!\n ")
    pieces = {piece.hash for piece in boilerplate.pieces(source.text)} if source.role == "user" else ()
    ends = _ends(said, _CUE_CHARACTERS if own else _CUE_CHARACTERS // 6)
    return Analysis(
        language=language,
        terms=struct.pack(f"<{len(terms)}I", *terms),
        passages=bytes(numbers),
        pieces=struct.pack(f"<{len(pieces)}I", *sorted(pieces)),
        boilerplate=ranges,
        cues=cues.of_message(ends) | cues.BIT["first_person"] * (language != "en" and is_in_first_person(ends)),
        fingerprint=crc32(" ".join([source.speaker or "", *whole.replace("’", "'").split()]).encode(errors="replace")),
        mention=mention(said, language, source.at, "UTC") if own else (0, 0),
        style=cues.counts(said[:_CUE_CHARACTERS] if own else ""),
    )


def mention(text: str, language: str, at: float, zone: str) -> tuple[float, float]:
    period = dates.find(with_times_in_english(_ends(text, _CUE_CHARACTERS), language), at, zone)
    return period[:2] if period else (0, 0)


def _ends(text: str, edge: int) -> str:
    return fold(text if len(text) <= 2 * edge else f"{text[:edge]}\n{text[-edge:]}").lower()
