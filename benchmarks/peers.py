"""The overhead of a turn beside the usual pairing of a session store and a memory service.

It needs the peers, which are not among the project's dependencies:
    scripts/uv run --with mem0ai==2.2.1 --with matplotlib --all-extras python -m benchmarks.peers --chart turns.png
"""

import argparse
import asyncio
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from openai import OpenAI

from backstory import Memory
from backstory.recall.embed.encoder import DEFAULT, Encoder
from benchmarks.instant_model import instant_model
from benchmarks.timing import header, history, median_ms, row, sentences

SIZES = (20, 200, 2000)
TURNS = 40
ROUNDS = 3

# Each set-up is given a client, a folder and the messages so far, and yields a function that takes one turn.


def complete(client, messages):
    text = client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    return {"role": "assistant", "content": text}


@contextmanager
def no_memory(client, folder, earlier):
    yield lambda question: complete(client, [question])


@contextmanager
def session(client, folder, earlier):
    from agents import SQLiteSession

    with closing(SQLiteSession("c", folder / "session.db")) as store, asyncio.Runner() as runner:
        wait = runner.get_loop().run_until_complete

        async def turn(question, recalled):
            exchange = [question, complete(client, [*recalled, *await store.get_items(), question])]
            await store.add_items(exchange)
            return exchange

        wait(store.add_items(earlier))
        yield lambda question, recalled=(): wait(turn(question, recalled))


@contextmanager
def session_and_mem0(client, folder, earlier):
    os.environ["MEM0_DIR"] = str(folder)
    import mem0
    from mem0.utils import spacy_models

    spacy_models._load_failed_full = spacy_models._load_failed_lemma = True  # spaCy would fetch a model
    unreachable = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": str(client.base_url)}}
    qdrant = {"provider": "qdrant", "config": {"path": str(folder / "qdrant"), "embedding_model_dims": 384}}
    service = mem0.Memory.from_config({"llm": unreachable, "embedder": unreachable, "vector_store": qdrant})
    encoder = Encoder(DEFAULT)
    encoder.load(download=True)
    service.embedding_model = SimpleNamespace(embed=lambda text, *_: encoder.embed([text])[0].tolist())
    service.add(earlier, user_id="u", infer=False)

    with session(client, folder, earlier) as history_turn, closing(service.vector_store.client):

        def turn(question):
            hits = service.search(question["content"], filters={"user_id": "u"})["results"]
            recalled = {"role": "system", "content": "\n".join(hit["memory"] for hit in hits)}
            service.add(history_turn(question, [recalled]), user_id="u", infer=False)

        yield turn


@contextmanager
def backstory(client, folder, earlier, recall, elsewhere=False):
    with Memory(folder / "memory.db", context_tokens=10**6, recall=recall) as memory:
        memory.user("u").conversation("c").append(earlier)
        if elsewhere:  # what is in the prompt is never recalled, so without this there is nothing to search
            memory.user("u").conversation("another").append(history(len(earlier), "another"))
        memory.flush()
        wrapped = memory.wrap(client, user="u", conversation="c")
        yield lambda question: complete(wrapped, [question])


PAIRS = {
    "History only": ("SQLiteSession", session, partial(backstory, recall=False)),
    "Recall on, nothing to search": ("SQLiteSession + mem0", session_and_mem0, partial(backstory, recall=True)),
    "Recall on, a full block": (
        "SQLiteSession + mem0",
        session_and_mem0,
        partial(backstory, recall=True, elsewhere=True),
    ),
}


def time_turns(setup, size, url):
    texts = sentences("questions")
    client = OpenAI(base_url=url, api_key="unused")
    with tempfile.TemporaryDirectory() as folder, setup(client, Path(folder), history(size)) as turn:
        return median_ms(lambda: turn({"role": "user", "content": next(texts)}), TURNS)


def overheads(setups, size, url):
    """Time each set-up in a process of its own, taking turns, and subtract a call with no memory."""
    times = {setup: [] for setup in (no_memory, *setups)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for _ in range(ROUNDS):
            for setup, each in times.items():
                each.append(processes.submit(time_turns, setup, size, url).result())
    floor, *others = map(statistics.median, times.values())
    return [median - floor for median in others]


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for axes, (name, by_size) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for side, (label, colour) in enumerate([(PAIRS[name][0], "#a8adb4"), ("Backstory", "#0f766e")]):
            places = [n + side * 0.4 - 0.2 for n in range(len(SIZES))]
            bars = axes.barh(places, [pair[side] for pair in by_size], 0.38, label=label, color=colour)
            axes.bar_label(bars, fmt=" %.1f")
        axes.set(title=name, xlabel="ms added to a turn", yticks=range(len(SIZES)))
        axes.set_yticklabels([f"{size:,} messages" for size in SIZES])
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.4, -0.3), ncols=2)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chart", type=Path)
    chart, results = parser.parse_args().chart, {}
    header("Turn", "Messages", "Peer", "Peer (ms)", "Backstory (ms)", "Ratio")
    with instant_model() as url:
        for name, (peer, *setups) in PAIRS.items():
            if session_and_mem0 in setups and not importlib.util.find_spec("mem0"):
                print("mem0ai is not installed, so the rows with recall are left out.")
                break
            for size in SIZES:
                theirs, ours = overheads(setups, size, url)
                results.setdefault(name, []).append((theirs, ours))
                row(name, f"{size:,}", peer, theirs, ours, ours / theirs)
    if chart:
        draw(results, chart)


if __name__ == "__main__":
    main()
