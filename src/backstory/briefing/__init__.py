"""Knows the user: their profile, their recent conversations, and the block that opens a conversation with both.

    service     the way in
    compose     picks what a briefing holds, with `recent` for the conversations; `block` writes it
    amend       mends what a search recalled, with the facts that did not fit and those that changed
    profiles    each user's `profile` in memory, and the background work that keeps it current
    facts/      the small networks that find facts in text, and tell which replace which

Only `facts/` needs NumPy, and a turn that finds a profile stored imports none of it.
"""
