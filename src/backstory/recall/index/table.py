"""One user's searchable sources: a row of columns for each, their postings and vectors, and their order."""

import sys
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np

from backstory.errors import InvalidInput
from backstory.ledger.sources import Source
from backstory.recall.arrays import Array, grown, ranges
from backstory.recall.index import analysis
from backstory.recall.index.analysis import Analysis
from backstory.recall.index.postings import MOST_ROWS, Postings
from backstory.recall.index.repeats import Repeats
from backstory.recall.index.vectors import Vectors
from backstory.recall.text import boilerplate, cues, related
from backstory.recall.text.boilerplate import Ranges

USER, NOTE, ASSISTANT, TOOL = 1, 2, 3, 4  # 0 is a row that is not alive
_ROLES = {"user": USER, "note": NOTE, "assistant": ASSISTANT, "tool": TOOL}
_COLUMNS = {
    "role": np.uint8,
    "at": np.float64,
    "expires": np.float64,
    "speaker": np.uint32,
    "conversation": np.int32,  # numbered; a note counts as one of its own
    "seq": np.int64,
    "tie": np.uint32,  # breaks ties the same way, whatever the order of adding
    "language": np.uint8,
    "length": np.int32,
    "cues": np.uint16,
    **dict.fromkeys(cues.COUNTED, np.uint8),
    "rare_words": np.uint16,
    "rarity": np.float32,  # of its terms in ordinary English, on average
    "fingerprint": np.uint32,
    "mention_start": np.float64,
    "mention_end": np.float64,
    "before": np.int32,
    "after": np.int32,
    "first_vector": np.int32,
    "vectors": np.int32,
}
_ROW_BYTES = sum(np.dtype(kind).itemsize for kind in _COLUMNS.values())
_SOURCE_BYTES = 450  # a Source with its id and conversation, and its entries in the dicts
_RARE = 0.7
_CONVERSATION_BYTES = 250
_EMPTY_BYTES = 5000


@lru_cache(1024)
def speaker_id(name: str | None) -> int:
    """Return the number that stands for a speaker, 0 for none."""
    return crc32(name.casefold().encode(errors="replace")) if name else 0


class Index:
    """Not thread-safe. Row 0 is never used: it stands for "no such message"."""

    def __init__(self, assumed_language: str) -> None:
        self._assumed_language, self._repeats = assumed_language, Repeats()
        self.revision = 0  # rises with each change to its rows
        self.repeated = self._repeats.hashes
        self.boilerplate: dict[str, Ranges] = {}  # of the sources that have any
        self.languages: list[str] = []  # numbered in the column "language"
        self.latest: Array = np.zeros(1)  # when each conversation's newest message was said; 0 for a note
        self.sources: dict[str, Source] = {}
        self.pending: dict[str, Source] = {}
        self.rows: dict[str, int] = {}
        self.ids = [""]
        self.speakers: Counter[str] = Counter()
        self.tagged: set[str] = set()
        self.postings = Postings()
        self.vectors = Vectors()
        self.conversations = 1
        self._orders: dict[str, tuple[int, array[int]]] = {}  # a conversation's number, and seq-and-row keys in order
        self._columns: dict[str, Array] = {name: np.zeros(1, kind) for name, kind in _COLUMNS.items()}
        self._source_bytes = 0

    def __getitem__(self, column: str) -> Array:
        return self._columns[column][: len(self.ids)]

    @property
    def nbytes(self) -> int:
        """About how much memory the index holds, its sources' text included."""
        tables = len(self._columns["role"]) * _ROW_BYTES + len(self._orders) * _CONVERSATION_BYTES
        parts = self.postings.nbytes + self._repeats.nbytes + self.vectors.nbytes
        return _EMPTY_BYTES + tables + self._source_bytes + parts

    def source(self, row: int) -> Source:
        """Return the source in a live row."""
        return self.sources[self.ids[row]]

    def add(self, sources: Sequence[Source], derived: Mapping[str, bytes]) -> None:
        """Add the sources that are not here yet. One without an analysis is found by keywords, and is left pending."""
        new = list({source.id: source for source in sources if source.id not in self.sources}.values())
        if not new:
            return
        if len(self.ids) + len(new) > MOST_ROWS:
            raise InvalidInput(f"one user's index holds at most {MOST_ROWS - 1:,} messages")
        stored = {source.id: analysis.decode(derived[source.id]) for source in new if source.id in derived}
        analyses = [stored.get(source.id) or self._analyze(source) for source in new]
        rows = self._add_rows(new, analyses)
        self.pending.update({source.id: source for source in new if source.id not in stored})
        # What has only now turned out to be boilerplate was indexed as if the user had said it.
        suspects = map(self.source, self._repeats.add(rows, analyses, self["fingerprint"]))
        if outdated := [source for source in suspects if self._has_more_boilerplate(source)]:
            self.remove(source.id for source in outdated)
            self._add_rows(outdated, list(map(self._analyze, outdated)))
            self.pending.update({source.id: source for source in outdated})

    def _analyze(self, source: Source) -> Analysis:
        ranges = boilerplate.find(source.text, self.repeated) if source.role == "user" else ()
        return analysis.analyze(source, self._assumed_language, ranges)

    def _has_more_boilerplate(self, source: Source) -> bool:
        found, known = boilerplate.find(source.text, self.repeated), self.boilerplate.get(source.id, ())
        return sum(end - start for start, end in found) > sum(end - start for start, end in known)

    def _add_rows(self, new: list[Source], analyses: list[Analysis]) -> Array:
        first = len(self.ids)
        self.revision += 1
        self.languages += sorted({each.language for each in analyses}.difference(self.languages))
        self.boilerplate |= {s.id: each.boilerplate for s, each in zip(new, analyses, strict=True) if each.boilerplate}
        self.ids += [source.id for source in new]
        self.rows.update(zip(self.ids[first:], range(first, len(self.ids)), strict=True))
        self.sources.update(zip(self.ids[first:], new, strict=True))
        self.speakers.update(source.speaker for source in new if source.speaker)
        self.tagged.update(source.id for source in new if source.tags)
        self._source_bytes += sum(map(_size, new))
        self._columns = {name: grown(column, len(self.ids)) for name, column in self._columns.items()}
        terms = np.frombuffer(b"".join(each.terms for each in analyses), "<u4")
        styles = np.frombuffer(b"".join(each.style for each in analyses), np.uint8).reshape(len(new), -1)
        lengths = np.array([len(each.passages) for each in analyses])
        owners, rarities = np.repeat(np.arange(len(new)), lengths), related.rarity(terms)
        for name, values in {
            "role": [_ROLES[source.role] if source.said else TOOL for source in new],
            "language": [self.languages.index(each.language) for each in analyses],
            "at": [source.at for source in new],
            "expires": [np.inf if source.expires is None else source.expires for source in new],
            "speaker": [speaker_id(source.speaker) for source in new],
            "conversation": self._chain(new, first),
            "seq": [source.seq or 0 for source in new],
            "tie": [crc32(f"{s.conversation or s.text[:99]}/{s.seq}".encode(errors="replace")) for s in new],
            "length": lengths,
            **dict(zip(cues.COUNTED, styles.T, strict=True)),
            "rare_words": np.bincount(owners, rarities > _RARE, len(new)),
            "rarity": np.bincount(owners, rarities, len(new)) / lengths.clip(1),
            "cues": [each.cues for each in analyses],
            "fingerprint": [each.fingerprint for each in analyses],
            "mention_start": [each.mention[0] for each in analyses],
            "mention_end": [each.mention[1] for each in analyses],
        }.items():
            self[name][first:] = values
        rows = np.arange(first, len(self.ids))
        self.postings.add(terms, first + owners, np.frombuffer(b"".join(each.passages for each in analyses), np.uint8))
        self._add_vectors(rows, analyses)
        self.latest = grown(self.latest, self.conversations)
        self._note_times(rows)
        return rows

    def _note_times(self, rows: Array | slice) -> None:
        np.maximum.at(self.latest, self["conversation"][rows], self["at"][rows] * (self["role"][rows] != NOTE))

    def attach(self, derived: Mapping[str, bytes]) -> None:
        """Give pending sources their analyses."""
        decoded = {id: analysis.decode(body) for id, body in derived.items() if id in self.pending}
        # One that was made under another idea of its boilerplate has other passages.
        fitting = {id: each for id, each in decoded.items() if each.boilerplate == self.boilerplate.get(id, ())}
        for id in fitting:
            del self.pending[id]
        self._add_vectors(np.array([self.rows[id] for id in fitting]), list(fitting.values()))

    def remove(self, ids: Iterable[str]) -> None:
        """Forget sources, with everything that was derived from them."""
        rows = [self._drop(id) for id in list(ids) if id in self.sources]
        if rows:
            self.vectors.erase(ranges(self["first_vector"][rows], self["vectors"][rows]))
            for column in self._columns.values():
                column[rows] = 0
            self.postings.keep(self["role"] > 0)
            self._repeats.keep(self["role"] > 0)
            self.speakers = +self.speakers
            self.latest[:] = 0
            self._note_times(slice(None))
            self.revision += 1

    def _chain(self, sources: list[Source], first: int) -> list[int]:
        """Link each new row between its neighbours, and return the numbers of the rows' conversations."""
        numbers, before, after = [], {}, {}
        for row, source in enumerate(sources, first):
            if source.conversation is None or source.conversation not in self._orders:
                number, keys = self.conversations, array("q")
                self.conversations += 1
                if source.conversation is not None:
                    self._orders[source.conversation] = number, keys
            else:
                number, keys = self._orders[source.conversation]
            key = (source.seq or 0) * MOST_ROWS + row
            position = bisect_left(keys, key)
            before[row] = earlier = keys[position - 1] % MOST_ROWS if position else 0
            after[row] = later = keys[position] % MOST_ROWS if position < len(keys) else 0
            after[earlier] = before[later] = row
            keys.insert(position, key)
            numbers.append(number)
        self._link(before, after)
        return numbers

    def _link(self, before: dict[int, int], after: dict[int, int]) -> None:
        for name, links in (("before", before), ("after", after)):
            links[0] = 0
            self[name][list(links)] = list(links.values())

    def _drop(self, id: str) -> int:
        source, row = self.sources.pop(id), self.rows.pop(id)
        self.ids[row] = ""
        self.pending.pop(id, None)
        self.tagged.discard(id)
        self.boilerplate.pop(id, None)
        self._source_bytes -= _size(source)
        if source.speaker:
            self.speakers[source.speaker] -= 1
        if source.conversation is not None:
            _, keys = self._orders[source.conversation]
            del keys[bisect_left(keys, (source.seq or 0) * MOST_ROWS + row)]
            if not keys:
                del self._orders[source.conversation]
            earlier, later = int(self["before"][row]), int(self["after"][row])
            self._link({later: earlier}, {earlier: later})
        return row

    def _add_vectors(self, rows: Array, analyses: list[Analysis]) -> None:
        # An embedder that changed its size but kept its name leaves vectors that cannot be compared: they stay out.
        size = self.vectors.dimensions or next((4 * len(a.vectors) // len(a.scales) for a in analyses if a.scales), 0)
        fits = [4 * len(each.vectors) == size * len(each.scales) for each in analyses]
        analyses = [each for each, fit in zip(analyses, fits, strict=True) if fit]
        counts = np.array([len(each.scales) // 4 for each in analyses], np.int64)
        if counts.any():
            rows = rows[fits]
            self["first_vector"][rows] = self.vectors.size + counts.cumsum() - counts
            self["vectors"][rows] = counts
            self.vectors.add(
                np.repeat(rows, counts),
                np.frombuffer(b"".join(each.vectors for each in analyses), np.int8).reshape(-1, size),
                np.frombuffer(b"".join(each.scales for each in analyses), "<f4"),
            )


def _size(source: Source) -> int:
    return _SOURCE_BYTES + sys.getsizeof(source.text)
