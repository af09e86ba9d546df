"""Times each feature of the library through each interface, at a usual size and at ten times it."""

import asyncio
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path

import anthropic
import openai
from google import genai

from backstory import AsyncMemory, Memory
from backstory.formats import FORMATS as WIRES
from benchmarks.instant_model import STREAM_CHUNKS, instant_model
from benchmarks.timing import header, history, median_ms, milliseconds, row, sentences

FORMATS = ("chat", "responses", "anthropic", "gemini")
SIZES = (200, 2000)
KEY = "a key for the benchmark alone"
TEXTS = sentences("questions")


@contextmanager
def fresh(**settings):
    settings = {"context_tokens": 10**7, "recall": False} | settings
    with tempfile.TemporaryDirectory() as folder, Memory(Path(folder, "memory.db"), **settings) as memory:
        yield memory


def sdk_client(format, url, kind=""):
    if format == "gemini":
        client = genai.Client(api_key="unused", http_options={"base_url": url})
        return client.aio if kind else client
    if format == "anthropic":
        return getattr(anthropic, kind + "Anthropic")(base_url=url, api_key="unused")
    return getattr(openai, kind + "OpenAI")(base_url=url, api_key="unused")


def ask(client, format, earlier=(), **options):
    if format == "gemini":
        call = client.models.generate_content_stream if options else client.models.generate_content
        return call(model="m", contents=next(TEXTS))
    messages = [*earlier, {"role": "user", "content": next(TEXTS)}]
    if format == "chat":
        return client.chat.completions.create(model="m", messages=messages, **options)
    if format == "responses":
        return client.responses.create(model="m", input=messages, **options)
    return client.messages.create(model="m", messages=messages, max_tokens=100, **options)


def with_tools(size):
    messages = []
    for n, result in zip(range(size // 2), sentences("results", 2000), strict=False):
        call = {"id": f"call_{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
    return messages


def with_images(size):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 50_000}}
    return [m | {"content": [image]} if n % 40 == 0 else m for n, m in enumerate(history(size))]


def turn_overhead(url, size, format="chat", kind="", stored_as=None, make=history, **settings):
    plain = sdk_client(format, url, kind)
    with fresh(**settings) as memory, asyncio.Runner() as runner:
        run = runner.get_loop().run_until_complete if kind else lambda answer: answer
        wire = WIRES[stored_as or format]
        said = make(size) if make is not history else [wire.text_message(m["role"], m["content"]) for m in make(size)]
        memory.user("u").conversation("c").append(said, format=wire.name)
        client = memory.wrap(plain, user="u", conversation="c")
        return median_ms(lambda: run(ask(client, format))) - median_ms(lambda: run(ask(plain, format)))


def resend_overhead(url, size, conversation):
    """The application sends its whole history, so the floor is a plain call with that history."""
    plain, messages = sdk_client("chat", url), history(size)

    def turn(client):
        messages.append({"role": "user", "content": next(TEXTS)})
        reply = client.chat.completions.create(model="m", messages=messages).choices[0].message.content
        messages.append({"role": "assistant", "content": reply})

    with fresh() as memory:
        floor = median_ms(partial(ask, plain, "chat", messages))
        return median_ms(partial(turn, memory.wrap(plain, user="u", conversation=conversation))) - floor


def many_users(url, size):
    plain, users = sdk_client("chat", url), count()
    with fresh() as memory:
        for n in range(size):
            memory.user(f"u{n}").conversation(f"u{n}").append(history(20, n))

        def turn():
            name = f"u{next(users)}"
            ask(memory.wrap(plain, user=name, conversation=name), "chat")

        return median_ms(turn) - median_ms(partial(ask, plain, "chat"))


def turns(url):
    header("Overhead of a turn, history only (ms)", *(f"{size:,}" for size in SIZES))
    cases = {
        f"{format}, {'async' if kind else 'sync'}": partial(turn_overhead, format=format, kind=kind)
        for format in FORMATS
        for kind in ("", "Async")
    } | {
        "chat, encrypted": partial(turn_overhead, encryption_key=KEY),
        "anthropic, stored as chat": partial(turn_overhead, format="anthropic", stored_as="chat"),
        "tool steps with 2 kB results": partial(turn_overhead, make=with_tools),
        "a 200 kB image in every 40 messages": partial(turn_overhead, make=with_images),
        "the client resends its history": partial(resend_overhead, conversation="c"),
        "user only, the client's own history": partial(resend_overhead, conversation=None),
        "first turn of one of that many users": many_users,
    }
    for name, measure in cases.items():
        row(name, *(measure(url, size) for size in SIZES))


def handle_times(size):
    messages, numbers = history(size), count()
    with fresh(recall=True) as memory:
        user = memory.user("u")
        chat = user.conversation("c")
        times = {"append them all at once": milliseconds(lambda: chat.append(messages))}
        for n in range(size // 10):
            user.conversation(f"c{n}").append(messages[:2])
            note = user.remember(next(TEXTS))
        memory.flush()

        def by_hand():
            with chat.turn(next(TEXTS)) as turn:
                turn.finish(next(TEXTS))

        times |= {
            "load": median_ms(chat.load),
            "entries(limit=20)": median_ms(lambda: chat.entries(limit=20)),
            "conversations (a tenth as many)": median_ms(user.conversations),
            "notes (a tenth as many)": median_ms(user.notes),
            "search": median_ms(lambda: user.search(next(TEXTS)[:60])),
            "recall": median_ms(lambda: user.recall(next(TEXTS)[:60])),
            "profile": median_ms(user.profile),
            "briefing": median_ms(user.briefing),
            "mentions": median_ms(lambda: user.mentions("passport marathon")),
            "versions": median_ms(lambda: chat.versions(size // 2)),
            "pin and unpin": median_ms(lambda: (user.pin(note.id), user.unpin(note.id))),
            "check": median_ms(memory.check, 5),
            "append one": median_ms(lambda: chat.append(next(TEXTS))),
            "remember": median_ms(lambda: user.remember(next(TEXTS))),
            "chat.turn": median_ms(by_hand),
            "compact": milliseconds(partial(chat.compact, chat.load(), "summary", "model")),
        }
        memory.flush()
        entries = chat.entries()
        return times | {
            "forget": median_ms(lambda: user.forget(entries[next(numbers)].id)),
            "sweep, finding nothing": median_ms(lambda: memory.sweep(timedelta(days=1))),
            "chat.erase": milliseconds(chat.erase),
            "user.erase": milliseconds(user.erase),
        }


def handles():
    header("Call, by messages stored (ms)", *(f"{size:,}" for size in SIZES))
    measured = [handle_times(size) for size in SIZES]
    for name in measured[0]:
        row(name, *(times[name] for times in measured))


def encryption(url):
    """Whole turns with recall, alternating between two stores, so that both meet the same machine."""
    header("Messages", "A whole turn (ms)", "Encrypted")
    for size in SIZES:
        with fresh(recall=True) as plain, fresh(recall=True, encryption_key=KEY) as encrypted:
            clients = []
            for memory in (plain, encrypted):
                memory.user("u").conversation("old").append(history(size, "old"))
                memory.user("u").conversation("c").append(history(size))
                memory.flush()
                clients.append(memory.wrap(sdk_client("chat", url), user="u", conversation="c"))
            rounds = [[median_ms(partial(ask, client, "chat"), 5) for client in clients] for _ in range(20)]
            row(f"{size:,}", *map(statistics.median, zip(*rounds, strict=True)))


def chunk_delay_us(url, format):
    plain = sdk_client(format, url + "/streamed")
    with fresh() as memory:
        ids = count()
        wrapped = median_ms(lambda: list(ask(memory.wrap(plain, conversation=str(next(ids))), format, stream=True)), 9)
        return (wrapped - median_ms(lambda: list(ask(plain, format, stream=True)), 9)) * 1000 / STREAM_CHUNKS


async def longest_stall_ms(url):
    """Tick an event loop while 2,000 messages are indexed and summarised behind it."""
    with tempfile.TemporaryDirectory() as folder:
        async with AsyncMemory(Path(folder, "memory.db"), context_tokens=8000) as memory:
            client = memory.wrap(sdk_client("chat", url, "Async"), user="u", conversation="c")
            await ask(client, "chat")
            await memory.flush()
            await memory.user("u").conversation("c").append(history(2000))
            await ask(client, "chat")
            gc.collect()
            done, longest = asyncio.ensure_future(memory.flush()), 0.0
            while not done.done():
                began = time.perf_counter()
                await asyncio.sleep(0.001)
                longest = max(longest, time.perf_counter() - began - 0.001)
            return longest * 1000


def import_ms(statement):
    code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    return sorted(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))[4] * 1000


def fixed_costs(url):
    header("Fixed cost", "Time")
    for statement in ("import backstory", "from backstory import Memory"):
        row(f"`{statement}`", f"{import_ms(statement):.1f} ms")
    with fresh() as memory:
        for format in ("chat", "anthropic", "gemini"):
            wrap = partial(memory.wrap, sdk_client(format, url), user="u", conversation="c")
            row(f"`wrap`, {format}", f"{median_ms(wrap, 500):.2f} ms")
    for format in FORMATS:
        row(f"delay of a streamed chunk, {format}", f"{chunk_delay_us(url, format):.1f} µs")
    row("longest stall of an event loop during background work", f"{asyncio.run(longest_stall_ms(url)):.1f} ms")


def main():
    with instant_model() as url:
        turns(url)
        handles()
        encryption(url)
        fixed_costs(url)


if __name__ == "__main__":
    main()
