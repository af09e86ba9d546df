"""What the inspector shows and the public API does not. Nothing here writes, and each figure is a stored one.

routes       the endpoints under /api/inspect
lists        conversations by name, the profile with its sources, all notes, and what a forgetting would take
transcript   a stretch of a conversation, laid out for a reader
why          what the prompt of one reply held
"""
