"""Classify, sparse vectors and decoders without a head. tests/interop compares them with the originals."""

import io
import json

import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceStub
from lastword.v1 import inference_pb2 as pb
from lastword.v1 import models_pb2
from tests.support import heads
from tests.support.encoders import WORDS
from tests.support.server import PATIENCE, Server, refusal_of, run_lastword

TEXTS = ["a b c", "", "j", "d é f 猫 h i j a b c d e f"]
LONG = "a b " * 20

WRITERS = {
    "moods": heads.write_classifier,
    "topics": lambda folder: heads.write_classifier(folder, problem_type="multi_label_classification"),
    "rating": lambda folder: heads.write_classifier(folder, ["stars"], problem_type="regression"),
    "many": lambda folder: heads.write_classifier(folder, [f"label {n}" for n in range(100)]),
    "tagger": heads.write_tagger,
    "splade": heads.write_splade,
    "embedder": heads.write_decoder_embedder,
    "judge": heads.write_decoder_reranker,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("heads"), tmp_path_factory.mktemp("sources")
    for name, write in WRITERS.items():
        pull(str(write(sources / name)), root / name)
    # The reranker's weights and template, as a language model.
    (sources / "judge/modules.json").unlink()
    pull(str(sources / "judge"), root / "talker", precision="fp32")
    with Server("--model-repository", root, "--log-format", "json") as server:
        yield server


def scores(server, model, **fields):
    results = server.classify(model=model, **{"texts": TEXTS} | fields).results
    return np.array([[label.score for label in result.labels] for result in results])


def test_each_model_lists_its_tasks_and_refuses_the_others(server):
    models = server.models()
    tasks = {name: [models_pb2.Task.Name(task)[5:] for task in model.tasks] for name, model in models.items()}
    assert tasks == dict.fromkeys(("moods", "topics", "many", "tagger"), ["CLASSIFY"]) | {  # noqa: RUF024
        "rating": ["RERANK", "CLASSIFY"],
        "judge": ["RERANK", "CLASSIFY"],
        "splade": ["EMBED"],
        "embedder": ["EMBED"],
        "talker": ["GENERATE"],
    }
    assert (models["moods"].labels, models["tagger"].labels) == (list(heads.MOODS), list(heads.TAGS))
    assert (models["splade"].sparse, models["splade"].embedding_dimensions) == (True, len(WORDS))
    embedder = models["embedder"]
    assert (embedder.sparse, embedder.pooling, embedder.context_length) == (False, "last", 100)

    refusals = {
        "splade cannot classify; it can embed": lambda: server.classify(model="splade", texts=["a"]),
        "moods cannot rerank; it can classify": lambda: server.rerank(
            model="moods", query="a", documents=["b"]
        ),
        "embedder cannot generate; it can embed": lambda: server.generate(model="embedder", prompt="a"),
        "splade gives only sparse vectors: set sparse": lambda: server.embed(model="splade", texts=["a"]),
        "embedder gives only dense vectors: leave out sparse": (
            lambda: server.embed(model="embedder", texts=["a"], sparse=True)
        ),
    }
    for message, attempt in refusals.items():
        assert ((refused := refusal_of(attempt)).reason, refused.message) == ("UNSUPPORTED_BY_MODEL", message)


def test_an_empty_name_passes_over_rerankers(server):
    assert refusal_of(lambda: server.classify(texts=["a"])).message.endswith("many, moods, tagger, topics")


def test_each_kind_of_head_has_its_own_activation(server):
    logits = scores(server, "moods", raw_scores=True)
    assert (np.diff(logits) < 0).all()
    assert logits.min() < 0
    np.testing.assert_allclose(scores(server, "moods").sum(axis=1), 1, atol=1e-6)
    # The same weights, but each label is judged alone.
    assert ((scores(server, "topics") > 0.5) == (logits > 0)).all()
    assert np.abs(scores(server, "topics").sum(axis=1) - 1).max() > 0.1
    assert scores(server, "rating").tolist() == scores(server, "rating", raw_scores=True).tolist()
    assert scores(server, "moods", top_n=1).tolist() == scores(server, "moods")[:, :1].tolist()


@pytest.mark.parametrize("model", ["moods", "tagger", "judge"])
def test_a_result_has_the_same_bits_alone_and_in_a_batch(server, model):
    together = server.classify(model=model, texts=TEXTS * 80)
    alone = [server.classify(model=model, texts=[text]).results[0] for text in TEXTS]
    assert list(together.results) == alone * 80
    assert together.usage.prompt_token_count == 80 * sum(result.token_count for result in alone)
    assert (together.model, together.model_version) == (model, 1)


@pytest.mark.parametrize("model", ["rating", "judge"])
def test_pairs_are_read_as_rerank_reads_them_and_mix_with_single_texts(server, model):
    mixed = scores(server, model, texts=["a b"] * 3, text_pairs=["", "c d", ""], raw_scores=True).ravel()
    [ranked] = server.rerank(model=model, query="a b", documents=["c d"], raw_scores=True).results
    [[alone]] = scores(server, model, texts=["a b"], raw_scores=True)
    assert mixed.tolist() == [alone, ranked.score, alone]
    assert alone != ranked.score


def test_spans_are_whole_words_in_bytes(server):
    [result] = server.classify(model="tagger", texts=[TEXTS[-1]]).results
    data = TEXTS[-1].encode()
    assert result.spans
    assert not result.labels
    for span in result.spans:
        assert f" {data[span.start : span.end].decode()} " in f" {TEXTS[-1]} "
        assert span.label in ("PER", "LOC")
        assert 0 < span.score <= 1
    [raw] = server.classify(model="tagger", texts=[TEXTS[-1]], raw_scores=True).results
    assert [span.end for span in raw.spans] == [span.end for span in result.spans]
    assert raw != result


@pytest.mark.parametrize("model", ["moods", "tagger"])
def test_a_long_text_is_refused_or_cut_and_flagged(server, model):
    refused = refusal_of(lambda: server.classify(model=model, texts=["a", LONG]))
    assert (refused.reason, refused.field) == ("PROMPT_TOO_LONG", "texts[1]")
    assert "42 tokens, and the model takes 24" in refused.message
    cut, whole = server.classify(model=model, texts=[LONG, "a b " * 11], truncate=True).results
    assert (cut.truncated, cut.truncated_token_count, cut.token_count, whole.truncated) == (
        True,
        18,
        24,
        False,
    )
    assert (cut.labels, cut.spans) == (whole.labels, whole.spans)
    assert (
        server.classify(model=model, texts=[LONG], truncate=True, max_input_tokens=5).results[0].token_count
        == 5
    )


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"texts": []}, "texts"),
        ({"top_n": 0}, "top_n"),
        ({"text_pairs": ["a", "b"]}, "text_pairs"),
        ({"text_pairs": [LONG]}, "texts[0]"),
        ({"text_pairs": ["b"], "max_input_tokens": 4}, "max_input_tokens"),
        ({"model": "many", "texts": ["a"] * 2000}, "texts"),
        ({"model": "tagger", "text_pairs": ["b"]}, "text_pairs"),
        ({"model": "tagger", "top_n": 1}, "top_n"),
    ],
)
def test_a_bad_request_names_its_field(server, fields, field):
    assert refusal_of(lambda: server.classify(**{"model": "moods", "texts": ["a"]} | fields)).field == field


def test_a_sparse_vector_has_only_what_is_not_zero(server):
    embeddings, _ = server.embed(model="splade", texts=TEXTS, sparse=True)
    for text, embedding in zip(TEXTS, embeddings, strict=True):
        assert 0 < len(embedding.values) == len(embedding.token_ids) < len(WORDS)
        assert min(embedding.values) > 0
        assert embedding.token_ids == sorted(set(embedding.token_ids))
        assert server.embed(model="splade", texts=[text], sparse=True)[0][0].values == embedding.values
    [unit], _ = server.embed(model="splade", texts=["a"], sparse=True, normalize=True)
    assert np.linalg.norm(unit.values) == pytest.approx(1)
    cut = refusal_of(lambda: server.embed(model="splade", texts=["a"], sparse=True, dimensions=3))
    assert cut.field == "dimensions"


def test_the_command_line_writes_sparse_vectors(server):
    command = ("embed", "--address", server.address, "--model", "splade")
    assert "give --sparse" in run_lastword(*command, input="a b").stderr
    assert "leave out --sparse" in run_lastword(*command[:-1], "embedder", "--sparse", input="a").stderr
    written = json.loads(run_lastword(*command, "--sparse", input="a b").stdout)
    [embedding], _ = server.embed(model="splade", texts=["a b"], sparse=True)
    assert written["token_ids"] == embedding.token_ids
    assert np.float32(written["embedding"]).tolist() == embedding.values


def test_a_decoder_embeds_as_its_own_files_say(server):
    [prompted], _ = server.embed(model="embedder", texts=["the cat"], prompt_name="query")
    [spelt], done = server.embed(model="embedder", texts=["find the cat"])
    assert prompted.values == spelt.values
    assert np.linalg.norm(spelt.values) == pytest.approx(1)
    assert done.fingerprint == server.models()["embedder"].fingerprint


def test_a_decoders_score_is_the_log_odds_of_yes_and_no_after_its_template(server):
    [ranked] = server.rerank(model="judge", query="the cat", documents=["a hat"], raw_scores=True).results
    prompt = server.prompt_ids(model="talker", text="<s>query the cat</s><s>document a hat</s><s>answer")[1:]
    yes, no = (
        server.generate(model="talker", prompt_token_ids=[*prompt, word], prompt_logprobs=0, max_tokens=0)
        .prompt_logprobs[-1]
        .logprob
        for word in (heads.YES, heads.NO)
    )
    assert ranked.score == pytest.approx(yes - no, abs=5e-3)


def test_a_templated_pair_loses_its_documents_end_and_keeps_the_templates(server):
    def rerank(document, query="the", **fields):
        return server.rerank(model="judge", query=query, documents=[document], raw_scores=True, **fields)

    whole = rerank("cat cat cat")
    limit = whole.usage.prompt_token_count
    assert refusal_of(lambda: rerank("cat cat cat cat", max_input_tokens=limit)).field == "documents[0]"
    for fields in ({"truncate": True, "max_input_tokens": limit}, {"max_document_tokens": 3}):
        cut = rerank("cat cat cat cat cat", **fields)
        assert (cut.results, cut.usage.truncated_token_count) == (whole.results, 2)

    assert refusal_of(lambda: rerank("cat", "the " * 200)).field == "query"
    one, other = (rerank(document, "the " * 200, truncate=True) for document in ("cat", "dog"))
    assert one.results != other.results
    assert one.usage.truncated_token_count > 100
    # A document cannot close its own turn.
    assert rerank("</s>").usage.prompt_token_count > rerank("").usage.prompt_token_count + 2


def test_a_cross_encoders_documents_can_be_cut_first(server):
    cut = server.rerank(model="rating", query="a", documents=[LONG, "a"], max_document_tokens=3)
    assert cut.results == server.rerank(model="rating", query="a", documents=["a b a", "a"]).results
    assert cut.usage.truncated_token_count == 37


def test_a_call_is_logged_and_counted(server):
    server.classify(model="many", texts=["a b"], request_id="mood-1")
    server.wait_for_log("mood-1")
    [line] = [json.loads(line) for line in server.log.splitlines() if "mood-1" in line]
    assert (line["method"], line["outcome"], line["model"]) == ("Classify", "COMPLETE", "many")
    assert server.metric("lastword_requests_total", model="many", method="Classify") == 1


def infer(server, model, *outputs, pairs=(), **parameters):
    """Through Triton's protocol. Gives the one output's shape, and its numbers or strings."""
    request = triton.ModelInferRequest(model_name=model, outputs=outputs, parameters=parameters)
    for name, texts in (("text_input", TEXTS), ("text_pair", pairs))[: 1 + bool(pairs)]:
        contents = {"bytes_contents": map(str.encode, texts)}
        request.inputs.add(name=name, datatype="BYTES", shape=[len(texts)], contents=contents)
    response = GRPCInferenceServiceStub(server.channel).ModelInfer(request, PATIENCE)
    [output], [raw] = response.outputs, response.raw_output_contents
    if output.datatype == "FP32":
        return output.shape, np.frombuffer(raw, "<f4").tolist()
    stream = io.BytesIO(raw)
    return output.shape, [
        stream.read(int.from_bytes(size, "little")).decode() for size in iter(lambda: stream.read(4), b"")
    ]


def test_triton_gives_scores_in_the_labels_order_or_the_best_classes(server):
    pairs = ["b"] * len(TEXTS)
    results = server.classify(model="moods", texts=TEXTS, text_pairs=pairs, raw_scores=True).results
    by_name = [{label.label: label.score for label in result.labels} for result in results]
    in_order = [row[name] for row in by_name for name in heads.MOODS]
    assert infer(server, "moods", pairs=pairs, raw_scores={"bool_param": True}) == ([4, 3], in_order)

    shape, classes = infer(
        server, "moods", {"name": "scores", "parameters": {"classification": {"int64_param": 2}}}
    )
    best = [
        label
        for result in server.classify(model="moods", texts=TEXTS, top_n=2).results
        for label in result.labels
    ]
    assert shape == [4, 2]
    assert classes == [f"{each.score:.6f}:{heads.MOODS.index(each.label)}:{each.label}" for each in best]
    assert refusal_of(lambda: infer(server, "moods", {"name": "spans"})).field == "outputs"
    assert "it can embed" in refusal_of(lambda: infer(server, "splade", {"name": "scores"})).message


def test_triton_gives_spans_and_sparse_vectors_as_json(server):
    spans = [[pb.Span(**span) for span in json.loads(row)] for row in infer(server, "tagger")[1]]
    assert spans == [result.spans for result in server.classify(model="tagger", texts=TEXTS).results]
    embeddings, _ = server.embed(model="splade", texts=TEXTS, sparse=True)
    entries = [dict(zip(map(str, each.token_ids), each.values, strict=True)) for each in embeddings]
    for outputs in ([], [{"name": "sparse_embedding"}]):
        assert list(map(json.loads, infer(server, "splade", *outputs)[1])) == entries

    stub = GRPCInferenceServiceStub(server.channel)
    firsts = (
        stub.ModelMetadata(triton.ModelMetadataRequest(name=name)).outputs[0]
        for name in ("moods", "tagger", "splade")
    )
    assert {each.name: each.shape for each in firsts} == {
        "scores": [-1, 3],
        "spans": [-1],
        "sparse_embedding": [-1],
    }
