"""Plays real providers' recorded answers through `wrap`, each followed by another turn, and counts what goes wrong.

A file is JSON Lines, compressed with xz. A line has `name` and `exchanges`, each with `format`, `host`, `request`,
`status` and `answer` (JSON, or a stream's text). Nothing is sent to any host: a transport gives the answers.
"""

import argparse
import json
import logging
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import anthropic
import httpx2
import openai
from google import genai

from backstory import Memory
from backstory.formats import FORMATS
from benchmarks.recall_quality import records
from benchmarks.timing import header, row

PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}
OPAQUE = ("signature", "encrypted_content", "data", "thought_signature", "thoughtSignature", "reasoning_content")
LATER = [{"role": role, "content": "A later line. " * 60} for role in ("user", "assistant")] * 40


class Replay:
    """Gives one recorded answer for as long as it is set, and otherwise an error that no prompt can cure."""

    def __init__(self):
        self.exchange, self.sent = None, []

    def __call__(self, request):
        self.sent.append(json.loads(request.content))
        if self.exchange is None:
            return httpx2.Response(400, json={"error": {"message": "invalid_api_key"}})
        answer, status = self.exchange["answer"], self.exchange["status"]
        if isinstance(answer, str):
            return httpx2.Response(status, content=answer.encode(), headers={"content-type": "text/event-stream"})
        return httpx2.Response(status, json=answer)

    def call(self, memory, exchange, conversation, body, answered=True):
        self.exchange, format = exchange if answered else None, exchange["format"]
        http = httpx2.Client(transport=httpx2.MockTransport(self))
        if format == "gemini":
            return call_gemini(memory, exchange, conversation, body, http)
        sdk = anthropic if format == "anthropic" else openai
        make = anthropic.Anthropic if format == "anthropic" else openai.OpenAI
        plain = make(api_key="unused", base_url=f"https://{exchange['host']}", http_client=http, max_retries=0)
        client = memory.wrap(plain, user="u", conversation=conversation)
        with suppress(sdk.APIError):  # the recording's own, which the plain client raises too
            streams = {"stream": True, "stream_cls": sdk.Stream[object]} if body.get("stream") else {}
            answer = client.post(PATHS[format], cast_to=object, body=body, **streams)
            return list(answer) if streams else answer
        return None


def call_gemini(memory, exchange, conversation, body, http):
    """The body goes in below the SDK's types, as it was recorded."""
    options = {"base_url": f"https://{exchange['host']}", "httpx_client": http}
    client = memory.wrap(genai.Client(api_key="unused", http_options=options), user="u", conversation=conversation)
    api = client.models._api_client
    with suppress(genai.errors.APIError):
        if not isinstance(exchange["answer"], str):
            return json.loads(api.request("post", "models/m:generateContent", body).body)
        return [
            json.loads(c.body) for c in api.request_streamed("post", "models/m:streamGenerateContent?alt=sse", body)
        ]
    return None


def values(value, keys):
    """Yield the strings under any of the keys, at any depth."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        yield from [item] if key in keys and isinstance(item, str) and item else values(item, keys)


def text_in(format, answer):
    """Read an answer's text with no help from Backstory."""
    if format == "chat":
        choices = [
            c for chunk in (answer if isinstance(answer, list) else [answer]) for c in chunk.get("choices") or ()
        ]
        contents = [(c.get("delta") or c.get("message") or {}).get("content") or "" for c in choices if not c["index"]]
        return "".join(c if isinstance(c, str) else "".join(p.get("text", "") for p in c) for c in contents)
    if format == "gemini":
        candidates = [c for chunk in (answer if isinstance(answer, list) else [answer]) for c in chunk["candidates"]]
        parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", ())]
        return "".join(part.get("text", "") for part in parts if not part.get("thought"))
    if isinstance(answer, list):
        deltas = [event["delta"] for event in answer if event.get("type") == "response.output_text.delta"]
        blocks = [event.get("delta") or event.get("content_block") for event in answer if "index" in event]
        return "".join(deltas or (block.get("text", "") for block in blocks if block))
    blocks = answer.get("content") or [
        p for i in answer.get("output", ()) if i["type"] == "message" for p in i["content"]
    ]
    return "".join(block.get("text", "") for block in blocks)


def faults(exchanges, number):
    """Yield what went wrong with one exchange. Much is said before the next turn, so that a wrong limit would show."""
    exchange, replay = exchanges[number], Replay()
    format, body = exchange["format"], exchange["request"]
    wire = FORMATS[format]
    with Memory("memory://", recall=False) as memory:
        chat = memory.user("u").conversation("c")
        if (answer := replay.call(memory, exchange, "c", body)) is None or body.get("background"):
            return
        if isinstance(answer, str):  # no answer of a model, but the plain client returns it too
            return
        stored = chat.entries()
        said = "".join(wire.read(entry.message).content.text for entry in stored)
        if "".join(text_in(format, answer).split()) not in "".join(said.split()):
            yield "loses text"
        if any(entry.interrupted for entry in stored):
            yield "marked interrupted"
        follow_up = {key: value for key, value in body.items() if key not in ("previous_response_id", "conversation")}
        instructions = takewhile(lambda message: wire.read(message).role == "system", wire.messages(body))
        chat.append(LATER)
        go_on = wire.with_messages(follow_up, [*instructions, wire.text_message("user", "Go on")])
        replay.call(memory, exchange, "c", go_on, answered=False)
        if json.dumps(replay.sent[-1]).count("A later line. " * 59) != len(LATER):
            yield "needless trim"
        for later in exchanges[number + 1 : number + 2]:
            if later["status"] == 200 and later["format"] == format:
                # A paused reply goes back whole only to be continued, and this turn asks something else.
                is_paused = stored and wire.read(stored[-1].message).paused
                ours = stored[-1].message if is_paused else replay.sent[-1]
                yield from disagreements(wire, exchange, wire.tidied(wire.messages(later["request"])), ours)


def disagreements(wire, exchange, accepted, ours):
    """What the provider took back of its own answer, ours must have too: signatures, ciphers and calls' ids."""
    answer, sent = json.dumps(exchange["answer"]), json.dumps(ours)
    earlier = json.dumps(exchange["request"])
    for value in values([m for m in accepted if wire.read(m).role == "assistant"], (*OPAQUE, "call_id")):
        spelled = json.dumps(value)[1:-1]
        # A stream has a long value in pieces. A client may make an id longer.
        if (
            (spelled[:40] if len(spelled) > 200 else spelled) in answer
            and spelled not in earlier
            and spelled not in sent
        ):
            yield f"lacks {value[:16]}, which was taken back"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    played, found = Counter(), defaultdict(list)
    logging.disable()
    for recording in records(parser.parse_args().file):
        for number, exchange in enumerate(recording["exchanges"]):
            if exchange["format"] in FORMATS:
                played[exchange["format"]] += 1
                try:
                    problems = set(faults(recording["exchanges"], number))
                except Exception as error:
                    problems = {f"raises {type(error).__name__}: {error!s:.80}"}
                for problem in problems:
                    found[exchange["format"]].append(f"{problem}: {recording['name']}, {number}")
    header("Format", "Exchanges", "Faults")
    for format, count in played.items():
        row(format, count, len(found[format]))
    print(*sorted(problem for problems in found.values() for problem in problems), sep="\n")


if __name__ == "__main__":
    main()
