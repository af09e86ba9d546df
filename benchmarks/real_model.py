"""Talks to a real llama.cpp server with a 2,048-token window, in all three formats, under default settings.

Start the server first: scripts/llama-server --port 8080 -c 2048 -t 1
"""

import argparse
import tempfile
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import anthropic
import openai

from backstory import Memory
from benchmarks.timing import header, row

FORMATS = ("chat", "responses", "anthropic")
TOPICS = "rivers bread trains chess volcanoes violins deserts owls bridges tea glaciers comets ants kites maps".split()  # noqa: SIM905
ASKS = ("Tell me one fact about {}.", "Describe {} in a sentence.", "Why are {} interesting?", "Name a kind of {}.")


def say(memory, url, format, conversation, text):
    messages = [{"role": "user", "content": text}]
    if format == "anthropic":
        client = memory.wrap(anthropic.Anthropic(base_url=url, api_key="unused"), user="u", conversation=conversation)
        with client.messages.stream(model="smollm2", messages=messages, max_tokens=40) as stream:
            return stream.get_final_text()
    client = memory.wrap(openai.OpenAI(base_url=url + "/v1", api_key="unused"), user="u", conversation=conversation)
    if format == "responses":
        return client.responses.create(model="smollm2", input=messages, max_output_tokens=40).output_text
    return client.chat.completions.create(model="smollm2", messages=messages, max_tokens=40).choices[0].message.content


def across_a_restart(url, format, folder):
    with Memory(Path(folder, f"{format}.db")) as memory:
        say(memory, url, format, "first", "Hello! My name is Marguerite.")
        say(memory, url, format, "first", "I am planning a trip to Lisbon.")
    with Memory(Path(folder, f"{format}.db")) as memory:
        answers = [say(memory, url, format, f"new-{n}", "What is my name?") for n in range(5)]
    row(format, f"{sum('Marguerite' in answer for answer in answers)} of 5", repr(answers[0]))


def sixty_turns(url, format, folder):
    events = []
    with Memory(Path(folder, f"long-{format}.db"), on_event=events.append) as memory:
        say(memory, url, format, "long", "My locker code is 4471.")
        for topic, ask in islice(zip(cycle(TOPICS), cycle(ASKS)), 58):
            say(memory, url, format, "long", ask.format(topic))
        with memory.user("u").conversation("long").turn("thanks", save=False) as turn:
            in_history = "4471" in str(turn.messages)
        before = len(events)
        answer = say(memory, url, format, "long", "What is my locker code?")
    recalled = any("4471" in event.text for event in events[before:] if event.kind == "recalled")
    kinds = Counter(event.kind for event in events)
    row(format, kinds["saved"], kinds["trimmed"], kinds["compacted"], in_history, recalled, repr(answer))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    url = f"http://127.0.0.1:{arguments.port}"
    with tempfile.TemporaryDirectory() as folder:
        header("Format", "Named the user in a new conversation", "First answer")
        for format in arguments.formats:
            across_a_restart(url, format, folder)
        header("Format", "Turns", "Trims", "Summaries", "Fact still in the history", "Fact recalled", "Answer")
        for format in arguments.formats:
            sixty_turns(url, format, folder)


if __name__ == "__main__":
    main()
