"""A process's life: starting beside others, forking, closing, exiting, and having no network."""

import os
import socket
import subprocess
import sys

import pytest
from apps import texts

PRELUDE = """
import multiprocessing, os, sys, threading, time, warnings
from backstory import Memory

warnings.filterwarnings("ignore", ".*use of fork")
url, forking = sys.argv[1], multiprocessing.get_context("fork")

def talk(memory, conversation, text, user="alex"):
    with memory.user(user).conversation(conversation).turn(text) as turn:
        turn.finish("Noted.")

def fork(work, *args):
    child = forking.Process(target=work, args=args, daemon=True)
    child.start()
    return child

def join(children):
    for child in children:
        child.join(60)
        assert child.exitcode == 0, child.exitcode
"""


def run(script, url, **environment):
    command = [sys.executable, "-c", PRELUDE + script, str(url)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=150)
    assert done.returncode == 0, done.stderr
    return done


def test_eight_processes_open_a_new_store_at_once_and_share_a_conversation(open_memory, durable_url):
    script = """
import backstory.recall.rank.search

def write(start, writer):
    start.wait()
    with Memory(url, embedder=None, recall_timeout=60) as memory:
        for number in range(10):
            talk(memory, "c", f"Message {number} from {writer}")

start = forking.Barrier(8)
join([fork(write, start, writer) for writer in range(8)])
"""
    assert run(script, durable_url).stderr == ""
    said = texts(open_memory(durable_url).user("alex").conversation("c"))
    assert sorted(said[::2]) == sorted(f"Message {number} from {writer}" for number in range(10) for writer in range(8))
    assert said[1::2] == ["Noted."] * 80


def test_close_gives_back_every_thread_and_file(durable_url):
    script = """
def in_use():
    return threading.active_count(), len(os.listdir("/dev/fd"))

def work(rounds):
    with Memory(url, embedder=None, context_tokens=1000, summarize=lambda *_: "Chat.", recall_timeout=60) as memory:
        for n in range(rounds):
            alex = memory.user(f"user{n % 7}")
            talk(memory, f"c{n % 7}", "I keep bees. " * 20, alex.id)
            alex.forget(alex.remember("I keep wasps").id)
            assert alex.search("bees") and alex.conversations()
        assert in_use() > before
    return memory

before = in_use()
kept = work(200)
assert in_use() == before, (in_use(), before, threading.enumerate())
"""
    assert run(script, durable_url).stderr == ""


FORKS = """
def summarize(previous, transcript):
    time.sleep(0.05)
    return "Chat."

memory = Memory(url, context_tokens=1000, summarize=summarize, recall_timeout=60, embedder=EMBEDDER)

def live(name):
    for n in range(4):
        talk(memory, name, f"The parrot of {name} is called Quill. " + "It talks all day long. " * 40)
    assert memory.flush(50)
    assert memory.user("alex").conversation(name).load().digest
    assert name in [hit.conversation for hit in memory.user("alex").search(f"parrot of {name}", limit=99)]

def keep_busy():
    while not over.is_set():
        talk(memory, "parent", "My parrot sings. " * 30)
        time.sleep(0.01)

over, children = threading.Event(), []
memory.user("alex").remember("The first write starts the background work")
busy = threading.Thread(target=keep_busy, daemon=True)
busy.start()
for n in range(FORKS):
    children.append(fork(live, f"child{n}"))
    time.sleep(0.02)
over.set()
busy.join()
live("afterwards")
join(children)
"""


def test_children_forked_while_background_work_runs_can_do_everything(durable_url):
    assert run("EMBEDDER, FORKS = None, 6" + FORKS, durable_url).stderr == ""


def test_a_child_can_search_though_another_thread_was_searching_at_the_fork(tmp_path):
    script = """
class Stalling:
    name = "stalling"

    def embed(self, texts):
        if len(texts) > 5 and not stalled.is_set():  # the probes that come with the first search
            stalled.set()
            over.wait()
        return [[1.0, 2.0]] * len(texts)

def search():
    assert memory.user("alex").search("bees")

stalled, over, memory = threading.Event(), threading.Event(), Memory(url, embedder=Stalling())
memory.user("alex").remember("I keep bees")
threading.Thread(target=search, daemon=True).start()
assert stalled.wait(60)
join([fork(search)])
over.set()
"""
    assert run(script, tmp_path / "memory.db").stderr == ""


@pytest.mark.usefixtures("encoder")
def test_children_can_encode_whatever_the_parent_was_encoding_at_the_fork(tmp_path):
    script = """
import itertools
from backstory.recall.embedders import Encoder

def keep_encoding():
    for number in itertools.count():
        encoder.embed([f"Word {number}"])

encoder = Encoder("Xenova/all-MiniLM-L6-v2")
encoder.load(download=False)
for _ in range(2):
    threading.Thread(target=keep_encoding, daemon=True).start()
for _ in range(200):
    join([fork(encoder.embed, ["Hello"])])
"""
    assert run(script, tmp_path).stderr == ""


@pytest.mark.usefixtures("multilingual")
def test_nothing_is_imported_where_a_fork_could_leave_the_import_locked(tmp_path):
    script = """
from backstory.runtime.forks import no_fork

def watch(event, details):
    if event == "import" and memory and not no_fork._is_owned():
        print(details[0], "in", sys._getframe(1).f_code.co_filename, file=sys.stderr)

memory = Memory(url, context_tokens=2000, summarize=lambda *_: "Chat.", recall_timeout=60, timezone="Europe/Oslo")
sys.addaudithook(watch)
for number, text in enumerate(
    ["I am allergic to nuts. " * 200, "I live in Oslo.", "Mein Hund ist krank, und ich bin müde.", "A cake for today?"]
):
    for _ in range(3):
        talk(memory, f"c{number}", text)
    memory.flush()
alex = memory.user("alex")
alex.dismiss(alex.profile()[0].id)
alex.forget(alex.search("Where did I live last May?")[0].id)
memory = memory.close()
"""
    assert run(script, tmp_path / "memory.db").stderr == ""


@pytest.mark.usefixtures("encoder")
def test_the_encoder_survives_forks_while_it_loads_and_runs(tmp_path):
    # A library that was imported while the fork waited may complain that only half of its own fork hooks ran.
    assert "Backstory" not in run("EMBEDDER, FORKS = 'default', 3" + FORKS, tmp_path / "memory.db").stderr


@pytest.mark.usefixtures("encoder")
def test_a_short_script_exits_cleanly_and_the_next_process_makes_its_vectors(open_memory, tmp_path):
    script = """
memory = Memory(url, recall_timeout=60)
chat = memory.user("alex").conversation("c")
chat.append("I am allergic to peanuts")
memory.flush()
chat.append([{"role": "user", "content": f"Day {n} was long, " + "and I walked on, " * 15} for n in range(20_000)])
"""
    assert run(script, tmp_path / "memory.db").stderr == ""
    assert 0 < open_memory(embedder="default").health().backlog <= 20_000

    run("Memory(url).user('sam').remember('I play the cello')", tmp_path / "other.db")
    memory = open_memory(tmp_path / "other.db", embedder="default")
    assert memory.user("sam").search("Which instrument?")
    memory.flush()
    assert memory.health().backlog == 0


@pytest.mark.usefixtures("encoder")
@pytest.mark.parametrize(
    "doing", ["'tokenizers' in sys.modules", "memory.health().backlog < 2000"], ids=["load", "run"]
)
def test_exit_does_not_abort_an_encoder_that_outlasts_the_wait(tmp_path, doing):
    script = f"""
from backstory.engine import lifecycle

lifecycle._EXIT_SECONDS = 0.001  # as on a very slow machine
memory = Memory(url)
memory.user("alex").conversation("c").append([dict(role="user", content=f"I walked {{n}} miles") for n in range(2000)])
while not {doing}:
    time.sleep(0.005)
"""
    assert run(script, tmp_path / "memory.db").stderr == ""


def test_exit_waits_for_no_hung_summariser_or_embedder(open_memory, tmp_path):
    script = """
hung = threading.Semaphore(0)

def hang(*_):
    hung.release()
    threading.Event().wait()

class Hanging:
    name, embed = "hanging", hang

memory = Memory(url, context_tokens=1000, summarize=hang, embedder=Hanging())
memory.user("alex").conversation("c").append([{"role": "user", "content": "I keep bees. " * 40}] * 8)
talk(memory, "c", "Thanks!")
assert hung.acquire(timeout=60) and hung.acquire(timeout=60)
"""
    assert run(script, tmp_path / "memory.db").stderr == ""
    assert len(open_memory().user("alex").conversation("c").entries()) == 10


@pytest.mark.parametrize("offline", ["1", "0"], ids=["told to stay offline", "the hub is down"])
def test_with_no_network_and_no_model_recall_runs_on_keywords_and_says_so_once(tmp_path, offline):
    script = """
memory = Memory(url, recall_timeout=60)
alex = memory.user("alex")
for n in range(3):
    alex.conversation("c").append(f"My bicycle lock code is 447{n}")
    print(alex.recall("What is my bicycle lock code?").text)
    assert memory.flush(100)
"""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_OFFLINE": offline}
        cache = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub"), "NO_PROXY": "127.0.0.1"}
        done = run(script, tmp_path / "memory.db", **hub, **cache)
    assert "4472" in done.stdout
    [said] = done.stderr.splitlines()
    assert "recall runs on keywords" in said
