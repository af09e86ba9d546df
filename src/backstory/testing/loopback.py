"""The fake as an HTTP/1.1 server on 127.0.0.1, with a thread for each connection."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import httpx2

from .playback import Playback
from .script import Pause
from .transport import Handler

_POLL_SECONDS = 0.02


@contextmanager
def serve(handle: Handler, port: int) -> Iterator[str]:
    with _Server(handle, port) as server:
        thread = threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            if not sys.is_finalizing():  # by then its threads have stopped, and would never answer
                server.shutdown()
                thread.join()
                server.hang_up()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, handle: Handler, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.handle = handle
        self.closing = False
        self.open: dict[socket.socket, threading.Thread] = {}

    def process_request(self, request: Any, client_address: Any) -> None:
        thread = threading.Thread(target=self.process_request_thread, args=(request, client_address), daemon=True)
        self.open[request] = thread
        thread.start()

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        self.open.pop(request, None)

    def hang_up(self) -> None:
        """End idle and stalled connections, so that no thread outlives the server."""
        self.closing = True
        for connection, thread in self.open.copy().items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: requests are recorded on the provider."""

    def do_POST(self) -> None:
        headers = httpx2.Headers(self.headers.items(), encoding="latin-1")
        playback = self.server.handle(self.command, urlsplit(self.path).path, headers, self._read_body())
        try:
            self._play(playback)
        except ConnectionError:
            playback.request.disconnected = not self.server.closing
            raise

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _play(self, playback: Playback) -> None:
        self._pause(playback.reply.wait)
        self.close_connection |= playback.reply.drop
        if playback.drops_at_once:
            return
        self.send_response_only(playback.status)
        for name, value in playback.headers.items():
            self.send_header(name, value)
        if not playback.streamed:
            body = b"".join(step for step in playback.steps if isinstance(step, bytes))
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for index, step in enumerate(playback.steps, start=1):
            if isinstance(step, bytes):
                # The end goes out with the terminal event, at which a client may rightly hang up.
                end = b"0\r\n\r\n" if index == len(playback.steps) and not playback.reply.drop else b""
                self.wfile.write(b"%x\r\n%b\r\n%b" % (len(step), step, end))
            else:
                self._pause(step)

    def _pause(self, pause: Pause) -> None:
        if isinstance(pause, threading.Event):
            while not pause.wait(_POLL_SECONDS):
                self._watch_client(0)
            self._watch_client(0)
        elif pause:
            self._watch_client(pause)

    def _watch_client(self, seconds: float) -> None:
        """Let the time pass, but raise as soon as the client hangs up."""
        self.connection.settimeout(seconds)
        with suppress(TimeoutError, BlockingIOError):
            if not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionResetError
        self.connection.settimeout(None)
