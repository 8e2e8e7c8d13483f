"""Prometheus metrics. docs/operations.md lists them."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from lastword.observe.stderr import StderrHandler
from lastword.service import Call, Catalog, Load, State
from lastword.service.counted_versions import CountedVersions

_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.25, 2.5, 5, 10, 20, 40, 80, 160, 320)
_VERSION = ("model", "version")

# Each gauge's name, the name under which inference gateways look for it, its meaning and its value.
_GAUGES: tuple[tuple[str, str, str, Callable[[Load], float]], ...] = (
    ("requests_queued", "vllm:num_requests_waiting", "Requests that wait.", lambda load: load.queued),
    ("requests_running", "vllm:num_requests_running", "Requests that run.", lambda load: len(load.running)),
    (
        "kv_cache_usage_ratio",
        "vllm:kv_cache_usage_perc",
        "KV cache in use, 0 to 1.",
        lambda load: load.cache_usage,
    ),
)


class Metrics:
    def __init__(self, catalog: Catalog, stderr: StderrHandler) -> None:
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(_Gauges(catalog))
        self._registry.register(_DroppedLines(stderr))
        prometheus.ProcessCollector(registry=self._registry)
        self._by_version: list[prometheus.Counter | prometheus.Histogram] = []
        self._versions = CountedVersions(catalog, self._forget)
        self._series: Any = functools.cache(lambda metric, *labels: metric.labels(*labels))

        self._requests = self._counter(
            "requests", "Requests that ran, by how they ended.", "method", "stop_reason"
        )
        self._refusals = self._counter("refusals", "Requests that were refused.", "method", "reason")
        self._prompt_tokens = self._counter("prompt_tokens", "Input tokens, cached ones included.")
        self._cached_tokens = self._counter("cached_prompt_tokens", "Input tokens from the prefix cache.")
        self._completion_tokens = self._counter("completion_tokens", "Generated tokens.")
        self._draft_tokens = self._counter("draft_tokens", "Guesses that speculation computed.")
        self._accepted_draft_tokens = self._counter("accepted_draft_tokens", "Guesses that were right.")
        self._queue = self._histogram("queue", "From arrival to leaving the queue.")
        self._first_token = self._histogram("time_to_first_token", "From arrival to an answer's first token.")
        self._gaps = self._histogram("time_between_tokens", "From one token of an answer to the next.")
        self._total = self._histogram("request", "From arrival to the end, for requests that left the queue.")

    def scrape(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def gaps_of(self, call: Call) -> Callable[[float], None]:
        return self._gaps.labels(*self._labels_of(call)).observe

    def call_ended(self, call: Call) -> None:
        version = self._labels_of(call)
        if call.refusal:
            self._refusals.labels(*version, call.method, call.refusal.reason.name).inc()
            return
        self._series(self._requests, *version, call.method, call.outcome).inc()
        if call.started_at is None or call.ended_at is None:
            return
        for counter, amount in (
            (self._prompt_tokens, call.usage.prompt_token_count),
            (self._cached_tokens, call.usage.cached_token_count),
            (self._completion_tokens, call.usage.completion_token_count - call.resumed_token_count),
            (self._draft_tokens, call.draft_token_count),
            (self._accepted_draft_tokens, call.accepted_draft_token_count),
        ):
            series = self._series(counter, *version)  # so that it is there, at zero
            if amount:
                series.inc(amount)
        self._series(self._queue, *version).observe(call.started_at - call.arrived_at)
        self._series(self._total, *version).observe(call.ended_at - call.arrived_at)
        if call.first_result_at and call.usage.completion_token_count:
            self._series(self._first_token, *version).observe(call.first_result_at - call.arrived_at)

    def _labels_of(self, call: Call) -> tuple[str, str]:
        self._versions.add(call.model, call.model_version)
        return _labels(call.model, call.model_version)

    def _forget(self, model: str, version: int) -> None:
        self._series.cache_clear()
        for metric in self._by_version:
            metric.remove_by_labels({"model": model, "version": str(version)})

    def _counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        counter = prometheus.Counter(
            f"lastword_{name}", meaning, [*_VERSION, *labels], registry=self._registry
        )
        self._by_version.append(counter)
        return counter

    def _histogram(self, name: str, meaning: str) -> prometheus.Histogram:
        histogram = prometheus.Histogram(
            f"lastword_{name}_seconds", meaning, _VERSION, buckets=_SECONDS, registry=self._registry
        )
        self._by_version.append(histogram)
        return histogram


class _Gauges(Collector):
    """Read from the catalog at each scrape, so they cannot drift."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[GaugeMetricFamily]:
        entries, runners = self._catalog.entries.values(), self._catalog.runners
        groups: dict[tuple[str, str], list[Any]] = {
            _labels(entry.name, 0): [] for entry in entries if not entry.versions
        }
        for runner in runners:
            groups.setdefault(_labels(runner.model.name, runner.model.version), []).append(runner)
        loads = {version: Load.of(group) for version, group in groups.items()}
        for name, gateway_name, meaning, read in _GAUGES:
            yield _gauge(name, meaning, _VERSION, {version: read(load) for version, load in loads.items()})
            yield GaugeMetricFamily(gateway_name, f"{meaning} For the whole replica.", read(Load.of(runners)))

        ready = {(entry.name,): entry.state is State.READY for entry in entries}
        yield _gauge("model_ready", "1 if the model is loaded and takes requests.", ["model"], ready)
        defaults = {
            _labels(entry.name, number): number == entry.acting_default
            for entry in entries
            for number in entry.ready_versions
        }
        meaning = "For each serving version, 1 if it takes the requests that name none."
        yield _gauge("model_version_default", meaning, _VERSION, defaults)


class _DroppedLines(Collector):
    def __init__(self, stderr: StderrHandler) -> None:
        self._stderr = stderr

    def collect(self) -> Iterator[CounterMetricFamily]:
        meaning = "Lines of the log that standard error did not take."
        yield CounterMetricFamily("lastword_log_lines_dropped", meaning, self._stderr.dropped_count)


def _labels(model: str, version: int) -> tuple[str, str]:
    """To Prometheus, an empty label is none."""
    return model, str(version or "")


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"lastword_{name}", meaning, labels=labels)
    for series, value in values.items():
        family.add_metric(series, value)
    return family
