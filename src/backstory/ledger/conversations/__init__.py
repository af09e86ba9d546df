"""A conversation is stored as a log of entries with a head. These modules read and write it."""
