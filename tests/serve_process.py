"""Runs `backstory serve` as a process of its own, on a free port. For tests and benchmarks."""

import os
import subprocess
import sys
from contextlib import contextmanager

BACKSTORY = [sys.executable, "-m", "backstory"]


def environment(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith("BACKSTORY_")} | more


@contextmanager
def serve(store, upstream, *options, stderr=None, **variables):
    """Yield the process, with its address as `url`."""
    command = [*BACKSTORY, "serve", "--store", str(store), "--upstream", upstream, "--port", "0", *options]
    env = environment(**variables)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=env) as process:
        try:
            process.url = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.terminate()
