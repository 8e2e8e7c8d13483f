"""What a gRPC request may cost on its way in: as it arrives, and once it is parsed."""

import asyncio
import json
import queue
import random
import sys

import grpc
import psutil
import pytest
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2

from lastword.core import limits
from lastword.rpc import wire
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from lastword.v1 import inference_pb2 as pb
from tests.support.gateway import write_model
from tests.support.http2 import Http2
from tests.support.scripted import held, script
from tests.support.server import PATIENCE, refusal_of, wait_for
from tests.support.smollm import EOS, WORLD
from tests.support.two_keys import HOG, serving_two_keys

GENERATE, CHECK = "/lastword.v1.InferenceService/Generate", "/grpc.health.v1.Health/Check"
STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"
MEBIBYTE = 1 << 20

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="no other tells what a socket has received")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    write_model((root := tmp_path_factory.mktemp("large")) / "model")
    with serving_two_keys(root) as server:
        yield server


@pytest.fixture(autouse=True)
def nothing_is_kept(server):
    yield
    wait_for(lambda: not server.ask("GetLoad").ListFields())
    assert server.generate(prompt_token_ids=script(WORLD, EOS)).text == " world"


def field(number, payload):
    """Of any length, since protobuf takes a varint that is padded."""
    length = bytes(0x80 | len(payload) >> shift & 0x7F for shift in (0, 7, 14, 21))
    return bytes([number << 3 | 2]) + length + b"\0" + payload


def infer(request_id, text="Hi"):
    tensor = {
        "name": "text_input",
        "datatype": "BYTES",
        "shape": [1],
        "contents": {"bytes_contents": [text.encode()]},
    }
    parameters = {"max_tokens": {"int64_param": 2}}
    return triton.ModelInferRequest(model_name="model", id=request_id, inputs=[tensor], parameters=parameters)


def open_stream(client, method=None):
    requests = queue.SimpleQueue()
    method = method or GRPCInferenceServiceStub(client.channel).ModelStreamInfer
    return requests, method(iter(requests.get, None), PATIENCE, client.metadata)


@pytest.mark.parametrize(
    ("path", "make"),
    [
        (GENERATE, lambda: b"\x3a\0" * 16_000_000),
        (GENERATE, lambda: field(7, b"\x3a\0" * 16_000_000)),
        (GENERATE, lambda: b"\x62\0" * 16_000_000),
        (GENERATE, lambda: field(6, b"\1" * 32_000_000)),
        (STREAM, lambda: field(5, field(3, b"\1" * 32_000_000))),
    ],
    ids=["messages", "one message's parts", "stops", "ids", "a shape"],
)
def test_millions_of_empty_entries_are_refused_unparsed(server, path, make):
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    refused = refusal_of(lambda: next(server.channel.unary_stream(path)(make(), PATIENCE, server.metadata)))
    assert (refused.reason, "so many entries" in refused.message) == ("INVALID_FIELD", True)
    assert process.memory_info().rss - before < 200e6


def test_the_most_messages_with_calls_and_parts_are_not_too_many_entries():
    call = {"id": "a", "name": "b", "arguments": "{}"}
    messages = [{"role": "assistant", "parts": [{"text": "a"}], "tool_calls": [call]}] * limits.MESSAGES
    data = pb.GenerateRequest(messages=messages).SerializeToString()
    assert len(data) < asyncio.run(wire.weigh(data, pb.GenerateRequest.DESCRIPTOR)) < limits.PARSED_BYTES


def test_weighing_refuses_nothing_that_protobuf_can_parse():
    request = pb.GenerateRequest(
        messages=[{"role": "user", "parts": [{"text": "é" * 70}, {"image": {"data": b"\xff" * 9}}]}],
        prompt_token_ids=[1, 300, -1],
        sampling={"temperature": 0.5, "seed": 2**63, "logit_bias": [{"token_id": 1, "bias": 2}]},
    )
    chance, parsed = random.Random(0), 0
    for _ in range(20_000):
        data = bytearray(request.SerializeToString())
        for _ in range(chance.randrange(3)):
            start = chance.randrange(len(data))
            data[start : start + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        try:
            weight = sum(wire._fields(bytes(data), request.DESCRIPTOR))
        except DecodeError:
            with pytest.raises(DecodeError):
                request.FromString(bytes(data))
        else:
            parsed += weight > 0
    assert 5000 < parsed < 19_000
    in_a_group = b"{:\1\xff|"  # where field 7 is no message
    assert request.FromString(in_a_group).ByteSize() < sum(wire._fields(in_a_group, request.DESCRIPTOR))


@pytest.mark.parametrize(
    "entries",
    [
        {"inputs": [{}] * 257},
        {"outputs": [{"name": "text_output"}] * 257},
        {"parameters": {str(number): {} for number in range(257)}},
        {"outputs": [{"parameters": {str(number): {} for number in range(257)}}]},
    ],
)
def test_a_triton_request_has_few_tensors_and_parameters(server, entries):
    call = GRPCInferenceServiceStub(server.channel).ModelInfer
    refused = refusal_of(lambda: call(triton.ModelInferRequest(**entries), PATIENCE, server.metadata))
    assert "at most 256 entries" in refused.message


def test_translating_a_triton_request_stops_when_its_caller_leaves(server):
    request, process = infer("biased"), psutil.Process(server.process.pid)
    settings = json.dumps({"logit_bias": dict.fromkeys(range(20_000), 1)}).encode()
    request.inputs.add(
        name="sampling_parameters", datatype="BYTES", shape=[1], contents={"bytes_contents": [settings]}
    )
    call = GRPCInferenceServiceStub(server.channel).ModelInfer

    before = process.cpu_times().user
    assert "logit_bias" in refusal_of(lambda: call(request, PATIENCE, server.metadata)).message
    each = process.cpu_times().user - before
    calls = [call.future(request, PATIENCE, server.metadata) for _ in range(20)]
    wait_for(lambda: server.ask("GetLoad").request_bytes > 10 * len(settings))
    for call in calls:
        call.cancel()
    wait_for(lambda: not server.ask("GetLoad").request_bytes)
    assert process.cpu_times().user - before < 10 * each


def test_a_call_that_needs_no_key_takes_only_a_small_request(server):
    request = health_pb2.HealthCheckRequest(service="a" * limits.SMALL_REQUEST_BYTES)
    for call in (lambda: server.health.Check(request), lambda: next(server.health.Watch(request))):
        assert "at most 32,768 bytes" in refusal_of(call).message


def test_tritons_probes_wait_for_no_turn(server):
    with Http2(server.address) as stalled:
        calls = [stalled.begin(GENERATE, {}, size=9) for _ in range(limits.REQUESTS_RECEIVED_AT_ONCE)]
        stub = GRPCInferenceServiceStub(server.channel)
        assert stub.ServerLive(triton.ServerLiveRequest(), PATIENCE).live
        assert stub.ModelReady(triton.ModelReadyRequest(name="model"), PATIENCE).ready
        assert not stalled.statuses(calls)


def flood(connection, calls, most_mebibytes=30):
    """Sends on all of them evenly, until some are refused and at most two are left."""
    for _ in range(most_mebibytes):
        for call in calls:
            connection.send(call, MEBIBYTE)
        if len(connection.statuses(calls)) >= len(calls) - 2:
            break
    wait_for(lambda: len(connection.statuses(calls)) >= len(calls) - 2)
    return connection.statuses(calls)


@on_linux
@pytest.mark.parametrize(("path", "count"), [(CHECK, 20), (STREAM, 12), (GENERATE, 4)])
def test_requests_that_arrive_together_are_cut_back_to_two(server, path, count):
    requests, bystander = open_stream(server)
    with Http2(server.address) as connection:
        calls = [connection.begin(path, HOG, size=31 * MEBIBYTE) for _ in range(count)]
        connection.wait_until_read(calls)
        statuses = flood(connection, calls)
    assert sorted(statuses) == calls[2:]
    for trailers in statuses.values():
        assert (trailers["grpc-status"], "grpc-retry-pushback-ms" in trailers) == ("8", True)
    requests.put(infer("spared"))
    requests.put(None)
    assert [response.error_message for response in bystander] == [""]


@on_linux
def test_a_request_on_a_stream_that_is_cut_gets_its_final_response_and_a_true_log_line(server):
    with held(server.root / "model"), Http2(server.address) as connection:
        calls = [connection.begin(STREAM, HOG) for _ in range(4)]
        for call in calls:
            connection.send_message(call, infer(f"open{call}").SerializeToString())
            connection.announce(call, 31 * MEBIBYTE)
        wait_for(lambda: sum(server.load()) == 4)
        for call in flood(connection, calls):
            [final] = map(triton.ModelStreamInferResponse.FromString, connection.messages(call))
            assert final.error_message.startswith(f"[request id: open{call}] RESOURCE_EXHAUSTED")
            assert final.infer_response.parameters["triton_final_response"].bool_param
            server.wait_for_log(f"id=open{call} .*outcome=REFUSED.*QUEUE_FULL")


def test_idle_streams_outlast_any_traffic_on_their_connection(server):
    streams = [open_stream(server) for _ in range(6)]
    request = pb.TokenizeRequest(model="model", text="a" * 15_000_000)
    for _ in range(6):
        calls = [server.inference.Tokenize.future(request, PATIENCE, server.metadata) for _ in range(3)]
        assert {call.code() for call in calls} == {grpc.StatusCode.INVALID_ARGUMENT}
    for requests, responses in streams:
        requests.put(infer("idle"))
        requests.put(None)
        assert [response.error_message for response in responses] == [""]


def test_a_streams_request_counts_whole_though_little_of_it_is_used(server):
    requests, responses = open_stream(server, server.channel.stream_stream(STREAM))
    with held(server.root / "model"):
        requests.put(infer("padded").SerializeToString() + field(15, bytes(20 * MEBIBYTE)))
        wait_for(lambda: server.ask("GetLoad").request_bytes > 19 * MEBIBYTE)
        requests.put(b"\xff")
    assert not triton.ModelStreamInferResponse.FromString(next(responses)).error_message
    assert "not this method's message" in refusal_of(lambda: next(responses)).message
    server.wait_for_log('method=ModelStreamInfer .*outcome=REFUSED reason=INVALID_FIELD field="the request"')
    requests.put(None)
