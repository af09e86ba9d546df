"""All that the server answers by itself: the REST API with its OpenAPI document, health, metrics and the page."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from backstory.engine import binding_of
from backstory.errors import AccessDenied, BackstoryError
from backstory.ledger import faults
from backstory.server import api
from backstory.server.endpoints import router, schemas
from backstory.server.errors import HttpError, crash, http_error
from backstory.server.inspecting import routes  # noqa: F401 (it adds its endpoints)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOLDER = Path(__file__).with_name("static")
_FILES = {f"/static/{file.name}": file for file in _FOLDER.iterdir()} | {"/": _FOLDER / "index.html"}


class _Site(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] |= schemas()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}, {}]}


site = _Site(
    title="Backstory",
    version=version("backstory"),
    description=api.__doc__ or "",
    docs_url=None,  # both viewers load their scripts from another site
    redoc_url=None,
    redirect_slashes=False,
    generate_unique_id_function=lambda route: route.name,
    telemetry={"logs": False, "tracing": False, "metrics": False, "auto_configure": False},  # they record input
)
site.include_router(router)


def is_public(request: Request) -> bool:
    """Tell whether the request is for something that says nothing of any user."""
    path = request.scope["path"]
    return request.method == "GET" and (path in _FILES or path in ("/health", "/openapi.json"))


@site.get("/health")
def health(request: Request) -> dict[str, str]:
    """200 if the store can be read, else 503. Needs no key."""
    faults.check_readable(binding_of(request.state.server.memory).engine.store)
    return {"status": "ok"}


@site.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """This process's metrics, for Prometheus."""
    if (key := request.state.caller.key) and key.user:
        raise AccessDenied("Metrics need an application's key.")
    return Response(generate_latest(request.state.server.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _file(request: Request) -> Response:
    file = _FILES[request.scope["path"]]
    return FileResponse(file, media_type=_TYPES.get(file.suffix))


for _path in _FILES:
    site.add_route(_path, _file, include_in_schema=False)


@site.exception_handler(HttpError)
@site.exception_handler(BackstoryError)
async def _refused(request: Request, error: Exception) -> Response:
    return http_error(error).response()


@site.exception_handler(Exception)
async def _crashed(request: Request, error: Exception) -> Response:
    return crash(error).response()  # Starlette raises it again, and it is logged then


@site.exception_handler(RequestValidationError)
async def _invalid(request: Request, error: RequestValidationError) -> Response:
    causes = (f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}." for cause in error.errors()[:5])
    return HttpError(400, "invalid_input", " ".join(causes)).response()


@site.exception_handler(HTTPException)
async def _unrouted(request: Request, error: HTTPException) -> Response:
    hint = "Models are under /v1, and /openapi.json lists the rest."
    response = HttpError(error.status_code, "no_route", f"{error.detail}. {hint}").response()
    response.headers.update(error.headers or {})
    return response
