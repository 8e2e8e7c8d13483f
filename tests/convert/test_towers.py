"""When `pull` builds a vision tower, and what it refuses."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lastword.convert.pull import pull
from lastword.runtime.vision import tower_files
from tests.support.pulling import complaint_about, graph_bytes
from tests.support.towers import PIXEL_SCALE, SEEING, write_seeing


def edit_tensors(source, edit):
    save_file(edit(load_file(source / "model.safetensors")), source / "model.safetensors")


def tower_of(source, tmp_path, **options):
    return graph_bytes(pull(str(source), tmp_path / "model", **options) / "vision")


@pytest.mark.parametrize("name", ["idefics3", "gemma3", "qwen3_vl"])
def test_the_decoder_is_the_same_with_a_tower_as_without(tmp_path, name):
    source = write_seeing(tmp_path / "source", SEEING[name])
    seeing = pull(str(source), tmp_path / "model")
    (source / "preprocessor_config.json").unlink()
    blind = pull(str(source), tmp_path / "model")
    assert graph_bytes(seeing) == graph_bytes(blind)
    assert (len(tower_files(seeing)), tower_files(blind)) == (3, [])
    assert "vision/model.onnx.data" in (seeing / "DIGESTS.sha256").read_text()


def test_a_checkpoint_that_was_saved_without_its_tower_gives_text_alone(tmp_path):
    source = write_seeing(tmp_path / "source", SEEING["qwen3_5"])
    edit_tensors(source, lambda tensors: {name: t for name, t in tensors.items() if "visual" not in name})
    folder = pull(str(source), tmp_path / "model")
    assert not tower_files(folder)
    assert not (folder / "preprocessor_config.json").exists()


def test_the_processors_settings_may_be_in_either_file(tmp_path):
    source = write_seeing(tmp_path / "source", SEEING["idefics3"])
    apart = tower_of(source, tmp_path)
    (source / "preprocessor_config.json").write_text("{}")
    assert tower_of(source, tmp_path) != apart
    (source / "processor_config.json").write_text(json.dumps({"image_processor": PIXEL_SCALE}))
    assert tower_of(source, tmp_path) == apart


def test_gemmas_tower_is_read_under_the_names_of_transformers_4_and_5(tmp_path):
    source = write_seeing(tmp_path / "source", SEEING["gemma3"])
    old = tower_of(source, tmp_path)
    edit_tensors(
        source, lambda tensors: {name.replace("vision_model.", ""): t for name, t in tensors.items()}
    )
    assert tower_of(source, tmp_path) == old


def test_a_tower_has_at_least_8_bits(tmp_path):
    source = write_seeing(tmp_path / "source", SEEING["qwen3_vl_moe"])
    assert tower_of(source, tmp_path, precision="int4") == tower_of(source, tmp_path, precision="int8")


def test_an_adapter_is_merged_into_the_tower(tmp_path):
    source, adapter = write_seeing(tmp_path / "source", SEEING["idefics3"]), tmp_path / "adapter"
    layer, (a, b) = "connector.modality_projection.proj", np.eye(256, dtype=np.float32)[:2, None]
    factors = {f"{layer}.lora_A.weight": a, f"{layer}.lora_B.weight": b[:, :64].T.copy()}
    adapter.mkdir()
    save_file(factors, adapter / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["proj"]}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    adapted = tower_of(source, tmp_path, adapter=str(adapter))
    edit_tensors(source, lambda old: old | {f"{layer}.weight": old[f"{layer}.weight"] + b[:, :64].T @ a})
    assert adapted == tower_of(source, tmp_path)


def test_a_leftover_tensor_of_the_tower_is_an_error(tmp_path):
    source = write_seeing(tmp_path / "source", SEEING["idefics3"])
    edit_tensors(source, lambda tensors: tensors | {"model.connector.extra": np.ones(2, np.float32)})
    assert "has connector.extra, for which" in complaint_about(source, tmp_path)


@pytest.mark.parametrize(
    ("name", "file", "change", "named"),
    [
        ("idefics3", "config.json", {"scale_factor": 3}, "scale_factor"),
        ("gemma3", "config.json", {"mm_tokens_per_image": 80}, "mm_tokens_per_image"),
        ("gemma3", "config.json", {"vision_config": {"hidden_act": "relu"}}, "vision_config.hidden_act"),
        ("qwen3_vl", "config.json", {"vision_config": {}}, "vision_config.out_hidden_size"),
        ("qwen3_vl", "preprocessor_config.json", {"image_std": [1, 0, 1]}, "image_std"),
        ("qwen3_vl", "preprocessor_config.json", {"image_mean": [1, 1]}, "image_mean"),
    ],
)
def test_a_setting_that_cannot_be_built_is_named(tmp_path, name, file, change, named):
    path = write_seeing(tmp_path / "source", SEEING[name]) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert named in complaint_about(path.parent, tmp_path)
