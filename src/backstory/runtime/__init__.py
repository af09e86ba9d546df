"""Threads, background jobs, caches and the circuit breaker. Nothing here knows about conversations."""
