"""Prometheus metrics. No label holds a user, a conversation or anything else that a caller chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from backstory.events import Degraded, Event

_SECONDS = (0.005, 0.025, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """Give `count` to the Memory as `on_event`."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.open = Gauge("backstory_open_requests", "Requests and streams under way.", registry=registry)
        self._requests = Counter("backstory_requests", "Requests that ended.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "backstory_request_seconds", "Time to the last byte.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._events = Counter("backstory_events", "What memory did, by kind of event.", ["kind"], registry=registry)
        self._degraded = Counter("backstory_degraded", "Parts that failed open.", ["part"], registry=registry)

    def count(self, event: Event) -> None:
        self._events.labels(event.kind).inc()
        if isinstance(event, Degraded):
            self._degraded.labels(event.part).inc()

    def served(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
