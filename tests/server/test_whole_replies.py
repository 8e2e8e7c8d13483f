"""Results that a front gathers into one reply are in the budget, and a long reply is never held whole."""

import pytest

from lastword.convert.pull import pull
from lastword.rpc.triton.protocol_pb2 import ModelInferRequest
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from tests.support import triton_calls
from tests.support.encoders import write_bert
from tests.support.gateway import events, scripted_body, write_model
from tests.support.server import PATIENCE, refusal_of, wait_for
from tests.support.small_budgets import SMALL_BUDGETS
from tests.support.two_keys import HOG, OTHER, serving_two_keys

CHAT = "/v1/chat/completions"
TEXTS = ["a", "b c", "d e f"] * 5000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("sources")
    write_model(root / "model", is_free=True)
    pull(str(write_bert(sources / "bert")), root / "embedder")
    with serving_two_keys(root, command=SMALL_BUDGETS) as server:
        yield server


@pytest.fixture(autouse=True)
def nothing_is_kept(server):
    yield
    wait_for(lambda: not server.ask("GetLoad").ListFields())


def scored_chat(max_tokens, **settings):
    return scripted_body(
        CHAT, "", max_tokens=max_tokens, logprobs=True, top_logprobs=20, temperature=0, **settings
    )


@pytest.mark.parametrize(
    ("route", "field", "vectors_in"),
    [
        ("/v1/embeddings", "input", lambda reply: [row["embedding"] for row in reply["data"]]),
        ("/api/embed", "input", lambda reply: reply["embeddings"]),
        ("/embedding", "content", lambda reply: [row["embedding"][0] for row in reply]),
        ("/embed", "inputs", lambda reply: reply),
    ],
)
def test_many_vectors_are_encoded_as_they_are_read(server, route, field, vectors_in):
    few, many = (
        server.fetch(route, {"model": "embedder", field: texts}, HOG) for texts in (TEXTS[:30], TEXTS)
    )
    assert ("Content-Length" in few.headers, "Content-Length" in many.headers) == (True, False)
    assert vectors_in(many.json) == vectors_in(few.json) * 500


def test_the_vectors_of_a_reply_that_is_not_read_count_as_unread(server):
    with server.sent(
        "/v1/embeddings", {"model": "embedder", "input": TEXTS}, HOG | {"X-Request-Id": "unread"}
    ):
        wait_for(lambda: server.ask("GetLoad").unread_bytes > 4 * 16 * len(TEXTS))
    server.wait_for_log("id=unread .*outcome=CANCELLED")


def test_a_long_reply_has_every_choice_and_score(server):
    choices = server.ok(CHAT, scored_chat(300, n=3), HOG)["choices"]
    [short] = server.ok(CHAT, scored_chat(1), HOG)["choices"]
    assert [choice["index"] for choice in choices] == [0, 1, 2]
    assert [choice["logprobs"]["content"] for choice in choices] == [short["logprobs"]["content"] * 300] * 3


def test_a_streamed_response_ends_with_all_its_scores(server):
    settings = {"top_logprobs": 20, "include": ["message.output_text.logprobs"], "temperature": 0}
    body = scripted_body("/v1/responses", "", max_tokens=1000, stream=True, **settings)
    with server.sent("/v1/responses", body, HOG) as connection:
        *earlier, last = events(connection.getresponse())
    streamed = [
        score for each in earlier if each["type"].endswith("text.delta") for score in each["logprobs"]
    ]
    assert (last["response"]["output"][0]["content"][0]["logprobs"], len(streamed)) == (streamed, 1000)


def test_too_many_scores_for_one_reply_are_refused_but_can_be_streamed(server):
    reply = server.fetch(CHAT, scored_chat(5000, n=4), HOG | {"X-Request-Id": "many"})
    assert (reply.status, "ask for fewer, or stream" in reply.complaint) == (400, True)
    server.wait_for_log(r"id=many\.\d .*outcome=REFUSED")
    with server.sent(CHAT, scored_chat(2500, n=4, stream=True), HOG) as connection:
        *_, last, _ = connection.getresponse().read().split(b"\n\n")
    assert last == b"data: [DONE]"


def test_too_many_scores_for_one_tensor_are_refused_and_logged_as_that(server):
    settings = {"max_tokens": 5000, "logprobs": 20, "temperature": 0}
    request = triton_calls.request(fields={"id": "scored"}, settings=settings, return_logprobs=True)
    assert "ask for fewer" in refusal_of(lambda: triton_calls.infer(server, request, server.metadata)).message
    server.wait_for_log("id=scored .*outcome=REFUSED reason=INVALID_FIELD field=logprobs")


def test_whole_answers_that_outgrow_their_keys_share_are_pushed_back_and_one_is_served(server):
    with (
        server.sent(CHAT, scored_chat(6500), HOG) as first,
        server.sent(CHAT, scored_chat(6500), HOG) as second,
    ):
        assert sorted(each.getresponse().status for each in (first, second)) == [200, 429]
    server.wait_for_log("method=Generate model=model .*outcome=REFUSED reason=QUEUE_FULL")


def test_tritons_vectors_count_too(server):
    texts = {"bytes_contents": [text.encode() for text in TEXTS]}
    tensor = {"name": "text_input", "datatype": "BYTES", "shape": [len(TEXTS)], "contents": texts}
    request, stub = (
        ModelInferRequest(model_name="embedder", inputs=[tensor]),
        GRPCInferenceServiceStub(server.channel),
    )
    call = stub.ModelInfer.future(request, PATIENCE, server.metadata)
    wait_for(lambda: (load := server.ask("GetLoad")).running_request_count and load.unread_bytes > 300_000)
    assert call.result().outputs[0].shape == [len(TEXTS), 16]


def test_tokens_that_are_not_read_count_too_and_a_batch_of_texts_is_bounded(server):
    with server.sent("/tokenize", {"model": "model", "content": "1" * 400_000, "with_pieces": True}, HOG):
        wait_for(lambda: server.ask("GetLoad").unread_bytes > 2_500_000)
    reply = server.fetch("/models/model/tokenize", {"inputs": ["1" * 800_000] * 3}, OTHER)
    assert "at most 2,097,152 bytes" in reply.complaint
