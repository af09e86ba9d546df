"""Keeps a fork from landing in the middle of a background import, which would leave it locked in the child."""

import os
import threading

no_fork = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)
