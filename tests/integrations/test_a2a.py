import asyncio

import httpx
import pytest
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import (
    get_stream_response_text,
    new_data_part,
    new_task_from_user_message,
    new_text_message,
    new_text_part,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, CancelTaskRequest, Role, SendMessageRequest
from a2a.utils.errors import InvalidParamsError
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware

from backstory.integrations.a2a import BackstoryExecutor, turn_of

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("one_loop")]

CARD = AgentCard(
    name="Guide",
    capabilities=AgentCapabilities(streaming=True),
    supported_interfaces=[AgentInterface(url="http://127.0.0.1/", protocol_binding="JSONRPC", protocol_version="1.0")],
)


class ByHeader(AuthenticationBackend):
    async def authenticate(self, connection):
        name = connection.headers.get("caller")
        return (AuthCredentials(), SimpleUser(name)) if name else None


class Guide(AgentExecutor):
    """Answers with a message, or as a task that streams an artifact and then has the named ending."""

    def __init__(self, ending="message"):
        self.ending, self.prompts = ending, []

    async def execute(self, context, event_queue):
        self.prompts.append([message["content"] for message in turn_of(context).messages])
        if self.ending == "message":
            await event_queue.enqueue_event(new_text_message("Go north.", context_id=context.context_id))
            return
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work(task.new_agent_message([new_text_part("Thinking")]))
        await task.add_artifact([new_text_part("Go ")], artifact_id="answer")
        await task.add_artifact([new_text_part("north.")], artifact_id="answer", append=True)
        await (asyncio.Event().wait() if self.ending == "hang" else getattr(task, self.ending)())

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@pytest.fixture
async def serve():
    handlers = []

    def serve(guide, memory, **options):
        handlers.append(DefaultRequestHandler(BackstoryExecutor(guide, memory, **options), InMemoryTaskStore(), CARD))
        routes = create_jsonrpc_routes(handlers[-1], "/")
        return Starlette(routes=routes, middleware=[Middleware(AuthenticationMiddleware, backend=ByHeader())])

    yield serve
    for handler in handlers:
        await handler.aclose()


def client_of(app, caller, **options):
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), headers={"caller": caller} if caller else {})
    return ClientFactory(ClientConfig(httpx_client=http, **options)).create(CARD)


def request(text, context="trip"):
    return SendMessageRequest(message=new_text_message(text, context_id=context, role=Role.ROLE_USER))


async def send(client, request):
    return [response async for response in client.send_message(request)]


def texts(memory, user="alex"):
    return [entry.message["content"] for entry in memory.user(user).conversation("trip").entries()]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("ending", ["message", "complete", "requires_input"])
async def test_a_context_is_a_conversation_of_its_caller(memory, serve, streaming, ending):
    guide = Guide(ending)
    app = serve(guide, memory)
    alex, sam = (client_of(app, name, streaming=streaming) for name in ("alex", "sam"))
    responses = await send(alex, request("I am allergic to peanuts."))
    assert "north." in "".join(map(get_stream_response_text, responses))
    await send(alex, request("And then?"))
    assert guide.prompts[-1] == ["I am allergic to peanuts.", "Go north.", "And then?"]

    for intruder in sam, client_of(app, None, streaming=streaming):
        with pytest.raises(InvalidParamsError, match="another caller"):
            await send(intruder, request("What was said?"))
    assert (len(guide.prompts), len(texts(memory))) == (2, 4)

    await send(alex, request("Which food am I allergic to?", "dinner"))
    await send(sam, request("Which food am I allergic to?", "lunch"))
    assert ["peanuts" in str(prompt) for prompt in guide.prompts[2:]] == [True, False]


async def test_a_resent_message_is_stored_once_with_its_data(memory, serve):
    client, asked = client_of(serve(Guide(), memory), "alex"), request("Route?")
    asked.message.parts.append(new_data_part({"to": "Oslo"}))
    for _ in range(2):
        await send(client, asked)
    assert texts(memory) == ['Route?\n{"to": "Oslo"}', "Go north."]


async def test_a_failed_task_stores_nothing(memory, serve):
    await send(client_of(serve(Guide("failed"), memory), "alex"), request("Route?"))
    assert texts(memory) == []


async def test_a_cancelled_task_keeps_the_text_so_far(memory, serve):
    client = client_of(serve(Guide("hang"), memory), "alex", streaming=False, polling=True)
    [response] = await send(client, request("Route?"))
    await client.cancel_task(CancelTaskRequest(id=response.task.id))
    async with asyncio.timeout(30):
        while not texts(memory):
            await asyncio.sleep(0.01)
    assert texts(memory) == ["Route?", "Go north."]
    assert memory.user("alex").conversation("trip").entries()[-1].interrupted


async def test_a_long_context_is_summarised(open_memory, serve):
    memory, guide = open_memory(context_tokens=1000), Guide()
    client = client_of(serve(guide, memory, summarize=lambda previous, transcript: "A trip."), "alex")
    for _ in range(10):
        await send(client, request("We talked it over. " * 25))
        memory.flush()
    assert "A trip." in guide.prompts[-1][0]
