"""Each erasure is a single commit that raises the shelf's epoch, so work begun before it cannot land after it.

What stays behind is a trace of each message, by which a resend is recognised, and the hash that keeps a
conversation's id with its owner. Callers scrub the store when they have finished erasing.
"""
