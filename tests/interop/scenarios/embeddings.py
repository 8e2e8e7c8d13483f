"""Embed, Rerank and Classify."""

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from lastword.v1 import inference_pb2 as pb
from tests.interop.client_driver import failure_in
from tests.interop.relay import Relay, without_done
from tests.support.encoders import WORDS


def test_thousands_of_embeddings_come_in_order(client, server):
    texts = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS[4:], (3000, 3))]
    [line] = client.run(server.address, embed={"texts": texts})
    ours = [ParseDict(embedding, pb.Embedding()) for embedding in line["embeddings"]]
    expected, _ = server.embed(texts=texts)
    assert [embedding.index for embedding in ours] == list(range(3000))
    np.testing.assert_allclose([e.values for e in ours], [e.values for e in expected], atol=1e-4)
    assert ParseDict(line["done"], pb.EmbedDone()).stop_reason == pb.STOP_REASON_COMPLETE


# The first five are cut.
BULK = {"texts": [" ".join(WORDS[4:5] * count) for count in range(10, 0, -1)], "truncate": True}
BULK |= {"max_input_tokens": 7}


def cut_vectors(count, status="UNAVAILABLE", *, done=None, is_old=False):
    """Lets through this many vectors, each in a batch of its own. An old server's batches name no model."""

    def plan(responses, context):
        *batches, last = responses
        for embedding in [each for response in batches for each in response.batch.embeddings][:count]:
            batch = pb.EmbeddingBatch() if is_old else batches[0].batch
            batch.ClearField("embeddings")
            batch.embeddings.append(embedding)
            yield pb.EmbedResponse(batch=batch)
        if done:
            last.done.stop_reason = f"STOP_REASON_{done}"
            yield last
        if status != "OK":
            context.abort(grpc.StatusCode[status], "cut by the relay")

    return plan


def assert_is_undisturbed(lines, server):
    [line] = lines
    assert "embeddings" in line, line
    expected, expected_done = server.embed(**BULK)
    done = ParseDict(line["done"], pb.EmbedDone())
    for ours, theirs in zip(line["embeddings"], expected, strict=True):
        ours = ParseDict(ours, pb.Embedding())
        assert (ours.index, ours.token_count) == (theirs.index, theirs.token_count)
        np.testing.assert_allclose(ours.values, theirs.values, atol=1e-4)
    done.timings.CopyFrom(expected_done.timings)
    assert (done, done.usage.truncated_token_count) == (expected_done, 15)


@pytest.mark.parametrize(
    ("plans", "firsts"),
    [
        pytest.param([cut_vectors(3), cut_vectors(4, "OK")], [3, 7], id="twice"),
        pytest.param([cut_vectors(3, "INTERNAL", done="ERROR")], [3], id="by_a_failed_step"),
        pytest.param([cut_vectors(0, done="SHUTDOWN")], [0], id="by_shutdown_before_any"),
        pytest.param([cut_vectors(10)], [9], id="before_done"),
        pytest.param([cut_vectors(3, is_old=True)], [0], id="with_no_fingerprint"),
        pytest.param([cut_vectors(3, is_old=True, done="SHUTDOWN")], [3], id="with_only_dones_fingerprint"),
    ],
)
def test_a_cut_embed_asks_for_the_rest_under_the_same_fingerprint(client, server, plans, firsts):
    with Relay(server, *plans) as relay:
        assert_is_undisturbed(client.run(relay.address, embed=BULK), server)
    pins = {"model": "embedder", "model_version": 1, "fingerprint": server.models()["embedder"].fingerprint}
    rests = [BULK | pins | {"texts": BULK["texts"][first:]} if first else BULK for first in firsts]
    assert relay.requests == [pb.EmbedRequest(**fields) for fields in (BULK, *rests)]


def test_a_cut_embed_passes_over_a_replica_with_another_model(client, server, spare):
    upstreams = iter([server, spare, spare, server])
    with Relay(lambda _: next(upstreams), cut_vectors(3)) as proxy:
        assert_is_undisturbed(client.run(proxy.address, embed=BULK), server)
    assert [len(request.texts) for request in proxy.requests] == [10, 7, 7, 7]


def test_a_cut_embed_whose_model_is_gone_starts_over_unless_the_caller_pinned_it(client, server, spare):
    def run(fields):
        upstreams = iter([server])
        with Relay(lambda _: next(upstreams, spare), cut_vectors(3)) as proxy:
            return client.run(proxy.address, embed=fields)

    assert_is_undisturbed(run(BULK), spare)
    pinned = BULK | {"fingerprint": server.models()["embedder"].fingerprint}
    assert failure_in(run(pinned)).reason == "FINGERPRINT_MISMATCH"


def test_embeddings_without_done_are_never_a_success(client, server):
    with Relay(server, without_done("OK")) as relay:
        assert failure_in(client.run(relay.address, embed=BULK, max_resumes=0)).code == "UNAVAILABLE"


def test_documents_are_reranked(client, server):
    fields = {"query": WORDS[4], "documents": WORDS[5:9], "top_n": 3}
    [line] = client.run(server.address, rerank=fields)
    ours, expected = ParseDict(line, pb.RerankResponse()), server.rerank(**fields)
    assert [result.index for result in ours.results] == [result.index for result in expected.results]
    refused = failure_in(client.run(server.address, rerank=fields | {"model": "embedder"}))
    assert refused.reason == "UNSUPPORTED_BY_MODEL"


def test_texts_are_classified(client, assorted):
    fields = {"model": "tagger", "texts": ["é a b", "c d e f"]}
    [line] = client.run(assorted.address, classify=fields)
    ours = ParseDict(line, pb.ClassifyResponse())
    assert (ours.results == assorted.classify(**fields).results, bool(ours.results[1].spans)) == (True, True)


def test_sparse_vectors_keep_their_ids_across_a_resume(client, assorted):
    fields = {"model": "splade", "texts": WORDS[4:9], "sparse": True}
    with Relay(assorted, cut_vectors(3)) as relay:
        [line] = client.run(relay.address, embed=fields)
    ours = [ParseDict(each, pb.Embedding()) for each in line["embeddings"]]
    assert (ours, len(relay.requests)) == (assorted.embed(**fields)[0], 2)
