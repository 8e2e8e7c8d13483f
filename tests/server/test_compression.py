"""gRPC requests that come compressed, which the server decompresses itself."""

import asyncio
import gzip
import random
import re
import zlib
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FieldDescriptor
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from lastword.core import limits
from lastword.rpc.compression import Decompression
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from lastword.v1 import inference_pb2 as pb
from tests.support import triton_calls
from tests.support.gateway import write_model
from tests.support.http2 import Http2
from tests.support.server import PATIENCE, refusal_of, wait_for
from tests.support.smollm import PROSE
from tests.support.two_keys import HOG, serving_two_keys

STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"
TOKENIZE = "/lastword.v1.InferenceService/Tokenize"

either_way = pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    write_model((root := tmp_path_factory.mktemp("compression")) / "model")
    with serving_two_keys(root) as server:
        yield server


@either_way
@pytest.mark.parametrize("copies", [1, 100])
def test_a_compressed_request_gets_the_same_reply(server, compression, copies):
    request, call = pb.TokenizeRequest(model="model", text=PROSE * copies), server.inference.Tokenize
    plain = call(request, PATIENCE, server.metadata)
    assert call(request, PATIENCE, server.metadata, compression=compression) == plain


@either_way
def test_a_stream_may_have_both_kinds(server, compression):
    """gRPC sends a message as it is if that is shorter."""
    requests = [triton.ModelInferRequest(id="plain"), triton_calls.streamed("long", "Hi" * 200, max_tokens=2)]
    call = GRPCInferenceServiceStub(server.channel).ModelStreamInfer
    endings = triton_calls.endings(call(iter(requests), PATIENCE, server.metadata, compression=compression))
    assert ("INVALID_ARGUMENT" in endings["plain"][1], endings["long"][1]) == (True, "length")


@either_way
def test_the_limits_hold_for_what_it_comes_to(server, compression):
    text = pb.TokenizeRequest(text="a" * limits.MESSAGE_BYTES)
    probe = health_pb2.HealthCheckRequest(service="a" * limits.SMALL_REQUEST_BYTES)
    for call, request, most in (
        (server.inference.Tokenize, text, "33,554,432"),
        (server.health.Check, probe, "32,768"),
    ):
        refused = refusal_of(lambda: call(request, PATIENCE, server.metadata, compression=compression))  # noqa: B023
        assert f"at most {most} bytes once it is decompressed" in refused.message


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda data: data[:-1], "too soon"),
        (lambda data: data + b"\0", "too late"),
        (lambda data: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:], "damaged"),
    ],
)
def test_a_damaged_one_is_refused(server, spoil, complaint):
    data = spoil(gzip.compress(pb.TokenizeRequest(text="Hi").SerializeToString()))
    refused = refusal_of(lambda: server.channel.unary_unary(TOKENIZE)(data, PATIENCE, server.metadata))
    assert (refused.reason, complaint in refused.message) == ("INVALID_FIELD", True)


def test_any_size_comes_back_whole():
    async def decompressed(data, most_bytes):
        async with Decompression().of(data, most_bytes, "key") as whole:
            return whole

    chance = random.Random(0)
    for size in [0, 1, *(pieces * 65_536 + more for pieces in (1, 2, 17) for more in (-1, 0, 1))]:
        for whole in (bytes(size), chance.randbytes(size)):
            for compress in (gzip.compress, zlib.compress):
                assert asyncio.run(decompressed(compress(whole), size)) == whole


def test_no_request_can_begin_as_deflate_does(server):
    database = ProtoReflectionDescriptorDatabase(server.channel)
    pool = descriptor_pool.DescriptorPool(database)
    methods = [method for name in database.get_services() for method in pool.FindServiceByName(name).methods]
    fields = [field for method in methods if (field := method.input_type.fields_by_number.get(15))]
    assert {field.type for field in fields} == {FieldDescriptor.TYPE_MESSAGE}


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="it reads Linux's peak of memory")
def test_many_small_ones_that_come_to_a_gigabyte_are_never_whole_together(server):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024

    process = Path(f"/proc/{server.process.pid}")
    data = gzip.compress(triton_calls.request("a" * 30_000_000).SerializeToString())
    with Http2(server.address) as connection:
        calls = [connection.begin(STREAM, HOG | {"grpc-encoding": "gzip"}) for _ in range(36)]
        (process / "clear_refs").write_text("5")
        before = peak()
        for call in calls:
            connection.send_message(call, data, is_compressed=True)
        wait_for(lambda: connection.statuses(calls) or all(any(connection.messages(call)) for call in calls))
        assert not connection.statuses(calls)
    assert peak() - before < 512e6
