"""However a large request ends, it is freed at once, and not when the garbage is next collected."""

import json
import queue
import sys

import psutil
import pytest

from lastword.v1 import inference_pb2 as pb
from tests.support import triton_calls
from tests.support.gateway import write_model
from tests.support.scripted import held
from tests.support.server import PATIENCE, refusal_of, wait_for
from tests.support.two_keys import OTHER, serving_two_keys

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets glibc's malloc")

SIZE = 12 << 20
PADDING = b"\xfa\x7f\x80\x80\x80\x06" + bytes(SIZE)  # a field that no request has
GENERATE = "/lastword.v1.InferenceService/Generate"
INFER, STREAM = (f"/inference.GRPCInferenceService/{name}" for name in ("ModelInfer", "ModelStreamInfer"))
NO_COLLECTIONS = "import gc; gc.set_threshold(0); from tests.support.scripted_server import main; main()"

MAX_TOKENS = {"served": 2, "refused": -7, "left": 2}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    write_model((root := tmp_path_factory.mktemp("freeing")) / "model")
    command, variables = (sys.executable, "-c", NO_COLLECTIONS), {"MALLOC_MMAP_THRESHOLD_": "65536"}
    with serving_two_keys(root, command=command, env=variables) as server:
        yield server


def leave(server, begin, hang_up):
    with held(server.root / "model"):
        call = begin()
        wait_for(lambda: (load := server.ask("GetLoad")).running_request_count + load.queued_request_count)
        hang_up(call)
        wait_for(lambda: not server.ask("GetLoad").request_bytes)


def over_grpc(server, ending, path, request):
    def begin():
        return server.channel.unary_stream(path)(
            request.SerializeToString() + PADDING, PATIENCE, server.metadata
        )

    if ending == "left":
        leave(server, begin, lambda call: call.cancel())
    elif ending == "refused":
        assert "max_tokens" in refusal_of(lambda: list(begin())).message
    else:
        assert list(begin())


def generate(server, ending):
    over_grpc(server, ending, GENERATE, pb.GenerateRequest(prompt="Hi", max_tokens=MAX_TOKENS[ending]))


def infer(server, ending):
    over_grpc(server, ending, INFER, triton_calls.request(settings={"max_tokens": MAX_TOKENS[ending]}))


def on_a_stream(server, ending):
    """Unless it is left, the stream stays open."""
    requests = queue.SimpleQueue()
    requests.put(
        triton_calls.request(settings={"max_tokens": MAX_TOKENS[ending]}).SerializeToString() + PADDING
    )

    def begin():
        return server.channel.stream_stream(STREAM)(iter(requests.get, None), PATIENCE, server.metadata)

    if ending == "left":
        leave(server, begin, lambda call: call.cancel())
        return requests, None
    call = begin()
    assert (b"INVALID_ARGUMENT" in next(call)) == (ending == "refused")
    return requests, call


def over_http(server, ending):
    body = {"model": "model", "prompt": "Hi", "max_tokens": MAX_TOKENS[ending], "padding": "a" * SIZE}
    if ending == "left":
        sending = server.sent("/v1/completions", body, OTHER)
        leave(server, sending.__enter__, lambda _: sending.__exit__(None, None, None))
    else:
        reply = server.fetch("/v1/completions", json.dumps(body).encode(), OTHER)
        assert reply.status == (400 if ending == "refused" else 200)


@pytest.mark.parametrize("ending", MAX_TOKENS)
@pytest.mark.parametrize("call", [generate, infer, on_a_stream, over_http])
def test_no_request_outlasts_its_call(server, call, ending):
    process, streams = psutil.Process(server.process.pid), [call(server, ending)]
    before = process.memory_info().rss
    streams += [call(server, ending) for _ in range(8)]
    wait_for(lambda: process.memory_info().rss - before < 4 * SIZE)
    for requests, _ in filter(None, streams):
        requests.put(None)
