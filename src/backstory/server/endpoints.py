"""What the REST endpoints share: whose memory a request is about, and answers made of the library's own records."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_type_hints

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response

from backstory.conversation import Conversation
from backstory.errors import InvalidInput
from backstory.limits import ID_CHARACTERS
from backstory.memory import Memory
from backstory.records import Json
from backstory.server.access import Caller
from backstory.user import User

_REFERENCE = "#/components/schemas/{name}"
_answers: list[Any] = []

router = APIRouter(prefix="/api")


class Cause(msgspec.Struct):
    type: str
    code: str
    message: str


class Failure(msgspec.Struct):
    error: Cause


def _content(answer: Any) -> Json:
    _answers.append(answer)
    [schema], _ = msgspec.json.schema_components([answer], ref_template=_REFERENCE)
    return {"content": {"application/json": {"schema": schema}}}


FAILURE = {"description": "What went wrong.", **_content(Failure)}


def schemas() -> Json:
    return msgspec.json.schema_components(_answers, ref_template=_REFERENCE)[1]


def endpoint(method: str, path: str) -> Callable[[Callable[..., Any]], None]:
    """Route a function whose answer msgspec encodes and describes, so that no record is declared a second time."""

    def add(function: Callable[..., Any]) -> None:
        @wraps(function)
        def encoded(**arguments: Any) -> Response:
            return Response(msgspec.json.encode(function(**arguments)), media_type="application/json")

        responses: dict[int | str, Json] = {200: _content(get_type_hints(function)["return"]), "default": FAILURE}
        router.add_api_route(
            path, encoded, methods=[method], response_model=None, response_class=Response, responses=responses
        )

    return add


# Ids go in the query, where any text is safe. In a path, "a/b" and ".." would not arrive.
def _id(description: str) -> Any:
    return Query(min_length=1, max_length=ID_CHARACTERS, description=description)


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _memory(
    request: Request,
    namespace: Annotated[tuple[str, ...], Query(description="Repeat it for a namespace within a namespace.")] = (),
) -> Memory:
    header = request.state.asked.namespace
    return (await _caller(request)).memory(namespace or ([] if header is None else [header]))


async def _user(
    request: Request,
    memory: "InNamespace",
    user: Annotated[str | None, _id("Default: the key's user, the server's --user, or the anonymous caller.")] = None,
) -> User:
    header = request.state.asked.user
    if None not in (user, header) and user != header:
        raise InvalidInput("`user` and the Backstory-User header name different users.")
    return memory.user((await _caller(request)).user(header if user is None else user))


async def _conversation(user: "OfUser", conversation: Annotated[str, _id("The conversation's id.")]) -> Conversation:
    return user.conversation(conversation)


ByCaller = Annotated[Caller, Depends(_caller)]
InNamespace = Annotated[Memory, Depends(_memory)]
OfUser = Annotated[User, Depends(_user)]
InConversation = Annotated[Conversation, Depends(_conversation)]
