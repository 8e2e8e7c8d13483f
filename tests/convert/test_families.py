"""How config.json is read for each family. tests/interop compares their logits with transformers'."""

import json
import math

import numpy as np
import onnx_ir as ir
import pytest
from safetensors.numpy import load_file, save_file

from lastword.convert.pull import pull
from lastword.modelfiles.layout import PRECISIONS
from lastword.modelfiles.model_config import read_context_length
from tests.support.decoders import load, logits_after, stock_logits
from tests.support.families import CASES
from tests.support.invented import build_invented, write_invented
from tests.support.pulling import complaint_about, graph_bytes
from tests.support.server import run_lastword
from tests.support.tiny import FAMILIES, LLAMA, LONGROPE, llama_tensors, write_checkpoint

TOKENS = np.random.default_rng(0).integers(0, 301, 30).tolist()
YARN = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128}


def build(tmp_path, name, settings, tensors=None, **options):
    source = write_checkpoint(tmp_path / "sources" / name, tensors=tensors, **settings)
    return pull(str(source), tmp_path / name, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_precision_is_smaller_than_fp32_and_near_it(tmp_path, family):
    folders = {each: build(tmp_path, each, FAMILIES[family], precision=each) for each in PRECISIONS}
    exact = stock_logits(folders["fp32"], TOKENS)
    for precision, limit in {"fp16": 0.003, "bf16": 0.02, "int8": 0.04, "int4": 0.4}.items():
        error = np.linalg.norm(stock_logits(folders[precision], TOKENS) - exact) / np.linalg.norm(exact)
        assert 0 < error < limit, precision
        assert len(graph_bytes(folders[precision])[1]) < len(graph_bytes(folders["fp32"])[1])


def test_a_token_outside_every_window_changes_nothing(tmp_path):
    """Two layers that each see 12 tokens reach 22 back."""
    folder = build(tmp_path, "model", FAMILIES["mistral"], precision="fp32")
    change = np.abs(stock_logits(folder, [7, *TOKENS]) - stock_logits(folder, [8, *TOKENS])).max(axis=1)
    assert np.flatnonzero(change).tolist() == list(range(23))


@pytest.mark.parametrize(
    ("settings", "windows"),
    [
        ({"model_type": "mistral"}, [4096] * 4),
        ({"model_type": "mistral", "sliding_window": None}, [None] * 4),
        ({"model_type": "phi3"}, [None] * 4),
        ({"model_type": "qwen2", "sliding_window": 9, "max_window_layers": 0}, [None] * 4),
        (FAMILIES["qwen2"] | {"max_window_layers": 0}, [12] * 4),
        (FAMILIES["qwen2"], [None, 12, 12, 12]),
        (FAMILIES["gemma3"], [12, None, 12, None]),
        (FAMILIES["gemma3"] | {"layer_types": ["full_attention", "sliding_attention"] * 2}, [None, 12] * 2),
    ],
)
def test_which_layers_slide(tmp_path, settings, windows):
    graph = ir.load(build(tmp_path, "model", settings | {"num_hidden_layers": 4}) / "model.onnx").graph
    attentions = [node for node in graph if node.op_type == "GroupQueryAttention"]
    assert [node.attributes.get_int("local_window_size") for node in attentions] == windows


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            {"rope_theta": 500, "rope_scaling": YARN},
            {"rope_parameters": {"rope_type": "default", "rope_theta": 500}, "rope_scaling": YARN},
        ),
        (LONGROPE, LONGROPE | {"rope_scaling": LONGROPE["rope_scaling"] | {"type": "su"}}),
        (
            FAMILIES["gemma3"],
            FAMILIES["gemma3"]
            | {"rope_scaling": None, "rope_local_base_freq": None}
            | {
                "rope_parameters": {
                    "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e6},
                    "sliding_attention": {"rope_type": "default", "rope_theta": 100},
                }
            },
        ),
    ],
    ids=["scaling added to a file of transformers 5", "an old name for LongRoPE", "Gemma in 4 and 5"],
)
def test_two_spellings_give_one_graph(tmp_path, one, other):
    assert graph_bytes(build(tmp_path, "one", one)) == graph_bytes(build(tmp_path, "other", other))


@pytest.mark.parametrize("prefix", ["", "language_model.model.", "model.language_model."])
def test_the_layers_are_found_under_any_usual_prefix(tmp_path, prefix):
    tensors = {prefix + name.removeprefix("model."): tensor for name, tensor in llama_tensors(LLAMA).items()}
    assert graph_bytes(build(tmp_path, "moved", {}, tensors)) == graph_bytes(build(tmp_path, "usual", {}))


def test_a_rope_scale_lengthens_the_context(tmp_path, kernels):
    source = write_checkpoint(tmp_path / "source")
    run_lastword(
        "pull",
        source,
        "--model-repository",
        tmp_path,
        "--name",
        "long",
        "--rope-scale",
        2,
        "--rope-base",
        "5e2",
    )
    folder = tmp_path / "long/1"
    assert read_context_length(folder, None) == 256
    assert np.isfinite(logits_after(load(folder, kernels).decoder, TOKENS * 9, [256])).all()
    written = {
        "rope_theta": 500,
        "rope_scaling": {"type": "linear", "factor": 2},
        "max_position_embeddings": 256,
    }
    assert graph_bytes(folder) == graph_bytes(build(tmp_path, "written", written))


def test_yarn_lengthens_the_context_though_config_json_gives_the_old_one(tmp_path):
    assert read_context_length(build(tmp_path, "model", {"rope_scaling": YARN}), None) == 512


@pytest.mark.parametrize(
    "options", [{"rope_scale": 0.5}, {"rope_scale": math.nan}, {"rope_base": 0}, {"rope_base": math.inf}]
)
def test_a_senseless_rope_change_is_refused(tmp_path, options):
    assert "the RoPE" in complaint_about(write_checkpoint(tmp_path / "source"), tmp_path, **options)


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping to 50.0"),
        (
            "gemma3",
            {"use_bidirectional_attention": True, "architectures": ["Gemma3ForCausalLM"]},
            "use_bidirectional_attention",
        ),
        ("gemma3", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma3", {"layer_types": ["full_attention"]}, "must list 3"),
        ("gemma3", {"rope_parameters": {"rope_theta": 500}}, "rope_parameters.rope_theta"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ("qwen3", {"rope_scaling": YARN | {"mrope_section": [1]}}, "rope_scaling.mrope_section"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen3", {"model_type": "mistral"}, "k_norm.weight, for which its config.json has no place"),
        ("mistral", {"sliding_window": 0}, "sliding_window"),
        ("phi3", {"partial_rotary_factor": 2}, "partial_rotary_factor"),
        ("phi3", {"rope_scaling": LONGROPE["rope_scaling"] | {"long_factor": [1]}}, "list of 8 positive"),
        ("llama", {"max_position_embeddings": 10**12}, "lower max_position_embeddings"),
        ("llama", {"model_type": ["llama"]}, "model_type"),
    ],
)
def test_a_setting_that_we_cannot_honour_is_named(tmp_path, family, settings, named):
    source = write_checkpoint(tmp_path / "source", **FAMILIES[family])
    (source / "config.json").write_text(json.dumps(LLAMA | FAMILIES[family] | settings))
    assert named in complaint_about(source, tmp_path)


@pytest.mark.parametrize(
    ("case", "settings", "named"),
    [
        ("smollm3", {"no_rope_layers": [1, 0]}, "0 or 1 for each of 3 layers"),
        ("granite", {"residual_multiplier": 0}, "residual_multiplier"),
        ("gemma2", {"attn_logit_softcapping": -1}, "attn_logit_softcapping"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("olmo3", {"hidden_act": "gelu"}, "hidden_act"),
        ("ministral3", {"sliding_window": 9, "layer_types": ["full_attention"] * 2}, "layer_types"),
        ("ministral3", {"rope_parameters": YARN}, "does not set rope_parameters.llama_4_scaling_beta"),
        (
            "Ministral-3-3B-Instruct-2512",
            {"text_config": {"model_type": "mistral4"}},
            "text_config.model_type",
        ),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"num_global_key_value_heads": 3}, "num_global_key_value_heads"),
        ("gemma4", {"num_kv_shared_layers": 1}, "a layer of each type that has its own cache"),
        ("gemma4", {"num_kv_shared_layers": 9}, "a layer of each type that has its own cache"),
        (
            "gemma4",
            {"per_layer_config": {"1": {"intermediate_size": 8}}},
            "per_layer_config.1.intermediate_size",
        ),
        ("gemma4", {"per_layer_config": {"last": {}}}, "the numbers of layers"),
        ("gemma4", {"rope_parameters": {"rope_theta": 500}}, "rope_parameters.rope_theta"),
        ("gemma4 with shared caches", {"per_layer_config": {"1": {"head_dim": 32}}}, "the same heads"),
        ("gemma4 with shared caches", {"vocab_size_per_layer_input": 300}, "vocab_size_per_layer_input"),
    ],
)
def test_a_setting_is_refused_before_any_weights_are_read(tmp_path, case, settings, named):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/config.json").write_text(json.dumps(CASES[case] | settings))
    assert named in complaint_about(tmp_path / "source", tmp_path)


def test_olmos_one_rope_section_is_that_of_the_layers_with_no_window(tmp_path):
    old = CASES["olmo3"] | {"rope_theta": 500}
    flat = CASES["olmo3"] | {
        "rope_scaling": None,
        "rope_parameters": old["rope_scaling"] | {"rope_theta": 500},
    }
    assert graph_bytes(build_invented(tmp_path / "a", flat)) == graph_bytes(
        build_invented(tmp_path / "b", old)
    )


def test_a_text_half_that_was_saved_alone_is_the_same_model(tmp_path):
    text = CASES["Qwen3-VL-2B-Instruct"]["text_config"] | {"max_position_embeddings": 64}
    alone = build_invented(tmp_path / "alone", text)
    within = build_invented(tmp_path / "within", {"model_type": "qwen3_vl", "text_config": text})
    assert graph_bytes(alone) == graph_bytes(within)


def test_the_keys_and_values_of_a_layer_that_shares_a_cache_are_passed_over(tmp_path):
    source = write_invented(tmp_path / "source", CASES["gemma4 with shared caches"])
    expected = graph_bytes(pull(str(source), tmp_path / "model"))
    tensors = load_file(source / "model.safetensors")
    for part in ("k_proj", "v_proj", "k_norm"):
        tensors[f"model.layers.5.self_attn.{part}.weight"] = tensors[
            f"model.layers.1.self_attn.{part}.weight"
        ]
    save_file(tensors, source / "model.safetensors")
    assert graph_bytes(pull(str(source), tmp_path / "model")) == expected
