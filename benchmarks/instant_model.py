"""A model on loopback that answers at once and checks nothing, so that a turn's time is the client's own."""

import json
import multiprocessing
import socketserver
from contextlib import contextmanager

from benchmarks.timing import sentences

STREAM_CHUNKS = 2000


def _candidate(text, **more):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}


def _answer(path, text):
    if "/models/" in path:
        return _candidate(text, finishReason="STOP")
    if "completions" in path:
        message = {"role": "assistant", "content": text}
        choices = [{"index": 0, "finish_reason": "stop", "message": message}]
        return {"id": "c", "object": "chat.completion", "model": "m", "choices": choices}
    if "responses" in path:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"id": "r", "output": [{"type": "message", "id": "m", "role": "assistant", "content": content}]}
    return {"id": "m", "role": "assistant", "content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}


def _events(path):
    if "completions" in path:
        yield from [{"choices": [{"index": 0, "delta": {"content": "word "}}]}] * STREAM_CHUNKS
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    elif "/models/" in path:
        yield from [_candidate("word ")] * STREAM_CHUNKS
        yield _answer(path, "")
    elif "responses" in path:
        yield from [{"type": "response.output_text.delta", "item_id": "m", "delta": "word "}] * STREAM_CHUNKS
        yield {"type": "response.completed", "response": _answer(path, "word " * STREAM_CHUNKS)}
    else:
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        delta = {"type": "text_delta", "text": "word "}
        yield from [{"type": "content_block_delta", "index": 0, "delta": delta}] * STREAM_CHUNKS
        yield {"type": "message_stop"}


def _stream(path):
    named = "event: {}\n".format if "completions" not in path and "/models/" not in path else lambda _: ""
    frames = "".join(f"{named(event.get('type'))}data: {json.dumps(event)}\n\n" for event in _events(path))
    return frames + ("data: [DONE]\n\n" if "completions" in path else "")


def _serve(pipe):
    texts = sentences("replies")

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            while path := self.rfile.readline().decode():
                headers = dict(line.lower().split(b": ", 1) for line in iter(self.rfile.readline, b"\r\n"))
                self.rfile.read(int(headers[b"content-length"]))
                streamed = "/streamed/" in path
                body = (_stream(path) if streamed else json.dumps(_answer(path, next(texts)))).encode()
                kind = b"text/event-stream" if streamed else b"application/json"
                self.wfile.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s" % (kind, len(body), body)
                )

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    pipe.send(server.server_address[1])
    server.serve_forever()


@contextmanager
def instant_model():
    """Yield the model's URL. Under URL/streamed it answers with a stream of `STREAM_CHUNKS` chunks."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    process = spawn.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        process.kill()
