"""One key does its worst, within the limits, and another is still served."""

import json
import resource
import signal
import socket
import threading
from contextlib import ExitStack

import grpc
import psutil
import pytest

from lastword.convert.pull import pull
from lastword.core import limits
from lastword.rpc.triton.protocol_pb2 import ModelInferRequest
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from lastword.v1 import inference_pb2 as pb
from tests.support.encoders import write_bert
from tests.support.gateway import TEMPLATE, write_model
from tests.support.scripted import held, script
from tests.support.server import PATIENCE, finish, finish_embedding, refusal_of, wait_for
from tests.support.small_budgets import SMALL_BUDGETS, UNREAD_BYTES
from tests.support.smollm import EOS, WORLD
from tests.support.two_keys import HOG, OTHER, serving_two_keys

NARROW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]  # so that writes soon block
CHAT = "/v1/chat/completions"

# A long chat is allowed so many steps that this takes many seconds to be stopped.
LOOPS = "{% for i in range(99999) %}{% for j in range(9) %}{% for k in range(9) %}{{ '' | trim }}"
SPINNING = "{% if messages[0].content == 'spin' %}" + LOOPS + "{% endfor %}" * 3 + "{% endif %}" + TEMPLATE
SPIN = [{"role": "user", "content": "spin"}, {"role": "assistant", "content": "a" * 400_000}]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("budgets"), tmp_path_factory.mktemp("sources")
    write_model(root / "model", template=SPINNING)
    pull(str(write_bert(sources / "bert")), root / "embedder")
    return root


@pytest.fixture(scope="module")
def server(root):
    with serving_two_keys(root, command=SMALL_BUDGETS) as server:
        yield server


@pytest.fixture
def hog(server):
    """When it has left, it must hold nothing."""
    with server.connect(NARROW) as client:
        yield client.with_headers(**HOG)
    wait_for(lambda: not server.ask("GetLoad").ListFields())


def is_served(client):
    return client.generate(prompt_token_ids=script(WORLD, EOS)).text == " world"


def test_slow_preparation_delays_nobody_and_stops_when_its_callers_leave(server, hog):
    calls = [hog.call(messages=SPIN, request_id=f"spin{index}") for index in range(6)]
    wait_for(lambda: server.ask("GetLoad").preparing_request_count == 6)
    assert is_served(server) and is_served(hog)  # noqa: PT018
    assert len(server.prompt_ids(model="model", text="a " * 150_000)) > 150_000
    assert server.ask("GetLoad").preparing_request_count == 6

    before = psutil.Process(server.process.pid).cpu_times().user
    for call in calls:
        call.cancel()
    assert hog.refusal(prompt="1" * (1 << 20)).reason == "PROMPT_TOO_LONG"  # which needs one of their threads
    assert psutil.Process(server.process.pid).cpu_times().user - before < 5
    for index in range(6):
        server.wait_for_log(f"id=spin{index} .*outcome=CANCELLED")


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": SPIN},
        {"messages": [{"role": "user", "content": "a"}] * 65_536, "overflow": "OVERFLOW_DROP_MESSAGES"},
        {"prompt": "Hi", "sampling": {"logit_bias": [{"text": "1," * 512, "bias": 1}] * 4096}},
    ],
    ids=["a template", "messages", "biases"],
)
def test_a_time_limit_covers_preparation(hog, fields):
    answer = hog.generate(**fields, time_limit={"nanos": 20_000_000})
    assert (answer.reason, answer.done.usage.prompt_token_count) == ("TIME_LIMIT", 0)


def test_a_resume_that_runs_out_of_time_is_refused_since_done_would_lack_its_tokens(hog):
    refused = hog.refusal(messages=SPIN, resume={"token_ids": [WORLD]}, time_limit={"nanos": 1})
    assert refused.reason == "QUEUE_TIMEOUT"


def test_choices_are_validated_once_and_have_their_own_seeds(server):
    body = {"messages": [{"role": "user", "content": "Hi"}], "n": 128, "max_tokens": 1, "cache_salt": "many"}
    choices = server.ok(CHAT, body | {"seed": 7}, OTHER)["choices"]
    assert [choice["lastword"]["seed"] for choice in choices] == list(range(7, 135))
    assert len({choice["lastword"]["seed"] for choice in server.ok(CHAT, body, OTHER)["choices"]}) == 128
    assert server.log.count("validating many") <= 4  # a first try may be stopped


LARGE = {
    "messages": [{"role": "user", "content": text} for text in ("a" * 15_000_000, "Hi")],
    "max_tokens": 1,
}


def test_the_bytes_of_waiting_requests_are_bounded(server, root, hog):
    fields = LARGE | {"overflow": "OVERFLOW_DROP_MESSAGES"}
    with held(root / "model"):
        calls = [hog.call(**fields) for _ in range(4)]
        wait_for(lambda: sum(server.load()) == 4)
        assert 55e6 < server.ask("GetLoad").request_bytes <= limits.REQUEST_BYTES / 2
        refused = refusal_of(lambda: next(hog.call(**fields)))
        assert (refused.reason, "grpc-retry-pushback-ms" in refused.trailers) == ("QUEUE_FULL", True)
        unread = pb.EmbedRequest(
            model="embedder", texts=["a " * 1000, *["a"] * 16_000]
        )  # or it would be too long
        assert (
            refusal_of(lambda: next(hog.inference.Embed(unread, PATIENCE, hog.metadata))).reason
            == "QUEUE_FULL"
        )
        reply = server.fetch(CHAT, LARGE, HOG)
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        text = {"name": "text_input", "datatype": "BYTES", "shape": [1]}
        request = ModelInferRequest(model_name="model", inputs=[text])
        request.inputs[0].contents.bytes_contents.append(b"a" * 15_000_000)
        [told] = GRPCInferenceServiceStub(hog.channel).ModelStreamInfer(
            iter([request]), metadata=hog.metadata
        )
        assert told.error_message.startswith("RESOURCE_EXHAUSTED")
        calls += [server.call(**fields), hog.call(prompt="Hi", max_tokens=1)]
        wait_for(lambda: sum(server.load()) == 6)
    assert [finish(call).reason for call in calls] == ["MAX_TOKENS"] * 6


def test_refused_requests_are_freed_at_once(server, hog):
    data, process = json.dumps(LARGE), psutil.Process(server.process.pid)
    before = process.memory_info().rss
    for _ in range(8):
        assert hog.refusal(**LARGE).reason == "PROMPT_TOO_LONG"
        assert server.fetch(CHAT, data, HOG).status == 400
    assert process.memory_info().rss - before < 120e6


def test_thousands_of_calls_at_once_are_served_or_pushed_back(server, hog):
    request = pb.TokenizeRequest(model="model", text="Hi")
    assert is_served(hog)
    server.process.send_signal(signal.SIGSTOP)  # so that they do come at once
    try:
        calls = [hog.inference.Tokenize.future(request, PATIENCE, hog.metadata) for _ in range(1400)]
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert is_served(server)
    assert {call.code().name for call in calls} <= {"OK", "RESOURCE_EXHAUSTED"}
    assert {refusal_of(call.result).reason for call in calls if call.exception()} <= {"QUEUE_FULL"}


def test_requests_that_never_arrive_give_way(server, hog):
    generate, forever = hog.channel.stream_stream("/lastword.v1.InferenceService/Generate"), threading.Event()
    calls = [generate(iter(forever.wait, True), metadata=hog.metadata) for _ in range(5)]
    try:
        assert is_served(server)
        stalled = wait_for(lambda: next((call for call in calls if call.done()), None))
        assert "to arrive" in refusal_of(lambda: next(stalled)).message
        assert is_served(hog)
    finally:
        forever.set()


def test_a_reader_who_falls_far_behind_gets_a_true_done_and_can_resume(server, hog):
    fields = {"prompt": "Hi", "max_tokens": 60_000, "sampling": {"temperature": 0}}
    call = hog.call(**fields, logprobs=20)
    started = next(call)
    wait_for(lambda: not server.ask("GetLoad").running_request_count)
    assert 0 < server.ask("GetLoad").unread_bytes < UNREAD_BYTES / 2
    cut = finish(call, started)
    assert (cut.reason, "too slowly" in cut.done.error) == ("ERROR", True)
    resume = {"token_ids": cut.ids, "text_byte_count": len(cut.text)}
    rest = hog.call(**fields | {"max_tokens": len(cut.ids) + 3}, resume=resume)
    assert finish(rest, ids=cut.ids, text=cut.text).text == cut.text + "Hello" * 3


def test_a_key_with_unread_vectors_gets_no_more_until_it_reads(server, hog):
    unread = []

    def is_refused():
        call = hog.embed_call(model="embedder", texts=["a"] * 1000)
        try:
            unread.append((call, next(call)))
        except grpc.RpcError:
            return refusal_of(lambda: next(call)).reason == "QUEUE_FULL"

    wait_for(is_refused)
    assert server.ask("GetLoad").unread_bytes > 0
    assert len(server.embed(model="embedder", texts=["a"] * 1000)[0]) == 1000
    for call, first in unread:
        embeddings, done = finish_embedding(call, first)
        assert (len(embeddings), done.stop_reason) == (1000, pb.STOP_REASON_COMPLETE)
    wait_for(lambda: not server.ask("GetLoad").unread_bytes)
    assert hog.embed(model="embedder", texts=["a"])[0]


def connected(stack, address, data=b""):
    host, _, port = address.rpartition(":")
    connection = stack.enter_context(socket.create_connection((host, port), PATIENCE))
    connection.sendall(data)
    return connection


def test_silent_connections_are_closed_and_every_port_goes_on(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer hog\r\n".encode()
    logged = len(server.log)
    with ExitStack() as stack:
        silent = [connected(stack, server.host, head * (index % 2)) for index in range(1100)]
        silent += [connected(stack, server.probes) for _ in range(100)]
        slow = connected(stack, server.host, head + b"Content-Length: 9\r\n\r\n{")
        with server.connect() as fresh:
            assert is_served(fresh.with_headers(**OTHER))
        assert (server.probe("/readyz")[0], server.fetch("/health").status) == (200, 200)
        assert psutil.Process(server.process.pid).num_fds() < 700
        assert slow.recv(12) == b"HTTP/1.1 408"
        assert not any(connection.recv(1) for connection in silent[:1100])
    assert len(server.log) - logged < 1000


def test_one_key_cannot_have_every_http_connection(server, root):
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})
    with ExitStack() as stack:
        with held(root / "model"):
            waiting = [stack.enter_context(server.sent(CHAT, body, HOG)) for _ in range(256)]
            wait_for(lambda: sum(server.load()) == 256)
            assert server.fetch("/v1/models", headers=HOG).status == 429
            assert server.fetch("/v1/models", headers=OTHER).status == 200
        assert {connection.getresponse().status for connection in waiting} == {200}
