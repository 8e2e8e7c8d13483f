"""Which sources are encoders, and what building one leaves or says."""

import numpy as np
import pytest

from lastword.convert.graph_writer import DATA_FILE
from lastword.convert.pull import is_encoder
from lastword.convert.sources import Folder
from lastword.core.errors import ModelError
from tests.support.encoders import Embedder, bert_tensors, build, write_bert, write_json, write_modules

TEXTS = ["a b c", "j"]


@pytest.fixture
def source(tmp_path):
    return write_bert(tmp_path / "source")


@pytest.mark.parametrize(
    ("config", "has_modules", "expected"),
    [
        ({"model_type": "bert"}, False, True),
        ({"model_type": "mpnet", "architectures": ["MPNetForMaskedLM"]}, False, True),
        ({"model_type": "novel"}, True, True),
        ({"model_type": "novel", "architectures": ["NovelForSequenceClassification"]}, False, True),
        ({"model_type": "llama"}, False, False),
        ({"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}, True, False),
    ],
)
def test_encoders_are_told_from_decoders(tmp_path, config, has_modules, expected):
    write_json(tmp_path / "config.json", config)
    if has_modules:
        write_modules(tmp_path)
    assert is_encoder(Folder(tmp_path)) is expected


def test_the_names_in_an_old_checkpoint_are_understood(source, tmp_path):
    old = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in bert_tensors().items()
    }
    sources = (source, write_bert(tmp_path / "old", tensors=old))
    np.testing.assert_array_equal(*(Embedder(build(path, path / "1")).embed(TEXTS) for path in sources))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2e-3), ("int8", 5e-2)])
def test_smaller_precisions_stay_close(source, precision, tolerance):
    exact, small = (Embedder(build(source, source / name, name)).embed(TEXTS) for name in ("fp32", precision))
    assert 0 < np.abs(exact - small).max() < tolerance


@pytest.mark.parametrize("cross", [False, True])
@pytest.mark.parametrize(
    ("matrix", "factor", "expected"),
    [
        ("encoder.layer.0.output.dense", 1, "fp16"),
        ("encoder.layer.0.output.dense", 0, "fp16"),
        ("encoder.layer.0.output.dense", 1e6, "fp32"),
        ("embeddings.word_embeddings", -1e6, "fp32"),
        ("embeddings.word_embeddings", 1e-6, "fp32"),
    ],
)
def test_the_default_is_fp16_unless_that_cannot_hold_the_weights(tmp_path, cross, matrix, factor, expected):
    tensors = bert_tensors() | {"embeddings.position_ids": np.arange(24)[None]}
    tensors[f"{matrix}.weight"] *= factor
    source = write_bert(tmp_path / "source", tensors=tensors, cross=cross)
    default, named = build(source, tmp_path / "1", None), build(source, tmp_path / "2", expected)
    assert (default / DATA_FILE).read_bytes() == (named / DATA_FILE).read_bytes()


def test_fp16_is_refused_for_weights_that_would_overflow(tmp_path):
    tensors = bert_tensors()
    tensors["encoder.layer.0.output.dense.weight"][3, 3] = -7e4
    with pytest.raises(ModelError, match=r"output\.dense has weights too large for fp16"):
        build(write_bert(tmp_path / "source", tensors=tensors), tmp_path / "1", "fp16")


def test_a_ready_graph_is_taken_with_its_weights_and_modules(source, tmp_path):
    write_modules(source, ("Pooling", {"pooling_mode": "cls"}), ("Normalize", None))
    expected = Embedder(build(source, source / "onnx")).embed(TEXTS)
    (source / "model.safetensors").unlink()
    np.testing.assert_array_equal(Embedder(build(source, tmp_path / "1", None)).embed(TEXTS), expected)
    with pytest.raises(ModelError, match=r"has no ONNX file at int8.*pull it as fp32"):
        build(source, tmp_path / "2", "int8")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"), (b"\x08\x07\x3a\xff", "cut short")],
)
def test_a_damaged_ready_graph_is_named(source, tmp_path, content, complaint):
    (source / "model.safetensors").unlink()
    (source / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"model.onnx is .*{complaint}"):
        build(source, tmp_path / "1")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"is_decoder": True}, "is_decoder"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "auto_map"),
        ({"num_attention_heads": 3}, "must divide hidden_size"),
        ({"num_hidden_layers": 2}, r"no tensor encoder\.layer\.1"),
        ({"cross": True, "id2label": {"0": "no", "1": "yes"}}, r"classifier\.weight is \[1, 16\]"),
    ],
)
def test_a_setting_that_we_do_not_implement_is_named(tmp_path, settings, complaint):
    with pytest.raises(ModelError, match=complaint):
        build(write_bert(tmp_path / "source", **settings), tmp_path / "1")


def test_int4_is_refused(source, tmp_path):
    with pytest.raises(ModelError, match="cannot be int4: choose one of fp32, fp16, int8"):
        build(source, tmp_path / "1", "int4")


def test_a_missing_tokenizer_comes_with_its_remedy(source, tmp_path):
    (source / "tokenizer.json").unlink()
    with pytest.raises(ModelError, match=r"has no tokenizer\.json: write it with"):
        build(source, tmp_path / "1")


def test_a_module_cannot_write_outside_the_version(source, tmp_path):
    write_json(source / "modules.json", [{"type": "sentence_transformers.models.Dense", "path": "../source"}])
    with pytest.raises(ModelError, match="outside the model's folder"):
        build(source, tmp_path / "model/1")
    assert not (tmp_path / "model/source").exists()
