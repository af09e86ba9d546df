"""The PostgreSQL store."""

from backstory.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
