"""A fault at any place where a stream's events are made or delivered ends that stream, and no other."""

import http.client
import re
import struct
from contextlib import contextmanager

import pytest

from lastword.convert.pull import pull
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from lastword.v1 import inference_pb2 as pb
from tests.support.encoders import write_bert
from tests.support.faulty_server import FAULTY, MESSAGE
from tests.support.gateway import ONE_OF_EACH_DIALECT, Gateway, events, raw, scripted_body, write_model
from tests.support.scripted import FAIL, held, script
from tests.support.server import PATIENCE, finish, finish_embedding, refusal_of, wait_for
from tests.support.smollm import APPLE, EOS, HELLO, WORLD

ANSWER = [HELLO, WORLD, APPLE] * 10
TEXTS = ["a b c", "d e", "f"] * 100  # several steps' worth


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("faults"), tmp_path_factory.mktemp("sources")
    write_model(root / "model", can_speculate=True)
    pull(str(write_bert(sources / "bert")), root / "embedder")
    pull(str(write_bert(sources / "cross", cross=True)), root / "reranker")
    return root


@pytest.fixture(scope="module")
def server(root):
    with Gateway(root, "--threads", 1, command=FAULTY) as server:
        yield server
        assert (server.status(), server.load()) == ("SERVING", (0, 0))


@contextmanager
def beside_a_bystander(server, root):
    """The calls that the block starts share their steps with one that must come out whole."""
    with held(root / "model"):
        bystander = server.call(prompt_token_ids=script(*ANSWER, EOS))
        started = next(bystander)
        yield
        wait_for(lambda: server.load() == (1, 1))
    answer = finish(bystander, started)
    assert (answer.ids, answer.reason) == (ANSWER, "EOS")


def logged_outcome(server, request_id):
    return server.wait_for_log(rf"id={re.escape(request_id)} .*outcome=(\w+)")[1]


@pytest.mark.parametrize(
    "place",
    [
        "Sequence.catch_up:0",
        "Scheduler._find_room:0",
        "Sequence.advance:0",
        "Sequence.advance:5",
        "AnswerStream.receive:0",
        "AnswerStream._add:5",
        "AnswerStream._wind_up:0",
        "AnswerStream._take:1",
        "AnswerStream._done:0",
        "Context.write:1",
    ],
)
def test_an_answer_ends_with_error_and_holds_what_was_sent(server, root, place):
    with beside_a_bystander(server, root):
        call = server.with_headers(fault=place).call(request_id=place, prompt_token_ids=script(*ANSWER, EOS))
    answer = finish(call)
    assert (answer.reason, MESSAGE in answer.done.error) == ("ERROR", True)
    assert answer.ids == ANSWER[: len(answer.ids)]
    assert logged_outcome(server, place) == "ERROR"


def test_an_answer_goes_on_without_a_drafter_that_fails(server, root):
    with beside_a_bystander(server, root):
        call = server.call(request_id="NgramDrafter._matcher_of:1", prompt_token_ids=script(*ANSWER, EOS))
    answer = finish(call)
    assert (answer.ids, answer.reason) == (ANSWER, "EOS")
    server.wait_for_log(f"model goes on .* without one of its drafters.*{MESSAGE}")


def test_a_resumed_answer_that_fails_still_holds_its_beginning(server):
    fields = {"prompt_token_ids": script(*ANSWER, EOS), "sampling": {"seed": 1}}
    first = server.generate(max_tokens=2, **fields)
    resume = {
        "token_ids": first.ids,
        "text_byte_count": len(first.text),
        "fingerprint": first.started.fingerprint,
    }
    call = server.call(request_id="AnswerStream._done:0/resumed", resume=resume, **fields)
    answer = finish(call, ids=first.ids, text=first.text)
    assert (answer.ids, answer.reason) == (ANSWER, "ERROR")


def test_a_fault_before_the_first_message_is_a_status(server):
    refused = server.refusal(request_id="AnswerStream._take:0", prompt="Hi")
    assert (refused.code, refused.reason) == ("INTERNAL", "STEP_FAILED")


def test_a_step_that_the_model_fails_ends_only_the_sequence_that_it_failed_on(server, root):
    with beside_a_bystander(server, root):
        call = server.call(prompt_token_ids=script(WORLD, FAIL))
    answer = finish(call)
    assert (answer.ids, answer.reason) == ([WORLD], "ERROR")


@pytest.mark.parametrize("place", ["Metrics.call_ended:0", "RequestLog.call_ended:0"])
def test_an_observers_fault_ends_nothing(server, root, place):
    with beside_a_bystander(server, root):
        call = server.call(request_id=place, prompt_token_ids=script(WORLD, EOS))
    assert finish(call).reason == "EOS"
    server.wait_for_log(f"{place.partition('.')[0]} failed")


IN_THE_ENGINE = ("Job.__init__:0", "Job.candidates:0", "EmbeddingEngine._result:150", "Job.record:1")


@pytest.mark.parametrize(
    "place",
    [
        *IN_THE_ENGINE,
        *(f"VectorStream.{method}:0" for method in ("receive", "_add", "_wind_up", "_take", "_done")),
        "Context.write:0",
    ],
)
def test_an_embedding_ends_with_error(server, place):
    bystander = server.embed_call(texts=TEXTS * 3)
    _, done = server.with_headers(fault=place).embed(request_id=place, texts=TEXTS)
    assert (done.stop_reason, MESSAGE in done.error) == (pb.STOP_REASON_ERROR, True)
    embeddings, done = finish_embedding(bystander)
    assert (len(embeddings), done.stop_reason) == (len(TEXTS) * 3, pb.STOP_REASON_COMPLETE)


@pytest.mark.parametrize("place", [*IN_THE_ENGINE, "ScoreStream._add:0", "ScoreStream._done:0"])
def test_a_reranking_fails_with_internal(server, place):
    bystander = server.inference.Rerank.future(pb.RerankRequest(query="a", documents=TEXTS), PATIENCE)
    request_id = f"{place}/rerank"
    refused = refusal_of(lambda: server.rerank(request_id=request_id, query="a", documents=TEXTS))
    assert (refused.code, MESSAGE in refused.message) == ("INTERNAL", True)
    assert (len(bystander.result().results), logged_outcome(server, request_id)) == (len(TEXTS), "ERROR")


@pytest.mark.parametrize("route", ONE_OF_EACH_DIALECT)
def test_a_fault_in_writing_http_is_an_error_event_or_a_500(server, route):
    streamed, whole = f"generation._frames:1{route}", f"Exchange.build_reply:0{route}"
    body = scripted_body(route, "", max_tokens=5)
    with server.sent(route, body | {"stream": True}, {"X-Request-Id": streamed}) as connection:
        *_, last = events(connection.getresponse())
    assert last["lastword"] == {"reason": "STEP_FAILED"}
    assert server.fetch(route, body, {"X-Request-Id": whole}).status == 500
    assert [logged_outcome(server, request_id) for request_id in (streamed, whole)] == ["ERROR"] * 2


def test_a_fault_after_the_start_of_a_long_reply_cuts_its_body(server):
    route, request_id = "/v1/chat/completions", "Exchange.take:1"
    body = scripted_body(route, "", max_tokens=1000, n=8, logprobs=True, top_logprobs=20)
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        server.fetch(route, body, {"X-Request-Id": f"{request_id}/"})
    assert logged_outcome(server, f"{request_id}/.0") == "ERROR"


def test_a_fault_in_writing_tritons_reply_is_internal(server):
    prompt = raw("■").encode()
    proto = triton.ModelInferRequest(
        model_name="model",
        id="Generation._response:0",
        inputs=[{"name": "text_input", "datatype": "BYTES", "shape": [1]}],
        raw_input_contents=[struct.pack("<I", len(prompt)) + prompt],
    )
    stub = GRPCInferenceServiceStub(server.channel)
    assert refusal_of(lambda: stub.ModelInfer(proto, PATIENCE)).code == "INTERNAL"
    [message] = stub.ModelStreamInfer(iter([proto]), PATIENCE)
    assert "INTERNAL" in message.error_message
