"""What `/metrics` gives. No label's value is a client's choice, so the series stay few."""

from collections.abc import Callable
from typing import TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from pipeline_alex.matching.assignment import DECISIONS
from pipeline_alex.web.replies import Health

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_DECIDING_ROUTES = ("/assign", "/search")
Metric = TypeVar("Metric")


class ServerMetrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.requests = self._add(Counter, "requests", "Requests answered.", "route", "status")
        self.request_seconds = self._add(
            Histogram, "request_seconds", "From headers to answer.", "route", buckets=_SECONDS
        )
        self.in_progress = self._add(Gauge, "requests_in_progress", "Photos not yet answered.")
        self.queue_length = self._add(Gauge, "queue_length", "Photos waiting for the model.")
        self.queue_seconds = self._add(
            Histogram, "queue_wait_seconds", "A photo's wait for the model.", buckets=_SECONDS
        )
        self.decisions = self._add(Counter, "decisions", "Photos decided.", "route", "decision")
        self.lost_lines = self._add(Counter, "log_lines_lost", "Lines that stdout did not take.")
        self._release = self._add(Info, "release", "The release that answers.")
        self._stale = self._add(Gauge, "stale", "1 while a new model or catalogue cannot be used.")
        self._images = self._add(Gauge, "catalogue_images", "Photos in the catalogue.")
        for route in _DECIDING_ROUTES:
            for decision in DECISIONS:
                self.decisions.labels(route, decision)  # a rate needs the 0 before the first count

    def text(self, health: Health) -> bytes:
        self._release.info({"release": health.release})
        self._stale.set(bool(health.problems))
        self._images.set(health.catalogue.images if health.catalogue else 0)
        return generate_latest(self._registry)

    def _add(
        self, kind: Callable[..., Metric], name: str, meaning: str, *labels: str, **options: object
    ) -> Metric:
        return kind(f"pipeline_alex_{name}", meaning, labels, registry=self._registry, **options)
