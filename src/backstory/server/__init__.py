"""`backstory serve`: a proxy that remembers, a REST API and the inspector. `app.Server` is the way in.

Nothing is imported here, so that `keys` works without the `server` extra.
"""
