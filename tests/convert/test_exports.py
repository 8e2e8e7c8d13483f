"""Decoders that we do not build: ready exports, and what is said before Optimum would start."""

import json
import sys

import onnx_ir as ir
import pytest

from lastword.convert.pull import pull
from lastword.core.errors import ModelError
from lastword.core.requests import Sampling
from lastword.modelfiles.generation import read_generation_config
from lastword.modelfiles.model_config import read_context_length
from tests.support.pulling import LFS_POINTER, complaint_about, damage, graph_bytes
from tests.support.tiny import write_checkpoint

GENAI_CONFIG = {
    "model": {"type": "llama", "context_length": 96, "eos_token_id": [2, 7]},
    "search": {"do_sample": True, "temperature": 0.6, "top_k": 20, "num_beams": 1},
}


@pytest.fixture
def export(tmp_path):
    """A folder in the form that onnxruntime-genai's builder leaves."""
    folder = pull(str(write_checkpoint(tmp_path / "checkpoint")), tmp_path / "export")
    (folder / "config.json").unlink()
    (folder / "genai_config.json").write_text(json.dumps(GENAI_CONFIG))
    return folder


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx", "phi3-int4.onnx"])
def test_an_export_is_copied_as_it_is(export, tmp_path, name):
    expected = graph_bytes(export)
    (export / name).parent.mkdir(exist_ok=True)
    (export / "model.onnx").rename(export / name)
    (export / "model.onnx.data").rename((export / name).parent / "model.onnx.data")
    assert graph_bytes(pull(str(export), tmp_path / "model")) == expected


def test_a_checkpoint_is_preferred_to_an_export_beside_it(tmp_path):
    source = write_checkpoint(tmp_path / "source")
    expected = graph_bytes(pull(str(source), tmp_path / "alone"))
    (source / "model.onnx").write_bytes(LFS_POINTER)
    assert graph_bytes(pull(str(source), tmp_path / "beside")) == expected


def test_genai_config_gives_the_context_the_eos_ids_and_the_sampling(export, tmp_path):
    folder = pull(str(export), tmp_path / "model")
    assert read_context_length(folder, None) == 96
    generation = read_generation_config(folder, 96)
    assert (generation.eos_ids, generation.sampling) == ({2, 7}, Sampling(temperature=0.6, top_k=20))


@pytest.mark.parametrize(
    "config", [{"n_positions": 64}, {"max_seq_len": 64}, {"text_config": {"max_position_embeddings": 64}}]
)
def test_the_context_is_read_under_its_other_names(tmp_path, config):
    with pytest.raises(ModelError, match="set context_length"):
        read_context_length(tmp_path, None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert read_context_length(tmp_path, None) == 64


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("model.onnx.data", lambda data: data[:5000], "cut short, at 5,000 bytes"),
        ("model.onnx.data", lambda data: LFS_POINTER, "git lfs pull"),
        ("model.onnx.data", None, "has no model.onnx.data"),
        ("model.onnx", lambda data: data[:-100], "cut short"),
        ("model.onnx", lambda data: LFS_POINTER, "git lfs pull"),
        (
            "model.onnx",
            lambda data: data.replace(b"model.onnx.data", b"../../onnx.data"),
            "outside its folder",
        ),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("genai_config.json", lambda data: data[:-1], "not valid JSON"),
    ],
)
def test_a_damaged_export_is_named(export, tmp_path, file, change, named):
    damage(export / file, change)
    assert named in complaint_about(export, tmp_path)


def test_an_export_without_a_cache_is_told_the_task_to_use(export, tmp_path):
    model = ir.load(export / "model.onnx")
    for index, value in enumerate(model.graph.inputs[2:]):
        value.name = f"other.{index}"
    ir.save(model, export / "model.onnx")
    assert "--task text-generation-with-past" in complaint_about(export, tmp_path)


def test_one_of_several_graphs_is_not_guessed(export, tmp_path):
    (export / "model.onnx").rename(export / "a.onnx")
    (export / "b.onnx").touch()
    assert "has 2 graphs" in complaint_about(export, tmp_path)


@pytest.mark.parametrize(
    ("options", "named"),
    [({"precision": "int8"}, "leave the precision out"), ({"rope_scale": 2}, "--rope-scale")],
)
def test_an_option_that_only_a_build_can_honour_is_refused(export, tmp_path, options, named):
    assert named in complaint_about(export, tmp_path, **options)
    assert named in complaint_about(
        write_checkpoint(tmp_path / "olmo", model_type="olmo"), tmp_path, **options
    )


def test_without_the_optimum_extra_the_install_command_is_given(tmp_path):
    complaint = complaint_about(write_checkpoint(tmp_path / "source", model_type="olmo"), tmp_path)
    assert 'model_type to "olmo"' in complaint
    assert f"{sys.executable} -m pip install 'optimum-onnx" in complaint


def test_nobody_is_sent_to_install_optimum_for_a_model_that_we_cannot_serve(tmp_path):
    source = write_checkpoint(tmp_path / "source", model_type="t5", is_encoder_decoder=True)
    assert "is_encoder_decoder" in complaint_about(source, tmp_path)
