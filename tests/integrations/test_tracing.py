import pytest
from agent_apps import LangChain, OpenAIAgents, PydanticAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from backstory import AccessDenied

QUESTION = [{"role": "user", "content": "Is marzipan safe for me?"}]


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once in a process
    return lambda: [span for span in exporter.get_finished_spans() if span.name.startswith("backstory.")]


def assert_a_turn_under(parent, spans):
    assert {span.name for span in spans} == {"backstory.load", "backstory.recall", "backstory.save"}
    assert {span.parent.span_id for span in spans} == {parent.get_span_context().span_id}
    assert not any("marzipan" in span.to_json() for span in spans)


def test_a_blocking_turn(memory, fake, spans):
    client = memory.wrap(fake.openai(), user="alex", conversation="trip")
    with trace.get_tracer("app").start_as_current_span("request") as parent:
        client.chat.completions.create(model="m", messages=QUESTION)
    assert_a_turn_under(parent, spans())


@pytest.mark.anyio
async def test_an_async_streamed_turn(memory, fake, spans):
    client = memory.wrap(fake.async_openai(), user="alex", conversation="trip")
    with trace.get_tracer("app").start_as_current_span("request") as parent:
        async for _ in await client.chat.completions.create(model="m", messages=QUESTION, stream=True):
            pass
    assert_a_turn_under(parent, spans())


@pytest.mark.anyio
@pytest.mark.usefixtures("one_loop")
@pytest.mark.parametrize("framework", [OpenAIAgents, LangChain, PydanticAI])
async def test_a_turn_in_a_framework(memory, url, spans, framework):
    with trace.get_tracer("app").start_as_current_span("request") as parent:
        await framework(memory, url, "chat").say(QUESTION[0]["content"])
    assert_a_turn_under(parent, spans())


def test_failures_show_their_type_and_no_text(open_memory, spans):
    def summarize(previous, transcript):
        raise ValueError(transcript)

    memory = open_memory(context_tokens=600, summarize=summarize)
    for _ in range(8):
        with memory.user("alex").conversation("trip").turn("I like marzipan. " * 20) as turn:
            turn.finish("Noted.")
    memory.flush()
    with pytest.raises(AccessDenied):
        memory.user("sam").conversation("trip").turn("Any marzipan?")

    failed = {(span.name, span.attributes["error.type"]) for span in spans() if not span.status.is_ok}
    assert failed == {("backstory.compact", "ValueError"), ("backstory.load", "AccessDenied")}
    assert not any("marzipan" in span.to_json() for span in spans())
