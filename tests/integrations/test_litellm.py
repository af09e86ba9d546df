import json

import litellm
import pytest

from backstory.testing import Call, FakeProvider, Reply

litellm.telemetry = False
pytestmark = pytest.mark.filterwarnings("ignore:Items? .* on TypedDict class")  # about LiteLLM's own types

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}]


def complete(chat, url, provider, message):
    base = f"{url}/v1" if provider == "openai" else url
    options = {"model": f"{provider}/fake", "api_base": base, "api_key": "any", "tools": TOOLS, "max_tokens": 100}
    with chat.turn(message, request={"model": options["model"], "tools": TOOLS}) as turn:
        while True:
            try:
                response = litellm.completion(messages=turn.messages, **options)
                break
            except litellm.BadRequestError as error:
                if not turn.recover(error):
                    raise
        turn.finish(response.choices[0].message, prompt_tokens=response.usage.prompt_tokens)
    return response.choices[0].message


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_tool_loop_with_recall(memory, fake, url, provider):
    memory.user("alex").remember("Alex is allergic to peanuts.")
    chat = memory.user("alex").conversation("trip")
    fake.script(Reply(calls=[Call("weather", {})], thinking="Look it up."), "Indoors.")
    [call] = complete(chat, url, provider, "What am I allergic to?").tool_calls
    complete(chat, url, provider, {"role": "tool", "tool_call_id": call.id, "content": "Rain"})
    complete(chat, url, provider, "Really?")

    prompt = json.dumps(fake.requests[-1].messages)
    assert [prompt.count(text) for text in ("peanuts", "Look it up.", "Rain", "Indoors.")] == [1, 1, 1, 1]
    assert fake.requests[2].extends(fake.requests[1])
    assert (fake.refusals, len(chat.entries())) == ([], 6)


def test_an_overflow_is_recovered_from(memory):
    chat, fake = memory.user("alex").conversation("trip"), FakeProvider(context_tokens=1000)
    chat.append([{"role": role, "content": "We talked. " * 40} for _ in range(10) for role in ("user", "assistant")])
    with fake.serve() as url:
        assert complete(chat, url, "openai", "And then?").content == "reply 1"
    assert len(fake.refusals) == 1
