"""Spans, as a collector gets them over each of OTLP's protocols."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from lastword.app.telemetry import start_tracing
from tests.support.gateway import Gateway, scripted_body, write_model
from tests.support.scripted import FAIL, script
from tests.support.scripted_server import scripted_server
from tests.support.server import refusal_of, wait_for
from tests.support.smollm import EOS, HELLO, WORLD

TRACE_ID, PARENT_ID = "ab" * 16, "cd" * 8
TRACED = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"}


def value_of(any_value):
    value = getattr(any_value, any_value.WhichOneof("value"))
    return [value_of(item) for item in value.values] if any_value.HasField("array_value") else value


def attributes_of(holder):
    return {each.key: value_of(each.value) for each in holder.attributes}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.resource = [], None

    def Export(self, request, context=None):
        for batch in request.resource_spans:
            self.resource = attributes_of(batch.resource)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def span(self, request_id):
        def find():
            return [
                span for span in self.spans if attributes_of(span).get("lastword.request_id") == request_id
            ]

        return wait_for(find)[0]


@pytest.fixture(scope="module")
def collector():
    collector, receiver = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, receiver)
    collector.url = f"http://127.0.0.1:{receiver.add_insecure_port('127.0.0.1:0')}"
    receiver.start()
    yield collector
    receiver.stop(None)


@pytest.fixture(scope="module")
def server(collector, tmp_path_factory):
    write_model((root := tmp_path_factory.mktemp("traced")) / "model")
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "OTEL_METRICS_EXPORTER": "one-that-is-not-installed",
    }
    with Gateway(root, env=variables) as server:
        yield server


def test_a_span_continues_the_callers_trace(server, collector):
    server.with_headers(**TRACED).generate(
        request_id="whole",
        prompt_token_ids=script(HELLO, WORLD, WORLD, EOS),
        max_tokens=9,
        sampling={"temperature": 0, "seed": 2**64 - 1},
    )
    call = collector.span("whole")
    phases = [span for span in collector.spans if span.parent_span_id == call.span_id]
    assert (call.trace_id.hex(), call.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert (call.name, call.status.code) == ("text_completion model", call.status.STATUS_CODE_UNSET)
    assert [span.name for span in phases] == ["queue", "prefill", "decode"]
    assert call.start_time_unix_nano == phases[0].start_time_unix_nano
    assert call.end_time_unix_nano == phases[2].end_time_unix_nano > call.start_time_unix_nano
    assert collector.resource["service.name"] == "lastword"
    assert attributes_of(call) == {
        "gen_ai.operation.name": "text_completion",
        "gen_ai.provider.name": "lastword",
        "gen_ai.request.model": "model",
        "gen_ai.request.max_tokens": 9,
        "gen_ai.request.temperature": 0,
        "gen_ai.response.id": "whole",
        "gen_ai.response.model": "model",
        "gen_ai.response.finish_reasons": ["eos"],
        "gen_ai.usage.input_tokens": 6,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "lastword.method": "Generate",
        "lastword.model_version": 1,
        "lastword.outcome": "EOS",
        "lastword.request_id": "whole",
    }


def test_a_chat_over_http_continues_the_trace_too(server, collector):
    route = "/v1/chat/completions"
    server.ok(route, scripted_body(route, "Hi", max_tokens=1), {"X-Request-Id": "web"} | TRACED)
    span = collector.span("web")
    assert (span.name, span.trace_id.hex()) == ("chat model", TRACE_ID)


def test_a_refusal_or_a_fault_is_an_error_that_quotes_no_request(server, collector):
    server.refusal(request_id="role", messages=[{"role": "confidential"}])
    refusal_of(lambda: server.embed(request_id="lost", model="confidential", texts=["confidential"]))
    server.with_headers(traceparent="nonsense").generate(request_id="failed", prompt_token_ids=script(FAIL))
    expected = {
        "role": ("chat", "INVALID_FIELD"),
        "lost": ("embeddings", "MODEL_NOT_FOUND"),
        "failed": ("text_completion", "ERROR"),
    }
    for request_id, kind in expected.items():
        attributes = attributes_of(span := collector.span(request_id))
        assert (attributes["gen_ai.operation.name"], attributes["error.type"]) == kind
        assert span.status.code == span.status.STATUS_CODE_ERROR
        assert "confidential" not in str(span)
    assert "gen_ai.usage.input_tokens" not in attributes_of(collector.span("role"))


def test_the_variables_choose_protocol_headers_resource_and_propagators(tmp_path):
    collector, posts = Collector(), []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append((self.path, self.headers["X-Team"]))
            collector.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=search",
            "OTEL_RESOURCE_ATTRIBUTES": "service.name=answers,zone=b",
            "OTEL_PROPAGATORS": "none",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "no_proxy": "127.0.0.1",
        }
        with scripted_server(tmp_path, env=variables) as server:
            server.with_headers(**TRACED).generate(request_id="one", prompt_token_ids=script(EOS))
            assert collector.span("one").trace_id.hex() != TRACE_ID
        receiver.shutdown()
    assert posts[0] == ("/v1/traces", "search")
    assert (collector.resource["service.name"], collector.resource["zone"]) == ("answers", "b")


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "answers"},
        {"OTEL_TRACES_EXPORTER": "None"},
        {"OTEL_SDK_DISABLED": "TRUE"},
    ],
)
def test_tracing_that_is_off_is_not_even_imported(monkeypatch, caplog, collector, variables):
    monkeypatch.setitem(sys.modules, "lastword.observe.tracing", None)
    for name, value in ({"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url} | variables).items():
        monkeypatch.setenv(name, value)
    assert (start_tracing(), caplog.text) == (None, "")


def test_a_wrong_setting_is_logged_and_the_server_serves(tmp_path, collector):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"}
    with scripted_server(tmp_path, env=variables) as server:
        server.wait_for_log("no spans are sent.*pigeon")
        assert server.status() == "SERVING"
