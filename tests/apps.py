"""A small application on the real SDKs, which speaks each wire format through one set of methods."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from itertools import cycle, islice, pairwise

SENTENCE = "the quick brown foxes wander over quiet green hills"
FORMATS = ["chat", "responses", "anthropic"]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def texts(chat):
    return [text_of(entry.message) for entry in chat.entries()]


def prompt_of(request):
    return json.dumps(request.body, ensure_ascii=False)


def call_ids(reply):
    ids = []
    for message in reply:
        ids += [call["id"] for call in message.get("tool_calls") or ()]
        ids += [message["call_id"]] if message.get("type") == "function_call" else []
        blocks = message.get("content") if isinstance(message.get("content"), list) else ()
        ids += [block["id"] for block in blocks if block["type"] == "tool_use"]
    return ids


class Wrapped:
    """Reaches the fake through `memory.wrap` on a blocking client."""

    def __init__(self, fake):
        self.fake = fake
        self.clients = {"openai": fake.openai(), "anthropic": fake.anthropic()}

    def client(self, memory, sdk, scope):
        return memory.wrap(self.clients[sdk], **scope)

    def wait(self, value):
        return value

    def events(self, stream):
        with stream:
            yield from stream

    def close(self):
        pass


class WrappedAsync(Wrapped):
    """The same with an async client, on an event loop in a thread of its own."""

    def __init__(self, fake):
        self.fake = fake
        self.clients = {"openai": fake.async_openai(), "anthropic": fake.async_anthropic()}
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def wait(self, value):
        async def awaited():
            return await value

        return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result()

    def events(self, stream):
        try:
            while (event := self.wait(anext(stream, None))) is not None:
                yield event
        finally:
            self.wait(stream.close())

    def close(self):
        self.wait(self.loop.shutdown_asyncgens())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


class App:
    def __init__(self, memory, route, format, **scope):
        self.memory, self.route, self.fake, self.format = memory, route, route.fake, format
        self.scope = {"user": "alex", "conversation": "c"} | scope

    def but(self, memory=None, format=None, **scope):
        return App(memory or self.memory, self.route, format or self.format, **self.scope | scope)

    @property
    def chat(self):
        return self.memory.user(self.scope["user"]).conversation(self.scope["conversation"])

    @property
    def prompt(self):
        return prompt_of(self.turns[-1])

    @property
    def turns(self):
        """The requests that this application made, without those for summaries."""
        return [request for request in self.fake.requests if not is_summary(request)]

    def create(self, messages, system=None, **options):
        messages = [user(messages)] if isinstance(messages, str) else list(messages)
        client = self.route.client(self.memory, "anthropic" if self.format == "anthropic" else "openai", self.scope)
        options = {"model": "fake"} | options
        if self.format == "chat":
            head = [{"role": "system", "content": system}] if system else []
            return self.route.wait(client.chat.completions.create(messages=head + messages, **options))
        if self.format == "responses":
            options |= {"instructions": system} if system else {}
            return self.route.wait(client.responses.create(input=messages, **options))
        options |= {"system": system} if system else {}
        return self.route.wait(client.messages.create(messages=messages, **{"max_tokens": 100} | options))

    def say(self, messages, **options):
        """Take a turn, and return the reply as the messages that an application would add to its history."""
        answer = self.create(messages, **options).to_dict()
        if self.format == "chat":
            return [answer["choices"][0]["message"]]
        return answer["output"] if self.format == "responses" else [assistant(answer["content"])]

    def say_resendable(self, messages, **options):
        """The same without the field that Chat Completions sends, and does not take back."""
        reply = self.say(messages, **options)
        return [{key: value for key, value in message.items() if key != "annotations"} for message in reply]

    @contextmanager
    def stream(self, messages, **options):
        events = self.route.events(self.create(messages, stream=True, **options))
        try:
            yield events
        finally:
            events.close()

    def say_streamed(self, messages, **options):
        with self.stream(messages, **options) as events:
            return "".join(map(text_delta, events))

    def results(self, reply, text="done"):
        """Answer each call in the reply."""
        ids = call_ids(reply)
        if self.format == "chat":
            return [{"role": "tool", "tool_call_id": id, "content": text} for id in ids]
        if self.format == "responses":
            return [{"type": "function_call_output", "call_id": id, "output": text} for id in ids]
        return [user([{"type": "tool_result", "tool_use_id": id, "content": text} for id in ids])]

    def image(self, text, data):
        url = f"data:image/png;base64,{data}"
        parts = {
            "chat": [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}],
            "responses": [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": url}],
            "anthropic": [
                {"type": "text", "text": text},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
            ],
        }
        return user(parts[self.format])


def text_delta(event):
    event = event.to_dict()
    if event.get("choices"):
        return event["choices"][0]["delta"].get("content") or ""
    if event.get("type") == "response.output_text.delta":
        return event["delta"]
    return event["delta"].get("text", "") if event.get("type") == "content_block_delta" else ""


def is_summary(request):
    return "running summary" in json.dumps(request.prompt[:2])


def broken_prefixes(requests):
    return sum(not later.extends(earlier) for earlier, later in pairwise(requests))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def filler(words):
    return " ".join(islice(cycle(SENTENCE.split()), words))
