"""sentence-transformers' files. tests/interop compares the same settings with that library."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from lastword.core.errors import ModelError, Refusal
from lastword.repository.embedding_settings import embedding_files
from tests.support.encoders import TINY_BERT, WIDTH, Embedder, build, write_bert, write_json, write_modules

MEAN = ("Pooling", {"pooling_mode_mean_tokens": True})
DENSE = {"in_features": WIDTH, "out_features": 3, "activation_function": "torch.nn.modules.activation.Tanh"}
SIGMOID, IDENTITY = "torch.nn.modules.activation.Sigmoid", "torch.nn.modules.linear.Identity"


@pytest.fixture
def folder(tmp_path):
    return build(write_bert(tmp_path / "source"), tmp_path / "1")


def states_and_vector(folder, **overrides):
    embedder = Embedder(folder, **overrides)
    [text] = embedder.inputs.texts(["a b c"])
    return embedder.encoder.run([text.token_ids])[0], embedder.embed(["a b c"])[0]


def test_with_no_files_the_vector_is_a_plain_mean(folder):
    states, vector = states_and_vector(folder)
    assert vector == pytest.approx(states.mean(axis=0))


@pytest.mark.parametrize(
    "config",
    [
        {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        {"pooling_mode": ["cls", "max"]},
    ],
)
def test_declared_poolings_are_joined_and_config_pbtxt_overrides_them(folder, config):
    write_modules(folder, ("Pooling", config))
    states, vector = states_and_vector(folder)
    assert vector.tolist() == [*states[0], *states.max(axis=0)]
    assert states_and_vector(folder, pooling="last_token")[1].tolist() == states[-1].tolist()


def test_a_dense_module_is_applied_before_normalising(folder):
    write_modules(folder, MEAN, ("Dense", DENSE), ("Normalize", None))
    weights, bias = np.eye(3, WIDTH, 1, dtype=np.float32), np.float32([1, 0, -1])
    save_file({"linear.weight": weights, "linear.bias": bias}, folder / "2_Dense/model.safetensors")
    states, vector = states_and_vector(folder)
    expected = np.tanh(states.mean(axis=0)[1:4] + bias)
    assert vector == pytest.approx(expected / np.linalg.norm(expected))
    assert folder / "2_Dense/model.safetensors" in embedding_files(folder)


def test_prompts_and_lower_casing_apply(folder):
    write_json(folder / "sentence_bert_config.json", {"do_lower_case": True})
    prompts = {"prompts": {"query": "Query: ", "document": "a "}, "default_prompt_name": "query"}
    write_json(folder / "config_sentence_transformers.json", prompts)
    inputs = Embedder(folder, prompts={"document": "b "}).inputs
    assert tuple(inputs.texts(["C"])[0].token_ids) == (0, 4, 5, 8, 2)
    assert tuple(inputs.texts(["C"], prompt_name="document")[0].token_ids) == (0, 7, 8, 2)


def test_a_token_past_the_end_of_the_table_is_refused_before_it_can_fail_a_step(folder):
    write_json(folder / "config.json", TINY_BERT | {"vocab_size": 15})
    with pytest.raises(Refusal, match=r"texts\[1\] has the token 'j', which the model lacks"):
        Embedder(folder).inputs.texts(["i", "a j"])


def test_the_length_limit_comes_from_the_most_specific_source(folder):
    def limit(**overrides):
        return Embedder(folder, **overrides).inputs.context_length

    write_json(folder / "tokenizer_config.json", {"model_max_length": int(1e30)})
    assert limit() == 24
    write_json(folder / "config.json", TINY_BERT | {"model_type": "roberta"})
    assert limit() == 22
    write_json(folder / "tokenizer_config.json", {"model_max_length": 10})
    assert limit() == 10
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 12})
    assert (limit(), limit(context_length=20)) == (12, 20)


def test_a_score_goes_through_the_activation_that_the_newest_file_names(tmp_path):
    folder = build(write_bert(tmp_path / "source", cross=True), tmp_path / "1")

    def score(**settings):
        write_json(folder / "config.json", TINY_BERT | settings)
        return Embedder(folder).rerank("a", ["b c"])[0]

    old = {"sbert_ce_default_activation_function": IDENTITY}
    logit = score(**old)
    assert score() == pytest.approx(1 / (1 + np.exp(-logit)))
    assert score(**old, sentence_transformers={"activation_fn": SIGMOID}) == score()
    write_json(folder / "config_sentence_transformers.json", {"activation_fn": IDENTITY})
    assert score(sentence_transformers={"activation_fn": SIGMOID}) == logit
    with pytest.raises(ModelError, match="sets pooling, but this model has a head"):
        Embedder(folder, pooling="mean")


@pytest.mark.parametrize(
    ("modules", "complaint"),
    [
        ([MEAN, ("LayerNorm", {})], "has a LayerNorm module"),
        ([("WeightedLayerPooling", {}), MEAN], "has a WeightedLayerPooling module"),
        ([("Pooling", None)], "is missing, and the Pooling module needs it"),
        ([("Pooling", {"pooling_mode": "median"})], "the pooling 'median': choose one of cls"),
        ([MEAN, ("Dense", DENSE)], r"Dense module in .* has no model\.safetensors"),
        ([MEAN, ("Dense", DENSE | {"in_features": 5})], "this Dense module is given 16 values"),
        ([MEAN, ("Dense", DENSE | {"use_residual": True})], "use_residual"),
    ],
)
def test_a_module_that_cannot_be_applied_is_named(folder, modules, complaint):
    write_modules(folder, *modules)
    with pytest.raises(ModelError, match=complaint):
        Embedder(folder)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("modules.json", {"type": 1}, "must hold a JSON list of modules"),
        ("modules.json", [{"type": "custom.Transformer", "path": ""}], r"starts with the module custom\."),
        (
            "sentence_bert_config.json",
            {"max_seq_length": "long"},
            "max_seq_length .* whole number, 1 or more",
        ),
        ("sentence_bert_config.json", {"query_length": 32}, "query_length .* does not implement"),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "no such prompt"),
        ("config_sentence_transformers.json", {"prompts": ["query"]}, "sets prompts to"),
        ("config_sentence_transformers.json", {"model_type": "MultiVectorEncoder"}, "MultiVectorEncoder"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("config.json", {}, "set context_length"),
    ],
)
def test_a_bad_file_is_named(folder, file, content, complaint):
    write_json(folder / file, content)
    with pytest.raises(ModelError, match=complaint):
        Embedder(folder)


@pytest.mark.parametrize(("length", "complaint"), [(25, "only 24 positions"), (2, "must be over 2")])
def test_an_impossible_context_length_is_refused(folder, length, complaint):
    with pytest.raises(ModelError, match=complaint):
        Embedder(folder, context_length=length)
