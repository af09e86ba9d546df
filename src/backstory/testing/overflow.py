"""How each kind of server says that a prompt is too long."""

from typing import Any, Literal

Overflow = Literal["openai", "anthropic", "bedrock", "gemini", "vllm", "llama.cpp", "silent"]


def too_long(style: Overflow, format: str, tokens: int, limit: int) -> tuple[str, Any]:
    """Return the error's message and its whole body."""
    body: Any
    match style:
        case "anthropic":
            message = f"prompt is too long: {tokens} tokens > {limit} maximum"
            body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
        case "bedrock":
            message = "Input is too long for requested model."
            body = {"message": message}
        case "gemini":
            message = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit})."
            body = {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
            body = body if format == "gemini" else [body]
        case "vllm":
            message = (
                f"This model's maximum context length is {limit} tokens. However, your request has {tokens} input "
                "tokens. Please reduce the length of the input messages."
            )
            body = {"error": {"message": message, "type": "BadRequestError", "param": None, "code": 400}}
        case "llama.cpp":
            message = (
                f"request ({tokens} tokens) exceeds the available context size ({limit} tokens), try increasing it"
            )
            sizes = {"n_prompt_tokens": tokens, "n_ctx": limit}
            body = {"error": {"code": 400, "message": message, "type": "exceed_context_size_error", **sizes}}
        case _:
            message = (
                "Your input exceeds the context window of this model. Please adjust your input and try again."
                if format == "responses"
                else f"This model's maximum context length is {limit} tokens. However, your messages resulted in "
                f"{tokens} tokens. Please reduce the length of the messages."
            )
            body = {"error": {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}}
    return message, body
