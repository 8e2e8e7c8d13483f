"""Prometheus metrics. docs/operations.md lists them."""

from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from lastword.observe.stderr import StderrHandler
from lastword.service import Call, Catalog, Load, State

_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.25, 2.5, 5, 10, 20, 40, 80, 160, 320)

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
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(_Gauges(catalog))
        self.registry.register(_DroppedLines(stderr))
        prometheus.ProcessCollector(registry=self.registry)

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

    def gaps_of(self, model: str) -> Callable[[float], None]:
        return self._gaps.labels(model).observe

    def call_ended(self, call: Call) -> None:
        if call.refusal:
            self._refusals.labels(call.model, call.method, call.refusal.reason.name).inc()
            return
        self._requests.labels(call.model, call.method, call.outcome).inc()
        if call.started_at is None or call.ended_at is None:
            return
        self._prompt_tokens.labels(call.model).inc(call.usage.prompt_token_count)
        self._cached_tokens.labels(call.model).inc(call.usage.cached_token_count)
        self._completion_tokens.labels(call.model).inc(
            call.usage.completion_token_count - call.resumed_token_count
        )
        self._draft_tokens.labels(call.model).inc(call.draft_token_count)
        self._accepted_draft_tokens.labels(call.model).inc(call.accepted_draft_token_count)
        self._queue.labels(call.model).observe(call.started_at - call.arrived_at)
        self._total.labels(call.model).observe(call.ended_at - call.arrived_at)
        if call.first_result_at and call.usage.completion_token_count:
            self._first_token.labels(call.model).observe(call.first_result_at - call.arrived_at)

    def _counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(f"lastword_{name}", meaning, ["model", *labels], registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> prometheus.Histogram:
        return prometheus.Histogram(
            f"lastword_{name}_seconds", meaning, ["model"], buckets=_SECONDS, registry=self.registry
        )


class _Gauges(Collector):
    """Read from the catalog at each scrape, so they cannot drift."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[GaugeMetricFamily]:
        entries, runners = self._catalog.entries, self._catalog.runners
        loads = {
            name: Load.of([runner for runner in runners if runner.model.name == name]) for name in entries
        }
        for name, gateway_name, meaning, read in _GAUGES:
            yield _by_model(name, meaning, {model: read(load) for model, load in loads.items()})
            yield GaugeMetricFamily(gateway_name, f"{meaning} For the whole replica.", read(Load.of(runners)))
        ready = {name: float(entry.state is State.READY) for name, entry in entries.items()}
        yield _by_model("model_ready", "1 if the model is loaded and takes requests.", ready)


class _DroppedLines(Collector):
    def __init__(self, stderr: StderrHandler) -> None:
        self._stderr = stderr

    def collect(self) -> Iterator[CounterMetricFamily]:
        meaning = "Lines of the log that standard error did not take."
        yield CounterMetricFamily("lastword_log_lines_dropped", meaning, self._stderr.dropped_count)


def _by_model(name: str, meaning: str, values: dict[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"lastword_{name}", meaning, labels=["model"])
    for model, value in values.items():
        family.add_metric([model], value)
    return family
