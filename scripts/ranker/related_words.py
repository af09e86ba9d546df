"""Rebuild the table of related English words from the default encoder.

    python scripts/ranker/related_words.py CHATS.jsonl.xz

The chats (docs/recall-quality.md has the format) only say which words are in use, and how common each is.
"""

import json
import lzma
import re
import sys
from collections import Counter, defaultdict

import numpy as np

from backstory.recall.embed.encoder import DEFAULT, Encoder
from backstory.recall.text import related
from backstory.recall.text.words import term_id, words_of

NEIGHBOURS = 64
FEWEST_CONVERSATIONS = 3


def count_words(path):
    """Return in how many conversations each word occurs, and the users' messages."""
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        chats = [chat for line in lines for chat in json.loads(line)["conversations"]]
    texts = dict.fromkeys(" ".join(message["text"] for message in chat).lower() for chat in chats)
    counts = Counter(word for text in texts for word in set(re.findall(r"\b[a-z]{3,}\b", text)))
    return counts, {message["text"] for chat in chats for message in chat if message["role"] == "user"}


def main(path):
    words, encoder = words_of("en"), Encoder(DEFAULT)
    encoder.load(download=True)
    counts, messages = count_words(path)
    forms = defaultdict(list)
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        if counts[word] >= FEWEST_CONVERSATIONS and (terms := words.terms(word)):
            forms[term_id(terms[0])].append(word)
    ids = sorted(forms)
    frequency = Counter(term for text in messages for term in words.ids(text))

    vectors = np.array([np.mean(encoder.embed(forms[term][:2]), 0) for term in ids])
    vectors -= vectors.mean(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # Of equally close words the commoner is kept: a rare one is seldom there to be found.
    commonness = 0.015 * np.log([counts[forms[term][0]] for term in ids])
    neighbours, closeness = [], []
    for row, vector in enumerate(vectors):
        cosines = vectors @ vector
        cosines[row] = -1
        best = np.argpartition(cosines + commonness, -NEIGHBOURS)[-NEIGHBOURS:]
        best = best[np.argsort(-cosines[best])]
        neighbours.append(best)
        closeness.append(cosines[best].clip(0) * 50)
    np.savez_compressed(
        related.FILE,
        ids=np.array(ids, np.uint32),
        share=np.array([frequency[term] / len(messages) for term in ids], np.float16),
        neighbours=np.array(neighbours, np.uint16),
        fiftieths=np.round(closeness).astype(np.uint8),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
