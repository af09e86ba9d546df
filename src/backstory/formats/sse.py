"""Splits a stream of server-sent events into frames, keeping their bytes so that they can be forwarded."""

import re

_FRAME_END = re.compile(rb"\r?\n\r?\n|\r\r")


class Frames:
    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the frames that this chunk completes."""
        searched = max(len(self.rest) - 3, 0)
        self.rest += chunk
        frames, start = [], 0
        for end in _FRAME_END.finditer(self.rest, searched):
            frames.append(bytes(self.rest[start : end.end()]))
            start = end.end()
        self.rest = self.rest[start:] if start else self.rest
        return frames


def data_of(frame: bytes) -> str:
    lines = [line[5:] for line in frame.splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines).decode(errors="replace").strip()
