"""Prometheus metrics."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from toolbay.schemas.records import SessionRecord

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)

_Pools = Callable[[], Mapping[str, int]]


@dataclass
class _Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(_SECONDS) + 1))
    sum_s: float = 0

    def add(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(_SECONDS, seconds)] += 1
        self.sum_s += seconds


class Metrics(Collector):
    """The service's metrics. No label's values come from a caller or a sandbox, so series stay bounded.

    Only the event loop counts, so plain numbers do. The library's own counters take a lock each time.
    """

    def __init__(self, records: Callable[[], list[SessionRecord]], pools: _Pools) -> None:
        self._records = records
        self._pools = pools
        self._requests: Counter[tuple[str, int]] = Counter()
        self._request_seconds: defaultdict[str, _Durations] = defaultdict(_Durations)
        self._calls: Counter[tuple[str, str, str]] = Counter()
        self._call_seconds: defaultdict[str, _Durations] = defaultdict(_Durations)
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def count_request(self, operation: str, status: int, duration_ms: float) -> None:
        self._requests[operation, status] += 1
        self._request_seconds[operation].add(duration_ms / 1000)

    def count_call(self, tenant: str, tool: str, outcome: str, duration_ms: float | None) -> None:
        self._calls[tenant, tool, outcome] += 1
        if duration_ms is not None:
            self._call_seconds[tool].add(duration_ms / 1000)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        sessions = Counter((record.tenant, record.state) for record in self._records())
        yield _filled(
            GaugeMetricFamily("toolbay_sessions", "Sessions.", labels=["tenant", "state"]), sessions
        )
        pooled = GaugeMetricFamily("toolbay_pooled_sandboxes", "Sandboxes that are ready.", labels=["image"])
        yield _filled(pooled, {(image,): count for image, count in self._pools().items()})
        requests = CounterMetricFamily("toolbay_requests", "HTTP requests.", labels=["operation", "status"])
        yield _filled(requests, self._requests)
        yield _histogram(
            "toolbay_request_seconds", "Time to serve a request.", "operation", self._request_seconds
        )
        labels = ["tenant", "tool", "outcome"]
        calls = CounterMetricFamily("toolbay_calls", "Tool calls and raw operations.", labels=labels)
        yield _filled(calls, self._calls)
        yield _histogram("toolbay_call_seconds", "Time of a call that ran.", "tool", self._call_seconds)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, int]) -> Metric:
    for labels, value in values.items():
        family.add_metric(list(map(str, labels)), value)
    return family


def _histogram(name: str, description: str, label: str, series: Mapping[str, _Durations]) -> Metric:
    family = HistogramMetricFamily(name, description, labels=[label])
    bounds = [*map(floatToGoString, _SECONDS), "+Inf"]
    for value, durations in series.items():
        buckets = list(zip(bounds, itertools.accumulate(durations.counts), strict=True))
        family.add_metric([value], buckets, durations.sum_s)
    return family
