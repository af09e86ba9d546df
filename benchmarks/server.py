"""What the proxy adds to a wrapped turn, and how it holds many slow streams. Run `python -m benchmarks.server`.

The server is a process of its own on a SQLite file, with the default settings and a key. The provider is another
process, which answers at once or streams a word every 0.25 s. Peak memory is read from Linux's /proc.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import openai
import uvicorn

from backstory import Memory
from backstory.server.keys import Keys
from benchmarks.instant_model import instant_model
from benchmarks.timing import header, row
from tests.serve_process import serve

WORDS = [f"word{n} " for n in range(40)]
WARM_UP = 20


async def slow_model(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
    for word in WORDS:
        await asyncio.sleep(0.25)
        choice = {"index": 0, "delta": {"content": word}, "finish_reason": "stop" if word == WORDS[-1] else None}
        event = f"data: {json.dumps({'choices': [choice]})}\n\n"
        await send({"type": "http.response.body", "body": event.encode(), "more_body": True})
    await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})


def run_slow_model(listener):
    config = uvicorn.Config(slow_model, log_level="error", lifespan="off", timeout_keep_alive=75)
    uvicorn.Server(config).run([listener])


@contextmanager
def slow_model_process():
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        process = multiprocessing.get_context("spawn").Process(target=run_slow_model, args=[listener])
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.terminate()
            process.join()


@contextmanager
def keyed_server(store, upstream):
    with Memory(store, recall=False) as memory:
        key = Keys(memory).create(name="benchmark")
    with serve(store, upstream) as server:
        yield server, key


def question(n):
    return [{"role": "user", "content": f"Order {n} arrived late and the box was damaged. What should I do?"}]


def overhead(folder, upstream, turns):
    """The clients take turns, so that a change in the machine's load reaches all of them."""
    with Memory(folder / "wrap.db") as memory, keyed_server(folder / "proxy.db", upstream) as (server, key):
        plain = openai.OpenAI(base_url=upstream, api_key="any")
        proxied = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key)
        times = {"no memory": [], "wrap": [], "proxy": []}
        for n in range(WARM_UP + turns):
            chat = f"chat-{n // 20}"
            headers = {"Backstory-User": "alex", "Backstory-Conversation": chat}
            wrapped = memory.wrap(plain, user="alex", conversation=chat)
            for name, client in zip(times, (plain, wrapped, proxied), strict=True):
                time.sleep(0.2 if n < WARM_UP else 0.03)  # for the encoder to load, and for indexing to end
                began = time.perf_counter()
                client.chat.completions.create(model="m", messages=question(n), extra_headers=headers)
                times[name].append((time.perf_counter() - began) * 1000)
    medians = {name: statistics.median(each[WARM_UP:]) for name, each in times.items()}
    header("A turn", "median ms", "p95 ms")
    for name, each in times.items():
        row(name, medians[name], statistics.quantiles(each[WARM_UP:], n=20)[-1])
    row("proxy less wrap", medians["proxy"] - medians["wrap"], "")


async def stream_all(url, key, streams):
    """Return for each stream when it opened and ended, or None if it failed."""

    async def one(client, n):
        headers = {"Backstory-Key": key, "Backstory-User": f"user-{n}", "Backstory-Conversation": f"chat-{n}"}
        body = {"model": "m", "messages": question(n), "stream": True}
        try:
            async with client.stream("POST", f"{url}/v1/chat/completions", json=body, headers=headers) as response:
                opened, text = time.perf_counter(), await response.aread()
        except httpx2.HTTPError:
            return None
        whole = text.endswith(b"[DONE]\n\n") and text.count(b"data: ") == len(WORDS) + 1
        return (opened, time.perf_counter()) if whole else None

    async with httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=120) as client:
        return await asyncio.gather(*(one(client, n) for n in range(streams)))


def concurrency(folder, upstream, streams):
    with keyed_server(folder / "streams.db", upstream) as (server, key):
        began = time.perf_counter()
        spans = list(filter(None, asyncio.run(stream_all(server.url, key, streams))))
        seconds = time.perf_counter() - began
        time.sleep(3)  # the turns are being indexed, which counts towards the peak
        status = Path(f"/proc/{server.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    at_once = max((sum(start <= moment < end for start, end in spans) for moment, _ in spans), default=0)
    with Memory(folder / "streams.db", recall=False) as memory:
        logs = [memory.user(f"user-{n}").conversation(f"chat-{n}").entries() for n in range(streams)]
    kept = sum([entry.message["content"] for entry in log[1:]] == ["".join(WORDS)] for log in logs)
    header("Streams of 10 s", "open at once", "errors", "lost turns", "seconds", "peak MB")
    row(streams, at_once, streams - len(spans), streams - kept, seconds, round(peak))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--streams", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, instant_model() as url:
        overhead(Path(folder), f"{url}/v1", options.turns)
    with tempfile.TemporaryDirectory() as folder, slow_model_process() as upstream:
        concurrency(Path(folder), upstream, options.streams)


if __name__ == "__main__":
    main()
