"""OpenTelemetry spans, one for each call with one inside it for each phase. Needs the `otel` extra."""

import os
import time

from opentelemetry import propagate, trace
from opentelemetry.sdk._configuration import _OTelSDKConfigurator  # which it offers to those who embed it
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.util.types import AttributeValue

from lastword.service import Call

_OPERATIONS = {"Embed": "embeddings", "Rerank": "rerank", "Classify": "classify"}
_SETTINGS = ("max_tokens", "temperature", "top_k", "top_p", "presence_penalty", "frequency_penalty", "seed")
_INT64_MAX = 2**63 - 1


class Tracing:
    """Spans are made when a call ends, from its recorded times, so they cost the engine nothing."""

    def __init__(self) -> None:
        _configure_sdk()
        self._provider = trace.get_tracer_provider()
        self._tracer = self._provider.get_tracer("lastword")

    def call_ended(self, call: Call) -> None:
        epoch = time.time() - time.monotonic()

        def nanoseconds(moment: float | None) -> int:
            return int((epoch + (moment or call.ended_at or time.monotonic())) * 1e9)

        operation = _operation(call)
        span = self._tracer.start_span(
            f"{operation} {call.model}".strip() if operation else call.method,
            propagate.extract(call.trace_headers),
            trace.SpanKind.SERVER,
            _own_attributes(call) | (_gen_ai_attributes(call, operation) if operation else {}),
            start_time=nanoseconds(call.arrived_at),
        )
        if error_type := _error_type(call):
            # A refusal's message may quote the request, so it is left out.
            span.set_status(trace.StatusCode.ERROR, (call.ending and call.ending.error) or error_type)
            span.set_attribute("error.type", error_type)
        if call.started_at:
            phases = (
                ("queue", call.arrived_at, call.started_at),
                ("prefill", call.started_at, call.first_result_at),
                ("decode", call.first_result_at, call.ended_at),
            )
            for name, start, end in phases:
                inner = self._tracer.start_span(
                    name, trace.set_span_in_context(span), start_time=nanoseconds(start)
                )
                inner.end(nanoseconds(end))
        span.end(nanoseconds(call.ended_at))

    def flush(self) -> None:
        if isinstance(self._provider, TracerProvider):
            self._provider.force_flush()


def _configure_sdk() -> None:
    """The SDK reads only the environment, so our defaults go there."""
    if not OTELResourceDetector().detect().attributes.get(SERVICE_NAME):
        os.environ["OTEL_SERVICE_NAME"] = "lastword"
    os.environ["OTEL_TRACES_EXPORTER"] = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    # We send neither, and an exporter that was named for other programs might not be installed here.
    os.environ["OTEL_METRICS_EXPORTER"] = os.environ["OTEL_LOGS_EXPORTER"] = "none"
    _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]


def _operation(call: Call) -> str | None:
    if call.method != "Generate":
        return _OPERATIONS.get(call.method)
    return {True: "chat", False: "text_completion", None: "generate_content"}[call.is_chat]


def _error_type(call: Call) -> str | None:
    """A caller who leaves is no error of a server's."""
    if call.ending and call.ending.reason.is_interruption:
        return call.outcome
    return call.refusal.reason.name if call.refusal else None


def _own_attributes(call: Call) -> dict[str, AttributeValue]:
    attributes: dict[str, AttributeValue] = {
        "lastword.method": call.method,
        "lastword.request_id": call.request_id,
        "lastword.outcome": call.refusal.reason.name if call.refusal else call.outcome,
    }
    return attributes | ({"lastword.model_version": call.model_version} if call.model_version else {})


def _gen_ai_attributes(call: Call, operation: str) -> dict[str, AttributeValue]:
    """What is not known is left out."""
    attributes: dict[str, AttributeValue] = {"operation.name": operation, "provider.name": "lastword"}
    for name in _SETTINGS:
        if name in call.settings and call.settings[name] <= _INT64_MAX:  # a seed may be more than OTLP holds
            attributes[f"request.{name}"] = call.settings[name]
    if call.model:
        attributes["request.model"] = call.model
    if call.started_at:
        attributes["response.id"], attributes["response.model"] = call.request_id, call.model
        attributes["usage.input_tokens"] = call.usage.prompt_token_count
    if call.started_at and call.method == "Generate":
        attributes["response.finish_reasons"] = [call.outcome.lower()]
        attributes["usage.output_tokens"] = call.usage.completion_token_count
        attributes["usage.cache_read.input_tokens"] = call.usage.cached_token_count
    return {f"gen_ai.{name}": value for name, value in attributes.items()}
