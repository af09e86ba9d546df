"""The other terms under which an index may hold a query's word: in another language, in boilerplate, or mistyped."""

from collections.abc import Iterable, Iterator, Sequence
from string import ascii_lowercase

import numpy as np

from backstory.recall.arrays import Array, Ints
from backstory.recall.index.analysis import IN_BOILERPLATE
from backstory.recall.rank.parsing import Parsed
from backstory.recall.text import related
from backstory.recall.text.words import term_id, words_of

Spellings = tuple[Ints, Array]  # for each: the position of the query's term that it stands for, and its id

_SHORTEST_TYPO, _LONGEST_TYPO, _MOST_TYPOS = 5, 20, 3
_NAME_RARITY = 0.85


def stems(parsed: Parsed, languages: Sequence[str]) -> Spellings:
    """Return the terms, and their stems in the index's other languages: a short text's language is only a guess."""
    found = dict.fromkeys(enumerate(parsed.terms))
    for other in (words_of(language) for language in languages if language != parsed.words.language):
        for position, term in enumerate(parsed.terms.values()):
            if len(there := other.terms(term.word)) == 1 and len(parsed.words.terms(term.word)) == 1:
                found[position, term_id(there[0])] = None
    return _arrays(found)


def in_boilerplate(parsed: Parsed, spelled: Spellings, unseen: Array) -> Spellings:
    """A short number is left out, since some timestamp has every one."""
    positions, ids = spelled
    wanted = (unseen & [term.code or not term.word.isdigit() for term in parsed.terms.values()])[positions]
    return positions[wanted], ids[wanted] ^ np.uint32(IN_BOILERPLATE)


def typos(parsed: Parsed, unseen: Array) -> Spellings:
    """Return what is one slip away from a name or an unknown word. Two ordinary words are never each other's typo."""
    ids, terms = np.array(list(parsed.terms), np.uint32), list(parsed.terms.values())
    known, found = related.known(ids), list[tuple[int, int]]()
    doubtful = [
        position
        for position in np.flatnonzero(unseen & (related.rarity(ids) >= _NAME_RARITY)).tolist()
        if (word := terms[position].word).isalpha() and _SHORTEST_TYPO <= len(word) <= _LONGEST_TYPO
        if terms[position].weight >= 1 and (word.istitle() or (parsed.english and not known[position]))
    ]
    for position in doubtful[:_MOST_TYPOS]:
        slips = {term_id(parsed.words.stem(slip)) for slip in _slips(terms[position].word.casefold())}
        near = np.array(sorted(slips), np.uint32)
        found += [(position, id) for id in (near[~related.known(near)] if known[position] else near).tolist()]
    return _arrays(found)


def joined(*spellings: Spellings) -> Spellings:
    return np.concatenate([each[0] for each in spellings]), np.concatenate([each[1] for each in spellings])


def _slips(word: str) -> Iterator[str]:
    """Yield the word with a letter dropped, swapped, added or changed. People seldom get the first one wrong."""
    for head, tail in ((word[:i], word[i:]) for i in range(1, len(word) + 1)):
        yield from (head + tail[1:], head + tail[1::-1] + tail[2:])
        for letter in ascii_lowercase:
            yield head + letter + tail
            if len(word) > _SHORTEST_TYPO:  # Marta is not Maria
                yield head + letter + tail[1:]


def _arrays(pairs: Iterable[tuple[int, int]]) -> Spellings:
    positions, ids = np.array(list(pairs), np.int64).reshape(-1, 2).T
    return positions, ids.astype(np.uint32)
