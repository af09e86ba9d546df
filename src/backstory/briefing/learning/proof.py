"""Keeps a learned fact only if its quote is in one of the user's messages that the learner was given."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from backstory import limits
from backstory.briefing.facts.topics import KINDS
from backstory.briefing.profile import Known
from backstory.ledger import ids
from backstory.ledger.learning import sentences_around
from backstory.ledger.rows import LearnedRow, Passage
from backstory.ledger.sources import Source
from backstory.recall.text.credentials import masked
from backstory.recall.text.framing import frame
from backstory.recall.text.words import words_of
from backstory.records import Learned
from backstory.runtime.forks import no_fork
from backstory.surrogates import whole

_LEAST_QUOTE, _LEAST_WIDE_QUOTE, _MOST_QUOTE = 3, 2, 2000  # characters
_PLAIN = str.maketrans("’‘“”", "''\"\"")


def proven(
    learned: Sequence[Learned], own: Sequence[Source], known: Mapping[str, Known], *, is_of_a_model: bool
) -> Iterator[LearnedRow]:
    """`own` has the user's messages, oldest first, and `known` the profile by id."""
    seen = set()
    for fact in learned:
        if not (isinstance(fact.text, str) and isinstance(fact.quote, str)):
            continue
        text, located = " ".join(whole(fact.text).split()), _located(fact.quote, own)
        if not (located and 0 < len(text) <= limits.FACT_CHARACTERS and masked(text, 0, len(text)) == text):
            continue
        source, basis = located
        if (source.id, text) in seen or (is_of_a_model and not _is_borne_out(text, source, basis)):
            continue
        seen.add((source.id, text))
        older = known.get(ids.untagged(fact.replaces)[0]) if isinstance(fact.replaces, str) else None
        yield LearnedRow(
            ids.new_learned_id(source.id),
            text,
            fact.kind if fact.kind in KINDS else "other",
            basis,
            source.text[basis.start : basis.end],
            sentences_around(source.text, basis),
            source.at,
            source.speaker,
            (*older.passages, *older.replaced) if older else (),
            fact.expires.timestamp() if isinstance(fact.expires, datetime) else None,
            source.tag,
        )


def _located(quote: str, own: Sequence[Source]) -> tuple[Source, Passage] | None:
    """Find whole words. Case, spacing and the shape of quotation marks may differ."""
    quote = quote.strip().translate(_PLAIN)
    if not (_LEAST_QUOTE if quote.isascii() else _LEAST_WIDE_QUOTE) <= len(quote) <= _MOST_QUOTE:
        return None
    start, end = (r"\b" * (edge.isascii() and edge.isalnum()) for edge in (quote[0], quote[-1]))
    pattern = re.compile(f"(?a:{start})" + r"\s+".join(map(re.escape, quote.split())) + f"(?a:{end})", re.IGNORECASE)
    for source in reversed(own):
        if found := pattern.search(source.text.translate(_PLAIN)):
            return source, Passage(source.id, *found.span())
    return None


def _is_borne_out(text: str, source: Source, basis: Passage) -> bool:
    """A weak or misled model pairs an invention with a real quote, or quotes a document that the user pasted."""
    with no_fork:
        from backstory.recall.text.detection import language_of

    words = words_of(language_of(source.text, "en"))
    shares_a_word = not words.ids(text).isdisjoint(words.ids(source.text[basis.start : basis.end]))
    return shares_a_word and frame(source.text, basis.start, basis.end) is None
