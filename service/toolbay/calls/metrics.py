"""Prometheus metrics."""

import functools
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from toolbay.schemas.records import SessionRecord

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)

_Pools = Callable[[], Mapping[str, int]]


class Metrics:
    """The service's metrics. No label's values come from a caller or a sandbox, so series stay bounded."""

    def __init__(self, records: Callable[[], list[SessionRecord]], pools: _Pools) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Sandboxes(records, pools))
        self._requests = Counter(
            "toolbay_requests", "HTTP requests.", ["operation", "status"], registry=registry
        )
        self._request_seconds = Histogram(
            "toolbay_request_seconds",
            "Time to serve a request.",
            ["operation"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._calls = Counter(
            "toolbay_calls",
            "Tool calls and raw operations.",
            ["tenant", "tool", "outcome"],
            registry=registry,
        )
        self._call_seconds = Histogram(
            "toolbay_call_seconds", "Time of a call that ran.", ["tool"], buckets=_SECONDS, registry=registry
        )

    def count_request(self, operation: str, status: int, duration_ms: float) -> None:
        _series(self._requests, operation, status).inc()
        _series(self._request_seconds, operation).observe(duration_ms / 1000)

    def count_call(self, tenant: str, tool: str, outcome: str, duration_ms: float | None) -> None:
        _series(self._calls, tenant, tool, outcome).inc()
        if duration_ms is not None:
            _series(self._call_seconds, tool).observe(duration_ms / 1000)

    def render(self) -> bytes:
        return generate_latest(self._registry)


@functools.lru_cache(4096)
def _series(metric: Counter | Histogram, *labels: object) -> Any:
    return metric.labels(*labels)


class _Sandboxes(Collector):
    def __init__(self, records: Callable[[], list[SessionRecord]], pools: _Pools) -> None:
        self._pools = pools
        self._records = records

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("toolbay_sessions", "Sessions.", labels=["tenant", "state"])
        for labels, count in Tally((record.tenant, record.state.value) for record in self._records()).items():
            gauge.add_metric(labels, count)
        yield gauge
        gauge = GaugeMetricFamily("toolbay_pooled_sandboxes", "Sandboxes that are ready.", labels=["image"])
        for image, count in self._pools().items():
            gauge.add_metric([image], count)
        yield gauge
