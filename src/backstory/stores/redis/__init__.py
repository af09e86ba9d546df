"""The Redis and Valkey store."""

from backstory.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
