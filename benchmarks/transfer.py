"""Import, export and the command's start-up. `--megabytes 1000` imports an export of a gigabyte.

Each step runs in a process of its own on a SQLite file, with recall off, so that its peak memory is its own and no
vectors are made. The export is a made-up ChatGPT zip, with all the fields that a real one has on each message.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.timing import header, median_ms, row, sentences

MESSAGES_EACH = 20
STEP = """import sys, backstory
with backstory.Memory(sys.argv[1], recall=False) as memory:
    getattr(memory.user("alex"), sys.argv[2])(sys.argv[3])"""


def conversation(number, texts):
    at, names = 1.7e9 + number * 3600, [str(uuid.uuid4()) for _ in range(MESSAGES_EACH + 1)]
    mapping = {names[0]: {"id": names[0], "message": None, "parent": None, "children": names[1:2]}}
    for i, name in enumerate(names[1:]):
        message = {
            "id": name,
            "author": {"role": ("user", "assistant")[i % 2], "name": None, "metadata": {}},
            "create_time": at + i,
            "update_time": None,
            "content": {"content_type": "text", "parts": [" ".join(islice(texts, 1 + 2 * (i % 2)))]},
            "status": "finished_successfully",
            "end_turn": True,
            "weight": 1.0,
            "metadata": {"model_slug": "model", "request_id": name, "citations": [], "timestamp_": "absolute"},
            "recipient": "all",
            "channel": None,
        }
        mapping[name] = {"id": name, "message": message, "parent": names[i], "children": names[i + 2 : i + 3]}
    times = {"create_time": at, "update_time": at + MESSAGES_EACH}
    return {"title": f"Chat {number}", **times, "mapping": mapping, "current_node": names[-1], "id": names[0]}


def write_export(path, megabytes):
    """Return the number of messages."""
    texts, count, size = cycle(islice(sentences("export"), 1000)), 0, 0
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("conversations.json", "w", force_zip64=True) as file,
    ):
        while size < megabytes * 10**6:
            size += file.write((b"," if count else b"[") + json.dumps(conversation(count, texts)).encode())
            count += 1
        file.write(b"]")
    return count * MESSAGES_EACH


def measure(*arguments):
    """Return the seconds on the clock and of the processor, and the peak megabytes."""
    began = time.perf_counter()
    child = os.posix_spawn(sys.executable, [sys.executable, "-c", STEP, *map(str, arguments)], os.environ)
    _, status, usage = os.wait4(child, 0)
    if status:
        raise SystemExit("A step failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[20, 200], help="sizes of conversations.json")
    sizes = parser.parse_args().megabytes

    header("Start-up", "Median ms")
    for name, arguments in ("python alone", ["-c", ""]), ("backstory --help", ["-m", "backstory", "--help"]):
        row(name, median_ms(lambda a=arguments: subprocess.run([sys.executable, *a], check=True, capture_output=True)))

    header("Export's MB", "Messages", "Step", "Seconds", "CPU seconds", "Messages/s", "Peak MB")
    for megabytes in sizes:
        with tempfile.TemporaryDirectory() as name:
            first, second, theirs, ours = (Path(name, each) for each in ("a.db", "b.db", "chatgpt.zip", "own.jsonl"))
            messages = write_export(theirs, megabytes)
            for step, arguments in {
                "import ChatGPT's": (first, "import_", theirs),
                "import it again": (first, "import_", theirs),
                "export": (first, "export", ours),
                "import our own": (second, "import_", ours),
            }.items():
                seconds, cpu, peak = measure(*arguments)
                row(megabytes, f"{messages:,}", step, seconds, cpu, f"{messages / seconds:,.0f}", round(peak))


if __name__ == "__main__":
    main()
