"""OpenTelemetry spans, made only if the application has set up a tracer provider. They carry no text."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_NO_SPAN = nullcontext()


def traced(name: str) -> AbstractContextManager[None]:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_tracer_provider"):
        return _NO_SPAN
    return _NO_SPAN if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider) else _span(trace, name)


@contextmanager
def _span(trace: Any, name: str) -> Iterator[None]:
    tracer = trace.get_tracer("backstory")
    # An exception's message may quote a message, so only its type is recorded.
    with tracer.start_as_current_span(f"backstory.{name}", record_exception=False, set_status_on_exception=False) as s:
        try:
            yield
        except Exception as error:
            s.set_attribute("error.type", type(error).__name__)
            s.set_status(trace.StatusCode.ERROR)
            raise
