"""Reads and writes its contents, requests and answers.

The model's name and the choice to stream are in the URL. Between `received` and `addressed` they are fields.
"""

import mimetypes
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

from backstory import tokens
from backstory.errors import InvalidInput
from backstory.formats.base import (
    THINKING,
    Format,
    Reply,
    json_text,
    json_tokens,
    portable_text,
    readable,
    text_field,
    unknown_role,
    without,
)
from backstory.formats.gemini.spelling import SIGNATURE, camel_case, joined, parts_of, standard_base64, tidied
from backstory.formats.gemini.stream import GeminiFold, first_candidate
from backstory.formats.reading import LOCAL_ID, Call, Content, Reading, Result, Role
from backstory.records import Json

_ROUTE = re.compile(r"(?P<parent>[^?]*/)(?P<model>[^/:?]+):(?:(?P<stream>streamG)|g)enerateContent(?:\?(?P<query>.*))?")
_ROLES: dict[str, Role] = {"user": "user", "model": "assistant", "function": "user", "tool": "user"}
_SAID = {"text", "inlineData", "fileData"}
_OF_ITS_OWN_TOOLS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
# What Google's guide says to put on a call that no Gemini model made: "skip_thought_signature_validator".
_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_SIGNATURE_BYTES_PER_TOKEN, _MOST_SIGNATURE_TOKENS = 8, 2000  # that of an image is as large as the image
_PUBLIC_URL = re.compile(r"https?://(?![^/]*googleapis\.com)")


class Gemini(Format):
    name = "gemini"
    path = "/models/{model}:generateContent"
    fold = GeminiFold
    messages_field = "contents"
    prompt_fields = ("systemInstruction", "system_instruction", "tools")
    cap_fields = ("maxOutputTokens",)

    def _read(self, message: Json) -> Reading:
        if (role := message.get("role") or "user") not in _ROLES:
            raise unknown_role(role, ("user", "model"))
        if "parts" not in message and (role != "model" or "content" in message):
            raise KeyError("parts")
        parts = parts_of(message)
        calls = tuple(Call(id, c["name"], json_text(c.get("args", {}))) for id, c in _identified(parts, "functionCall"))
        results = tuple(Result(id, _returned(r), r["name"]) for id, r in _identified(parts, "functionResponse"))
        content = _content([part for part in parts if not part.get("thought")], "" if role == "model" else "\n")
        return Reading("tool" if results else _ROLES[role], content, calls, results, sum(map(_hidden_tokens, parts)))

    def write(self, reading: Reading) -> list[Json]:
        is_reply = reading.role == "assistant"
        parts = _written(Content(reading.content.described()) if is_reply else reading.content)
        for number, call in enumerate(reading.calls):
            part = {"functionCall": {"id": call.id, "name": call.name, "args": call.as_object()}}
            parts.append(part if number else part | {SIGNATURE: _UNSIGNED})
        return [{"role": "model" if is_reply else "user", "parts": parts}] if parts else []

    def write_result(self, result: Result) -> Json:
        named = {} if result.id.startswith(LOCAL_ID) else {"id": result.id}
        response = named | {"name": result.name, "response": {"output": portable_text(result.content)}}
        return {"role": "user", "parts": [{"functionResponse": response}, *map(_image, result.content.images)]}

    def replay(self, messages: Sequence[Json], *, stateless: bool) -> list[Json]:
        return [message for message in tidied(messages) if message["parts"]]

    def unsaid(self, message: Json) -> list[tuple[str, str]]:
        parts = parts_of(message)
        own = [(name, readable(part[name])) for part in parts for name in _OF_ITS_OWN_TOOLS if name in part]
        return [(THINKING, part.get("text", "")) for part in parts if part.get("thought")] + own

    def join_results(self, messages: list[Json]) -> list[Json]:
        """The content after a reply has one part for each of its calls, so anything else goes into a further one."""
        parts = [part for message in messages for part in message["parts"]]
        results = [part for part in parts if "functionResponse" in part]
        others = [part for part in parts if "functionResponse" not in part]
        return [{"role": "user", "parts": each} for each in (results, others) if each]

    def text_message(self, role: str, text: str) -> Json:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def as_text_part(self, part: Json) -> Json:
        return {"text": part["text"]}

    def tidied(self, messages: list[Any]) -> list[Any]:
        try:
            contents = [_content_of(each) if "candidates" in each else each for each in messages]
            if all("parts" in each or each == {"role": "model"} for each in contents):
                return tidied(contents)
        except (AttributeError, KeyError, TypeError) as error:
            raise InvalidInput(f"A message does not have the shape of the gemini format: {error}.") from None
        raise InvalidInput("A message in the gemini format lacks its 'parts' field.")

    def with_first_text(self, message: Json, change: Callable[[str], str]) -> Json:
        parts = parts_of(message)
        for i, part in enumerate(parts):
            if "text" in part:
                return message | {"parts": [*parts[:i], part | {"text": change(part["text"])}, *parts[i + 1 :]]}
        return message | {"parts": [{"text": change("")}, *parts]}

    def serves(self, path: str) -> bool:
        return bool(_ROUTE.fullmatch(path))

    def received(self, url: str, body: Json) -> Json:
        route, request = _route(url), {camel_case(key): value for key, value in body.items()}
        if route["stream"] and "alt=sse" not in (route["query"] or "").split("&"):
            raise InvalidInput("Backstory follows a stream as server-sent events. Add `alt=sse` to the query.")
        if isinstance(contents := request.get("contents"), dict | list):
            request["contents"] = self.tidied([contents] if isinstance(contents, dict) else contents)
        if isinstance(instruction := request.get("systemInstruction"), dict):
            request["systemInstruction"] = self.tidied([instruction])[0]
        return request | {"model": unquote(route["model"]), "stream": bool(route["stream"])}

    def addressed(self, url: str, request: Json) -> tuple[str, Json]:
        route, model = _route(url), quote(request["model"].rpartition("/")[2], safe="@")
        query = [pair for pair in (route["query"] or "").split("&") if pair not in ("", "alt=sse")]
        method, query = (
            ("streamGenerateContent", ["alt=sse", *query]) if request.get("stream") else ("generateContent", query)
        )
        return f"{route['parent']}{model}:{method}{'?' * bool(query)}{'&'.join(query)}", without(
            request, "model", "stream"
        )

    def reply_cap(self, body: Json) -> int | None:
        given = body.get("generationConfig")
        return super().reply_cap({camel_case(key): given[key] for key in given} if isinstance(given, dict) else {})

    def with_cap(self, request: Json, name: str, most_tokens: int) -> Json:
        return request | {"generationConfig": {name: most_tokens}}

    def resumes(self, body: Json) -> str | None:
        return _token(body)

    def resumed(self, begun: list[Json], rest: list[Json]) -> list[Json]:
        return tidied([*begun, *rest])

    def ask(self, model: str, instructions: str | None, text: str) -> Json:
        system = {"systemInstruction": {"parts": [{"text": instructions}]}} if instructions else {}
        return {"model": model, **system, "contents": [self.text_message("user", text)]}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {
            "functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": parameters}]
        }

    def reply(self, body: Json) -> Reply | None:
        if not (candidate := first_candidate(body)):
            return None
        parts, usage = joined(parts_of(_content_of(body))), body.get("usageMetadata") or {}
        ran_tools = "groundingMetadata" in candidate or any(
            name in part for part in parts for name in _OF_ITS_OWN_TOOLS
        )
        finish = candidate.get("finishReason")
        token = _token(candidate) if finish in (None, "CONTINUATION") else None
        return Reply(
            [{"role": "model", "parts": parts}],
            None if ran_tools else usage.get("promptTokenCount"),
            capped=finish not in (None, "STOP"),
            reply_tokens=usage.get("candidatesTokenCount") or 0,
            resumed_by=token,
        )

    def error_body(self, error: Json, status: int) -> Json:
        return {"error": without(error, "type") | {"code": status, "status": error["code"]}}


def _route(url: str) -> re.Match[str]:
    if (route := _ROUTE.fullmatch(url)) is None:
        raise InvalidInput("The URL does not end in a model's name and :generateContent.")
    return route


def _token(holder: Json) -> str | None:
    return standard_base64(str(holder.get("continuationToken") or "")).rstrip("=") or None


def _content_of(answer: Json) -> Json:
    return {"role": "model", "parts": (first_candidate(answer).get("content") or {}).get("parts") or []}


def _identified(parts: list[Json], kind: str) -> Iterator[tuple[str, Json]]:
    """Ids are optional here. One without is known by its function's name, and its place among those of that name."""
    seen = Counter[str]()
    for each in (part[kind] for part in parts if kind in part):
        seen[name := text_field(each["name"])] += 1
        yield text_field(each.get("id") or f"{LOCAL_ID}{name}.{seen[name]}"), each


def _returned(result: Json) -> Content:
    response, media = result.get("response") or {}, _content(result.get("parts", []))
    only = response.get("output", response.get("result")) if len(response) == 1 else None
    return Content(only if isinstance(only, str) else json_text(response), media.images, media.files)


def _content(parts: list[Json], separator: str = "\n") -> Content:
    texts, images, files = [], [], 0
    for part in parts:
        if "text" in part:
            texts.append(part["text"])
        elif (media := part.get("inlineData") or part.get("fileData")) is None:
            continue
        elif (kind := media.get("mimeType", "")).startswith("image/") and "data" in media:
            images.append(f"data:{kind};base64,{media['data']}")
        elif kind.startswith("image/") and _PUBLIC_URL.match(media.get("fileUri", "")):
            images.append(media["fileUri"])
        else:
            files += 1
    return Content(separator.join(texts), tuple(images), files)


def _written(content: Content) -> list[Json]:
    text = portable_text(content)
    return [*map(_image, content.images), *([{"text": text}] if text.strip() else [])]


def _image(url: str) -> Json:
    kind = mimetypes.guess_type(url)[0] or "image/jpeg"
    if url.startswith("data:"):
        return {"inlineData": {"mimeType": kind, "data": url.partition(",")[2]}}
    return {"fileData": {"mimeType": kind, "fileUri": url}}


def _hidden_tokens(part: Json) -> int:
    signature = min(len(part.get(SIGNATURE, "")) // _SIGNATURE_BYTES_PER_TOKEN, _MOST_SIGNATURE_TOKENS)
    if part.get("thought"):
        return signature + tokens.estimate(part.get("text", ""))
    is_read = part.keys() & _SAID or "functionCall" in part or "functionResponse" in part
    return signature + (0 if is_read else json_tokens(without(part, SIGNATURE)))
