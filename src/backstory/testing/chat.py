"""The fake's OpenAI Chat Completions API."""

import re
import time
from collections.abc import Iterator

from .request import blocks, plain
from .script import Json, Reply
from .wire import Event, Usage, Wire, new_id, require, thirds, words

_ROLES = {"system", "developer", "user", "assistant", "tool", "function"}
_PARTS = {"text", "image_url", "input_audio", "file", "refusal"}
_UNANSWERED = "An assistant message with 'tool_calls' must be followed by tool messages responding to each of: {}"


class Chat(Wire):
    format = "chat"
    path = re.compile(r"/chat/completions$")

    def prompt(self, body: Json) -> list[Json]:
        return [plain({"tools": body.get("tools") or None}), *plain(body["messages"])]

    def check(self, body: Json) -> None:
        require(body["messages"], "Invalid 'messages': empty array.")
        require(body.get("stream") or not body.get("stream_options"), "'stream_options' requires 'stream'.")
        waiting: list[str] = []
        for index, message in enumerate(body["messages"]):
            _check_message(message, f"messages[{index}]")
            if message["role"] == "tool":
                call_id = message["tool_call_id"]
                require(call_id in waiting, f"messages[{index}]: no preceding 'tool_calls' awaits '{call_id}'.")
                waiting.remove(call_id)
            else:
                require(not waiting, _UNANSWERED.format(waiting))
                waiting = [call["id"] for call in message.get("tool_calls") or ()]
        require(not waiting, _UNANSWERED.format(waiting))

    def answer(self, body: Json, reply: Reply, usage: Usage | None) -> Json:
        content = None if reply.calls and not reply.text else reply.text
        message: Json = {"role": "assistant", "content": content, "refusal": None, "annotations": [], **reply.extra}
        if reply.thinking is not None:
            message["reasoning_content"] = reply.thinking
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": call.id or new_id("call_"),
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments_json},
                    **reply.extra,
                }
                for call in reply.calls
            ]
        finish = reply.finish or ("tool_calls" if reply.calls else "stop")
        answer = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body.get("model", "fake"),
            "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        }
        if usage:
            answer["usage"] = {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
            }
        return answer

    def events(self, body: Json, answer: Json) -> Iterator[Event]:
        head = {key: answer[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        choice = answer["choices"][0]
        message = choice["message"]

        def chunk(delta: Json, finish: str | None = None) -> Json:
            return {**head, "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]}

        opening = {key: value for key, value in message.items() if key not in ("tool_calls", "annotations")}
        texts = [key for key in ("reasoning_content", "content") if message.get(key)]
        yield Event(chunk(opening | dict.fromkeys(texts, "")))
        for key in texts:
            for word in words(message[key]):
                yield Event(chunk({key: word}), content=True)
        for index, call in enumerate(message.get("tool_calls", ())):
            function = call["function"]
            yield Event(chunk({"tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]}))
            for piece in thirds(function["arguments"]):
                yield Event(chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}), content=True)
        yield Event(chunk({}, choice["finish_reason"]))
        if "usage" in answer and (body.get("stream_options") or {}).get("include_usage"):
            yield Event({**head, "choices": [], "usage": answer["usage"]})
        yield Event("[DONE]")


def _check_message(message: Json, where: str) -> None:
    require(message.get("role") in _ROLES, f"Invalid value for '{where}.role': {message.get('role')!r}.")
    require("annotations" not in message, f"Unknown parameter: '{where}.annotations'.")
    require(message.get("tool_calls") != [], f"Invalid '{where}.tool_calls': empty array.")
    require(set(message.get("audio") or ()) <= {"id"}, f"Invalid '{where}.audio': only its id may be sent.")
    may_be_silent = any(message.get(key) for key in ("tool_calls", "function_call", "refusal", "audio"))
    require(may_be_silent or message.get("content") not in (None, []), f"Missing '{where}.content'.")
    for part in blocks(message.get("content")):
        require(part["type"] in _PARTS, f"Invalid value for a part's type in '{where}.content': '{part['type']}'.")
    for call in message.get("tool_calls") or ():
        if call["type"] == "function":
            require(isinstance(call["function"]["arguments"], str), f"{where}: a call's 'arguments' must be a string.")
