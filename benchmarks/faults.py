"""Kills writers, crashes the server and cuts connections, then checks that nothing was lost and nothing erased is back.

Eight processes take turns in shared conversations, with summaries, vectors, learning and erasures in flight. A crash
here is a process's, not the machine's: what the system had been given survives it.
"""

import argparse
import logging
import multiprocessing
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from backstory import Memory
from benchmarks.timing import header, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from core.fault_checker import Checker
from core.fault_writer import TOKEN, Journal, WordEmbedder, Writer, look
from servers import Postgres, Redis, Relay, wait_until
from traces import stored_bytes

WRITERS = 8
SERVERS = {"sqlite": None, "postgres": Postgres, "redis": Redis}
BYTES_BETWEEN_KILLS = 4000  # at most; pacing by the journal gives a slow machine as much work between kills
forking = multiprocessing.get_context("fork")


def preload(url):
    """Import what a writer will need, so that a new one is at work within milliseconds."""
    with Memory(url, embedder=WordEmbedder()) as memory:
        memory.user("preload").remember("Nothing much")
        memory.user("preload").search("much")
        memory.user("preload").profile()


def await_progress(journal, size):
    wait_until(lambda: journal.size() >= size, "the writers to get on", seconds=120)


def keep_killing(url, journal, kills, seed):
    rng = random.Random(seed)

    def start(slot, number):
        unfinished = journal.path.with_name(f"erasure{slot}")
        writer = forking.Process(target=lambda: Writer(url, journal, number, seed, unfinished).run(), daemon=True)
        writer.start()
        return writer

    def kill(writer):
        writer.kill()
        writer.join()
        if writer.exitcode != -signal.SIGKILL:
            raise RuntimeError("A writer died by itself.")

    writers = [start(slot, slot) for slot in range(WRITERS)]
    for number in range(kills):
        await_progress(journal, journal.size() + rng.randrange(BYTES_BETWEEN_KILLS))
        time.sleep(rng.uniform(0, 0.005))
        kill(writers[slot := rng.randrange(WRITERS)])
        journal.note("killed", "")
        writers[slot] = start(slot, WRITERS + number)
    for writer in writers:
        kill(writer)


def keep_disturbing(server, relay, journal, killer, seed):
    def lose_an_answer():
        relay.lose_next_answer = True

    acts = [("cut", lose_an_answer)] * 30 + [("dropped", relay.drop_connections)] * 3 + [("crashed", server.restart)]
    rng = random.Random(seed)
    while True:
        for kind, act in rng.sample(acts, len(acts)):
            due = journal.size() + rng.randrange(BYTES_BETWEEN_KILLS // 2)
            while journal.size() < due:
                killer.join(0.005)
                if not killer.is_alive():
                    return
            act()
            journal.note(kind, "")


def look_at_everything(url, journal):
    """Return the number of messages that are left."""
    chats = {(line["user"], line["chat"]) for line in journal.lines() if line["kind"] == "asking"}
    with Memory(url, embedder=WordEmbedder()) as memory:
        return sum(len(look(journal, f"last look at {chat}", memory, user, chat)) for user, chat in chats)


def run(kind, kills, seed):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = SERVERS[kind] and stack.enter_context(SERVERS[kind]())
        url = server.fresh_url() if server else str(folder / "memory.db")
        preload(url)
        journal, relay = Journal(folder / "journal"), server and Relay(url)
        # Forked before the relay has threads.
        killer = forking.Process(target=keep_killing, args=(relay.url if relay else url, journal, kills, seed))
        killer.start()
        if server:
            keep_disturbing(server, stack.enter_context(relay), journal, killer, seed)
        killer.join()
        # Before anything opens the store again, which would fold a SQLite WAL away.
        journal.note("bytes", "bytes", shown=TOKEN.findall(stored_bytes(url).decode("latin-1")))
        left = look_at_everything(url, journal)
        checker = Checker(journal.lines())
        if checker.faults:
            kept = shutil.copy(journal.path, tempfile.mkdtemp(prefix="backstory-faults-"))
            print(f"The journal is kept as {kept}", file=sys.stderr)
    faults = [*dict.fromkeys(checker.faults), *["the run broke off: see above"] * bool(killer.exitcode)]
    return checker.counts + Counter(left=left), faults


COLUMNS = {
    "Kills": "killed",
    "Server crashes": "crashed",
    "All connections cut": "dropped",
    "Answers lost": "cut",
    "Turns acknowledged": "saved",
    "Stopped by an erasure": "refused",
    "Store errors": "failed",
    "Summaries": "summarised",
    "Profiles read": "profiled",
    "With learned facts": "learned",
    "Erasures": "erased",
    "Logs checked": "looked",
    "Messages left": "left",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=list(SERVERS), help=", ".join(SERVERS))
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("backstory").setLevel(logging.ERROR)
    header("Store", *COLUMNS, "Faults")
    found = []
    for kind in options.stores:
        counts, faults = run(kind, options.kills, options.seed)
        row(kind, *(counts[name] for name in COLUMNS.values()), len(faults))
        found += [f"{kind}: {fault}" for fault in faults[:20]]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
