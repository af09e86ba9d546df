"""Keeps a fork from landing in the middle of a background import, which would leave it locked in the child."""

import concurrent.futures.thread  # noqa: F401 (imported while a fork waits, it would run only half of its fork hooks)
import os
import threading

no_fork = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)
