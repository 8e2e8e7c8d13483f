"""What Qwen3.5 and LFM2 read and refuse. tests/interop compares their logits with transformers'."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lastword.convert.pull import pull
from tests.support.families import CASES
from tests.support.invented import write_invented
from tests.support.pulling import complaint_about, graph_bytes

NOT_TEXT = (
    "model.visual.merger.norm.weight",
    "mtp.fc.weight",
    "mtp.norm.weight",
    "mtp.layers.0.mlp.gate.weight",
)


def as_qwen_publishes(tensors):
    """Under the image model's prefix, with its other parts, and with each layer's experts in two stacks."""
    experts = {}
    for name in [name for name in tensors if ".experts." in name]:
        stack, index, part = re.fullmatch(r"(.*)\.(\d+)\.(\w+)_proj.weight", name).groups()
        experts.setdefault(stack, {}).setdefault(int(index), {})[part] = tensors.pop(name)
    for stack, by_index in experts.items():
        each = [by_index[index] for index in sorted(by_index)]
        tensors[f"{stack}.gate_up_proj"] = np.stack([np.vstack([one["gate"], one["up"]]) for one in each])
        tensors[f"{stack}.down_proj"] = np.stack([one["down"] for one in each])
    moved = {name.replace("model.", "model.language_model."): tensor for name, tensor in tensors.items()}
    return moved | {name: np.ones(3, np.float32) for name in NOT_TEXT}


@pytest.mark.parametrize("case", ["qwen3_5", "qwen3_5_moe"])
def test_a_published_qwen_gives_the_graph_of_its_text_half(tmp_path, case):
    source = write_invented(tmp_path / "source", CASES[case])
    text_alone = graph_bytes(pull(str(source), tmp_path / "text"))

    save_file(as_qwen_publishes(load_file(source / "model.safetensors")), source / "model.safetensors")
    config = {"model_type": case, "text_config": CASES[case], "tie_word_embeddings": True}
    (source / "config.json").write_text(json.dumps(config))
    assert graph_bytes(pull(str(source), tmp_path / "whole")) == text_alone


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("qwen3_5", "attn_output_gate", False),
        ("qwen3_5", "output_gate_type", "sigmoid"),
        ("qwen3_5", "hidden_act", "gelu"),
        ("qwen3_5", "layer_types", ["linear_attention", "sliding_attention", "full_attention"]),
        ("qwen3_5", "linear_num_key_heads", 3),
        ("qwen3_5", "linear_conv_kernel_dim", 1),
        ("qwen3_5_moe", "norm_topk_prob", False),
        ("qwen3_5_moe", "mlp_only_layers", [0]),
        ("qwen3_5_moe", "layer_types", ["linear_attention"] * 2),
        ("lfm2", "layer_types", ["conv"] * 3),
        ("lfm2", "conv_L_cache", 1),
        ("lfm2", "norm_eps", "small"),
        ("lfm2_moe", "layer_types", ["conv", "linear_attention"]),
    ],
)
def test_a_setting_that_we_cannot_honour_is_named_before_any_weights_are_needed(tmp_path, case, name, value):
    source = write_invented(tmp_path / "source", CASES[case])
    (source / "model.safetensors").unlink()
    (source / "config.json").write_text(json.dumps(CASES[case] | {name: value}))
    assert f"sets {name} to" in complaint_about(source, tmp_path)
