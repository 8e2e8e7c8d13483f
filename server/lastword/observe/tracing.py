"""OpenTelemetry spans, one for each call with one inside it for each phase. Needs the `otel` extra."""

import os
import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from lastword.service import Call


class Tracing:
    """Spans are made when a call ends, from its recorded times, so they cost the engine nothing."""

    def __init__(self) -> None:
        resource = Resource.create({SERVICE_NAME: os.environ.get("OTEL_SERVICE_NAME", "lastword")})
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("lastword")

    def call_ended(self, call: Call) -> None:
        epoch = time.time() - time.monotonic()

        def nanoseconds(moment: float | None) -> int:
            return int((epoch + (moment or call.ended_at or time.monotonic())) * 1e9)

        parent = TraceContextTextMapPropagator().extract(
            {"traceparent": call.traceparent, "tracestate": call.tracestate}
        )
        attributes: dict[str, str | int] = {
            "gen_ai.request.model": call.model,
            "gen_ai.response.id": call.request_id,
            "gen_ai.usage.input_tokens": call.usage.prompt_token_count,
            "gen_ai.usage.output_tokens": call.usage.completion_token_count,
            "lastword.model_version": call.model_version,
            "lastword.outcome": call.refusal.reason.name if call.refusal else call.outcome,
        }
        began = nanoseconds(call.arrived_at)
        span = self._tracer.start_span(
            call.method, parent, trace.SpanKind.SERVER, attributes, start_time=began
        )
        if call.ending and call.ending.reason.is_interruption:
            span.set_status(trace.StatusCode.ERROR, call.ending.error)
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
        self._provider.force_flush()
