"""Prometheus metrics. None contains a query, a user name or a path."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from passerby.shared.errors import Refused


class Metrics(Collector):
    """The server's metrics. `get_load` returns the pending file count and the seconds of footage indexed."""

    def __init__(self, get_load: Callable[[], tuple[int, float]]) -> None:
        self._get_load = get_load
        self.registry = CollectorRegistry()
        self._search_latency = Histogram(
            "passerby_search_seconds", "Time to answer a search", registry=self.registry
        )
        self._refusal_count = Counter(
            "passerby_refusals", "Searches that the guard refused", registry=self.registry
        )
        self.registry.register(self)

    @contextmanager
    def measure_search(self) -> Iterator[None]:
        """Record the duration of the block, and count it as a refusal if it raises `Refused`."""
        with self._search_latency.time(), self._refusal_count.count_exceptions(Refused):
            yield

    def collect(self) -> Iterator[Metric]:
        """Yield the indexing metrics. Prometheus calls this on each scrape."""
        pending_file_count, indexed_seconds = self._get_load()
        yield GaugeMetricFamily("passerby_queued_files", "Files waiting or being indexed", pending_file_count)
        yield CounterMetricFamily("passerby_footage_seconds", "Seconds of footage indexed", indexed_seconds)
