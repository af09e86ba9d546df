"""The rules of the log, written once over any store: ownership, appends, branches, digests, notes and erasure."""
