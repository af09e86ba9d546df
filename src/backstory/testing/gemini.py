"""The fake's Gemini API, and Vertex's."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from .request import Request
from .script import Json, Reply
from .wire import Event, Usage, Wire, fingerprint, require, words

_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult"}
_DATA |= {"toolCall", "toolResponse"}
_BESIDE = {"thought", "thoughtSignature", "videoMetadata", "mediaResolution", "partMetadata"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_NOT_CHECKED = b"skip_thought_signature_validator"


class Gemini(Wire):
    format = "gemini"
    path = re.compile(r":(?:g|streamG)enerateContent$")

    def is_streamed(self, request: Request) -> bool:
        return request.path.endswith(":streamGenerateContent")

    def messages(self, body: Json) -> list[Json]:
        return list(body["contents"])

    def prompt(self, body: Json) -> list[Json]:
        system = (body.get("systemInstruction") or {}).get("parts")
        contents = [{"role": each.get("role", "user"), "parts": _parts(each)} for each in body["contents"]]
        return [{"tools": body.get("tools"), "system": system}, *contents]

    def check(self, body: Json) -> None:
        for name in ("stream", "messages", "maxOutputTokens"):
            require(name not in body, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        require(contents := self.prompt(body)[1:], "contents is not specified")
        asked = max((i for i, each in enumerate(contents) if _is_question(each)), default=0)
        waiting: list[str] = []
        for index, content in enumerate(contents):
            _check_parts(content, f"contents[{index}]")
            results = [part["functionResponse"]["name"] for part in content["parts"] if "functionResponse" in part]
            calls = [part for part in content["parts"] if "functionCall" in part]
            if content["role"] != "model" or not index or contents[index - 1]["role"] != "model":
                require(sorted(results) == sorted(waiting), "A function response must follow each function call.")
                require(index or not calls, "A function call turn must come after a user turn or a function response.")
                is_signed = index < asked or not calls or "thoughtSignature" in calls[0]
                require(is_signed, "Function call is missing a thought_signature in functionCall parts.")
                waiting = []
            waiting += [part["functionCall"]["name"] for part in calls]
        require(not waiting, "A function response must follow each function call.")

    def answer(self, body: Json, reply: Reply, usage: Usage | None) -> Json:
        parts = [*reply.native, *([] if reply.thinking is None else [{"text": reply.thinking, "thought": True}])]
        parts += [{"text": reply.text}] if reply.text else []
        for number, call in enumerate(reply.calls):
            named = {"name": call.name, "args": json.loads(call.arguments_json)} | ({"id": call.id} if call.id else {})
            parts.append({"functionCall": named} | ({} if number else {"thoughtSignature": _signature(call.name)}))
        if reply.thinking is not None and not reply.calls:
            parts.append({"text": "", "thoughtSignature": _signature("")})
        finish = {None: "STOP", "length": "MAX_TOKENS"}.get(reply.finish, reply.finish)
        answer: Json = {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish, **reply.extra}]
        }
        if usage:
            answer["usageMetadata"] = {"promptTokenCount": usage.input, "candidatesTokenCount": usage.output}
        return answer

    def events(self, body: Json, answer: Json) -> Iterator[Event]:
        candidate = answer["candidates"][0]
        for part in candidate["content"]["parts"]:
            for piece in [part | {"text": word} for word in words(part.get("text", ""))] or [part]:
                yield Event({"candidates": [{"content": {"role": "model", "parts": [piece]}}]}, content=True)
        yield Event(answer | {"candidates": [candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}]})

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def _parts(content: Json) -> list[Json]:
    return [
        {re.sub("_(.)", lambda found: found[1].upper(), key): part[key] for key in part} for part in content["parts"]
    ]


def _is_question(content: Json) -> bool:
    return content["role"] == "user" and not any("functionResponse" in part for part in content["parts"])


def _check_parts(content: Json, where: str) -> None:
    require(content["role"] in ("user", "model"), "Please use a valid role: user, model.")
    require(content["parts"], f"{where}.parts must not be empty.")
    for part in content["parts"]:
        require(part.keys() <= _DATA | _BESIDE, f"Unknown name {sorted(part.keys() - _DATA - _BESIDE)} at {where}.")
        require(len(part.keys() & _DATA) == 1, f"{where}: required oneof field 'data' must have one initialized field.")
        if "thoughtSignature" in part:
            own = _signature(part.get("functionCall", {}).get("name", ""))
            require(_bytes(part["thoughtSignature"]) in (_bytes(own), _NOT_CHECKED), "Corrupted thought signature.")


def _signature(of: str) -> str:
    """It begins with bytes that the two alphabets of base64 spell differently."""
    return base64.b64encode(b"\xfb\xff\xfe" + fingerprint(of).encode()).decode()


def _bytes(spelled: Any) -> bytes:
    return base64.urlsafe_b64decode(spelled)
