"""Runs every timing benchmark with its defaults, each in a process of its own."""

import subprocess
import sys

for name in ("peers", "features", "window", "recall_speed", "stores", "server", "integrations", "transfer"):
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
