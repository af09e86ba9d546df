"""Counts the calls and tokens that learning takes. Histories are replayed turn by turn, each conversation goes quiet
before the next, and the model is the fake, which answers that it found nothing.
"""

import argparse
import time
from pathlib import Path

from backstory import Memory
from backstory.briefing.learning import service
from backstory.testing import FakeProvider
from benchmarks.recall_quality import records
from benchmarks.timing import header, row


def replay(history):
    """Return the number of turns, and the learner's requests."""
    fake, turns = FakeProvider(respond=lambda _: '{"facts": []}'), 0
    with Memory("memory://", learn="learner", embedder=None) as memory:
        for number, messages in enumerate(history["conversations"]):
            client = memory.wrap(fake.openai(), user="u", conversation=str(number))
            for asked, answer in zip(messages[::2], messages[1::2], strict=False):
                fake.respond = lambda r, text=answer["text"]: '{"facts": []}' if r.body["model"] == "learner" else text
                client.chat.completions.create(model="chat", messages=[{"role": "user", "content": asked["text"]}])
                turns += 1
            time.sleep(1.2 * service.QUIET_SECONDS)
            memory.flush()
    return turns, [request for request in fake.requests if request.body["model"] == "learner"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", type=Path)
    service.QUIET_SECONDS = 0.05
    header("Turns", "Calls", "Calls for 100 turns", "Prompt tokens for 100 turns")
    for history in records(parser.parse_args().histories):
        turns, calls = replay(history)
        row(turns, len(calls), f"{100 * len(calls) / turns:.1f}", 100 * sum(call.tokens for call in calls) // turns)


if __name__ == "__main__":
    main()
