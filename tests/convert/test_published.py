"""Repositories as they are published: what a pull fetches from them, and what it refuses without fetching."""

import json
import re

import pytest

from lastword.convert.pull import pull
from lastword.modelfiles.generation import read_generation_config
from lastword.modelfiles.model_config import read_context_length
from lastword.modelfiles.templates import read_template_sources
from tests.support.encoders import write_json
from tests.support.families import CASES
from tests.support.invented import write_invented
from tests.support.mock_hub import MockHub
from tests.support.pulling import complaint_about
from tests.support.tiny import sentencepiece, write_checkpoint

ONE_OF_EACH = {config["model_type"]: config for config in CASES.values()}


def test_only_the_shards_of_the_index_are_fetched(tmp_path):
    source, shard = write_checkpoint(tmp_path / "source"), "model.safetensors-00001-of-00001.safetensors"
    (source / "model.safetensors").rename(source / shard)
    write_json(source / "model.safetensors.index.json", {"weight_map": {"model.norm.weight": shard}})
    others = ("consolidated.safetensors", "original/model.safetensors", "metal/model.bin", "onnx/model.onnx")
    for name in (*others, "original/config.json", "params.json"):
        write_json(source / name, {})
    with MockHub(source, tmp_path) as hub:
        assert hub.pull().returncode == 0
    fetched = {path.split("/", 5)[-1] for path in hub.paths if "/resolve/" in path}
    assert fetched == {"config.json", "tokenizer.json", "model.safetensors.index.json", shard}


def test_an_architecture_that_nothing_builds_costs_no_download(tmp_path):
    with MockHub(write_checkpoint(tmp_path / "source", model_type="nemotron_h"), tmp_path) as hub:
        [line] = hub.pull().stderr.splitlines()
    assert '"nemotron_h", but neither lastword nor Optimum can build' in line
    assert not hub.fetched_weights


@pytest.mark.parametrize("model_type", ONE_OF_EACH)
def test_every_family_refuses_a_setting_before_it_asks_for_weights(tmp_path, model_type):
    """With no weights at all, asking for them would be the complaint."""
    config, source = ONE_OF_EACH[model_type], tmp_path / "source"

    def complaint(outer, inner):
        text = {"text_config": config["text_config"] | inner} if "text_config" in config else inner
        write_json(source / "config.json", config | text | outer)
        sentencepiece().save(str(source / "tokenizer.json"))
        return complaint_about(source, tmp_path)

    assert "has no model.safetensors" in complaint({"quantization_config": {"quant_method": "fp8"}}, {})
    assert '"awq"' in complaint({"quantization_config": {"quant_method": "awq"}}, {})
    assert '"awq"' in complaint({}, {"quantization_config": {"quant_method": "awq"}})
    assert "sets quantization to" in complaint({"quantization": {"bits": 4}}, {})
    assert "is_causal" in complaint({}, {"is_causal": False})
    rope = {"rope_type": "unheard_of", "rope_theta": 100}
    by_layer = {"full_attention": rope, "sliding_attention": rope}
    is_by_layer = "full_attention" in config.get("text_config", config).get("rope_parameters", {})
    ropes = {"rope_scaling": None, "rope_parameters": by_layer} if is_by_layer else {"rope_scaling": rope}
    assert re.search(r"sets \S*rope_", complaint({}, {"rope_parameters": None} | ropes))


def test_a_vision_models_settings_are_found_where_it_keeps_them(tmp_path):
    config = CASES["Mistral-Small-3.1-24B-Instruct-2503"]
    text = config["text_config"] | {"max_position_embeddings": 200, "eos_token_id": [7, 9]}
    source = write_invented(tmp_path / "source", config | {"text_config": text, "eos_token_id": 5})
    write_json(source / "chat_template.json", {"chat_template": "{{ messages[0].content }}"})
    folder = pull(str(source), tmp_path / "model", rope_scale=2)
    assert read_context_length(folder, None) == 400
    assert read_generation_config(folder, 400).eos_ids == {5, 7, 9}
    assert read_template_sources(folder)["default"].file == "chat_template.json"
    assert json.loads((folder / "config.json").read_text())["text_config"] == text
