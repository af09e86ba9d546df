"""Opens and runs ONNX Runtime sessions, the same way for every encoder."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from backstory.runtime.forks import no_fork
from backstory.runtime.native import native_call

if TYPE_CHECKING:
    from backstory.recall.arrays import Array

_LONGEST_HEAD_START = 0.002  # seconds
_running: ContextVar[threading.Event | None] = ContextVar("running", default=None)


def open_session(graph: str | bytes, weights: Mapping[str, "Array"] | None = None) -> Any:
    """`weights` are those that the graph names and does not hold."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with no_fork:
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # no pool: it would compete with the application and not survive a fork
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
    if weights:
        options.add_external_initializers(list(weights), values)
    with native_call():
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run(session: Any, outputs: list[str] | None, given: Mapping[str, "Array"]) -> Any:
    with native_call():
        if running := _running.get():
            running.set()
        return session.run(outputs, given)


@contextmanager
def head_start() -> Iterator[None]:
    """Wait at the end until a job that was submitted inside is running a model.

    It needs the GIL to get that far, and would otherwise have it only once the caller had nothing left to do.
    """
    token = _running.set(running := threading.Event())
    try:
        yield
    finally:
        _running.reset(token)
    running.wait(_LONGEST_HEAD_START)
