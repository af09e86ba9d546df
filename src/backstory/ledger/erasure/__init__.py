"""Each erasure is a single commit that raises the shelf's epoch, so work begun before it cannot land after it.

What stays behind is hashes: enough to recognise an erased message when a client resends it, and to keep a
conversation's id with its owner. Callers scrub the store when they have finished erasing.
"""
