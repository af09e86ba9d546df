"""One user's searchable sources: a row of columns for each, their postings and vectors, and their order."""

import sys
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from backstory.errors import InvalidInput
from backstory.ledger.sources import Source
from backstory.recall.arrays import Array, grown, ranges
from backstory.recall.index import analysis
from backstory.recall.index.analysis import Analysis
from backstory.recall.index.batch import COLUMNS, NOTE, Batch, Embedded
from backstory.recall.index.postings import MOST_ROWS, Postings
from backstory.recall.index.repeats import Repeats
from backstory.recall.index.vectors import Vectors
from backstory.recall.text import boilerplate
from backstory.recall.text.boilerplate import Ranges

_COLUMNS: dict[str, DTypeLike] = {
    **COLUMNS,
    "conversation": np.int32,  # numbered; a note counts as one of its own
    "language": np.uint8,
    "before": np.int32,
    "after": np.int32,
    "first_vector": np.int32,
    "vectors": np.int32,
}
_ROW_BYTES = sum(np.dtype(kind).itemsize for kind in _COLUMNS.values())
_SOURCE_BYTES = 450  # a Source with its id and conversation, and its entries in the dicts
_CONVERSATION_BYTES = 250
_EMPTY_BYTES = 5000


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
        self.reanalysed: set[str] = set()  # the sources whose stored analyses proved to be outdated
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
        stored = analysis.decoded({source.id: derived[source.id] for source in new if source.id in derived})
        self.pending.update({source.id: source for source in new if source.id not in stored})
        self.add_batch(Batch.of(new, [stored.get(source.id) or self._analyze(source) for source in new]))

    def add_batch(self, batch: Batch) -> None:
        """None of its sources may be here already."""
        if len(self.ids) + len(batch.sources) > MOST_ROWS:
            raise InvalidInput(f"one user's index holds at most {MOST_ROWS - 1:,} messages")
        rows = self._add_rows(batch)
        # What has only now turned out to be boilerplate was indexed as if the user had said it.
        suspects = map(self.source, self._repeats.add(rows, batch, self["fingerprint"]))
        if outdated := [source for source in suspects if self._has_more_boilerplate(source)]:
            self.remove(source.id for source in outdated)
            self._add_rows(Batch.of(outdated, list(map(self._analyze, outdated))))
            self.pending.update({source.id: source for source in outdated})
            self.reanalysed.update(source.id for source in outdated)

    def _analyze(self, source: Source) -> Analysis:
        ranges = boilerplate.find(source.text, self.repeated) if source.role == "user" else ()
        return analysis.analyze(source, self._assumed_language, ranges)

    def _has_more_boilerplate(self, source: Source) -> bool:
        found, known = boilerplate.find(source.text, self.repeated), self.boilerplate.get(source.id, ())
        return sum(end - start for start, end in found) > sum(end - start for start, end in known)

    def _add_rows(self, batch: Batch) -> Array:
        first, new = len(self.ids), batch.sources
        self.revision += 1
        self.languages += sorted(set(batch.languages).difference(self.languages))
        self.boilerplate |= batch.boilerplate
        self.ids += (ids := [source.id for source in new])
        self.rows.update(zip(ids, range(first, len(self.ids)), strict=True))
        self.sources.update(zip(ids, new, strict=True))
        self.speakers.update([source.speaker for source in new if source.speaker])
        self.tagged.update([source.id for source in new if source.tags])
        self._source_bytes += sum(map(_size, new))
        self._columns = {name: grown(column, len(self.ids)) for name, column in self._columns.items()}
        for name in COLUMNS:
            self[name][first:] = batch.column(name)
        self["language"][first:] = list(map(self.languages.index, batch.languages))
        self["conversation"][first:] = self._chain(new, first)
        rows = np.arange(first, len(self.ids))
        owners = np.repeat(rows, batch.column("length"))
        self.postings.add(np.frombuffer(batch.terms, "<u4"), owners, np.frombuffer(batch.passages, np.uint8))
        self._add_vectors(rows, batch.vectors)
        self.latest = grown(self.latest, self.conversations)
        self._note_times(rows)
        return rows

    def _note_times(self, rows: Array | slice) -> None:
        np.maximum.at(self.latest, self["conversation"][rows], self["at"][rows] * (self["role"][rows] != NOTE))

    def attach(self, derived: Mapping[str, bytes]) -> None:
        """Give pending sources their analyses."""
        decoded = analysis.decoded({id: body for id, body in derived.items() if id in self.pending})
        # One that was made under another idea of its boilerplate has other passages.
        fitting = {id: each for id, each in decoded.items() if each.boilerplate == self.boilerplate.get(id, ())}
        for id in fitting:
            del self.pending[id]
        self._add_vectors(np.array([self.rows[id] for id in fitting]), Embedded.of(list(fitting.values())))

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

    def _add_vectors(self, rows: Array, embedded: Embedded) -> None:
        counts, scales = np.array(embedded.counts, np.int64), np.frombuffer(embedded.scales, "<f4")
        if len(scales) and self.vectors.dimensions in (0, size := len(embedded.values) // len(scales)):
            self["first_vector"][rows] = self.vectors.size + counts.cumsum() - counts
            self["vectors"][rows] = counts
            self.vectors.add(np.repeat(rows, counts), np.frombuffer(embedded.values, np.int8).reshape(-1, size), scales)


def _size(source: Source) -> int:
    return _SOURCE_BYTES + sys.getsizeof(source.text)
