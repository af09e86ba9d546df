"""Finds what a user said before. `service` is the way in, `asking` takes a query to the indexes, and `block`
writes what was found into a prompt.

    rank/    orders an index's rows for a query, and picks what to quote; it touches no store and no thread
    index/   each user's sources in memory, kept in step with the store
    embed/   vectors from text
    text/    words, languages, dates and passages

The packages import nothing themselves, so that a Memory opens without loading NumPy.
"""
