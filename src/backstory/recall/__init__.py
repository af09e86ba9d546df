"""Finds what a user said before. `service` is the way in; the ranking itself touches no store and no thread."""
