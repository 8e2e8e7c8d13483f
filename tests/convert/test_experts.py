"""The ways in which checkpoints hold experts, and the settings of their families."""

import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lastword.convert.families import find_family
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.pull import pull
from lastword.convert.quantize import to_8_bits, to_fine_8_bits
from lastword.core.errors import ModelError
from lastword.modelfiles.settings import Settings
from lastword.runtime.lowering import lower
from lastword.runtime.stored_graph import read_array, read_graph
from tests.support.decoders import TOKENS, assert_near, first, load, logits_after, stock_logits
from tests.support.families import CASES
from tests.support.invented import write_invented
from tests.support.pulling import complaint_about, graph_bytes

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def rewrite(source, change):
    """`change` alters the checkpoint's tensors in place."""
    tensors = load_file(source / "model.safetensors")
    change(tensors)
    save_file({name: tensor.copy() for name, tensor in tensors.items()}, source / "model.safetensors")
    return str(source)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["a row for each output", "a column"])
@pytest.mark.parametrize("mlp_width", [32, 48, 64], ids=["square gate_up", "oblong", "square down"])
def test_stacked_experts_give_the_graph_of_separate_ones(tmp_path, axes, mlp_width):
    source = write_invented(tmp_path / "source", CASES["qwen3_moe"] | {"moe_intermediate_size": mlp_width})
    separate, name = pull(str(source), tmp_path / "model"), "model.layers.3.mlp.experts"

    def stack(tensors):
        gate, up, down = (
            np.stack([tensors.pop(f"{name}.{index}.{part}_proj.weight") for index in range(6)])
            for part in ("gate", "up", "down")
        )
        tensors[f"{name}.gate_up_proj"] = np.concatenate([gate, up], axis=1).transpose(axes)
        tensors[f"{name}.down_proj"] = down.transpose(axes)

    assert graph_bytes(pull(rewrite(source, stack), tmp_path / "model")) == graph_bytes(separate)


def test_granite_reads_the_same_under_the_names_of_transformers_modules(tmp_path):
    source = write_invented(tmp_path / "source", CASES["granitemoe"])
    published = pull(str(source), tmp_path / "model")

    def rename(tensors):
        for name in list(tensors):
            new = name.replace("input_linear.weight", "experts.gate_up_proj").replace(
                "router.layer", "router"
            )
            tensors[new.replace("output_linear.weight", "experts.down_proj")] = tensors.pop(name)

    assert graph_bytes(pull(rewrite(source, rename), tmp_path / "model")) == graph_bytes(published)


def test_an_expert_that_is_missing_is_named(tmp_path):
    source, name = write_invented(tmp_path / "source", CASES["qwen3_moe"]), "model.layers.3.mlp.experts.5"
    rewrite(source, lambda tensors: tensors.pop(f"{name}.up_proj.weight"))
    assert f"no tensor {name}.up_proj.weight" in complaint_about(source, tmp_path)


def test_the_layers_around_routers_are_rounded_more_finely(tmp_path):
    source = write_invented(tmp_path / "source", CASES["granitemoe"])
    name = "model.layers.0.self_attn.o_proj"
    weights = load_file(source / "model.safetensors")[f"{name}.weight"]
    stored = read_graph(pull(str(source), tmp_path / "model") / "model.onnx").graph.initializers

    def squared_error(levels, scales):
        return np.square(((levels - 128.0) * scales[..., None]).reshape(weights.shape) - weights).sum()

    usual = to_8_bits(weights)
    fine = (read_array(stored[f"{name}.{role}"].const_value) for role in ("levels", "scales"))
    assert squared_error(*fine) < 0.7 * squared_error(usual.levels, usual.scales)


@pytest.mark.parametrize("value", [0, 1e-42, -3, 1e30])
def test_a_constant_row_of_any_size_survives_fine_rounding(value):
    fine = to_fine_8_bits(np.full((1, 40), value, np.float32))
    restored = ((fine.levels - 128.0) * fine.scales[..., None]).ravel()
    np.testing.assert_allclose(restored, [value] * 40 + [0] * 24, rtol=1e-3, atol=1e-38)


def test_a_pull_holds_a_few_experts_and_never_a_layer_of_them(tmp_path):
    sizes = {"num_hidden_layers": 1, "num_local_experts": 64, "intermediate_size": 512}
    source = write_invented(tmp_path / "source", CASES["granitemoe"] | sizes)
    tracemalloc.start()
    pull(str(source), tmp_path / "model")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (source / "model.safetensors").stat().st_size / 4


@pytest.fixture
def mxfp4(tmp_path):
    """A gpt-oss checkpoint as it is published, and its first layer's down_proj [experts, outputs, inputs]."""
    rng, plain = np.random.default_rng(0), {}

    def quantize(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            count, inputs, outputs = tensors.pop(name).shape
            groups = count, outputs, inputs // 32
            largest = rng.integers(0, 8, (*groups, 1))  # so some groups do not use their whole range
            codes = (rng.integers(0, largest + 1, (*groups, 32)) + rng.choice([0, 8], (*groups, 32))).astype(
                np.uint8
            )
            exponents = rng.integers(-6, -3, groups)
            tensors[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
            tensors[f"{name}_scales"] = (exponents + 127).astype(np.uint8)
            plain[name] = (E2M1[codes] * 2.0 ** exponents[..., None]).reshape(count, outputs, inputs)

    config = CASES["gpt_oss"] | {"quantization_config": {"quant_method": "mxfp4"}}
    source = rewrite(write_invented(tmp_path / "source", config), quantize)
    return source, plain["model.layers.0.mlp.experts.down_proj"]


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_mxfp4_experts_keep_every_value_and_run_in_four_bits(tmp_path, kernels, mxfp4, precision):
    source, down = mxfp4
    folder = pull(source, tmp_path / "model", precision=precision)
    model = read_graph(folder / "model.onnx")
    levels, scales = (read_array(value.const_value) for value in first(model.graph, "QMoE").inputs[5:7])
    np.testing.assert_array_equal((levels - 128.0) * scales.repeat(32, axis=2), down)

    assert first(lower(model, kernels).model.graph, "Experts").attributes.get_int("bits") == 4
    ours = logits_after(load(folder, kernels).decoder, TOKENS, range(1, 51))
    assert_near(ours, stock_logits(folder, TOKENS), 1e-2)


def test_a_level_that_mxfp4_lacks_is_damage(tmp_path, kernels, mxfp4):
    folder = pull(mxfp4[0], tmp_path / "model")
    levels = first(read_graph(folder / "model.onnx").graph, "QMoE").inputs[5].const_value
    with (folder / "model.onnx.data").open("r+b") as file:
        file.seek(levels.offset)
        file.write(bytes([128 + 5]))
    with pytest.raises(ModelError, match=r"layers\.0\.mlp\.experts\.down.* is damaged"):
        load(folder, kernels)


@pytest.mark.parametrize(
    ("case", "setting", "value"),
    [
        ("granitemoe", "num_experts_per_tok", 6),
        ("granitemoe", "hidden_act", "gelu"),
        ("qwen3_moe", "num_experts", 0),
        ("qwen3_moe", "hidden_act", "gelu"),
        ("qwen3_moe", "mlp_only_layers", ["1"]),
        ("qwen3_moe", "norm_topk_prob", "yes"),
        ("gpt_oss", "swiglu_limit", 0),
        ("gpt_oss", "layer_types", ["chunked_attention", "full_attention"]),
    ],
)
def test_a_setting_that_cannot_be_built_is_named(case, setting, value):
    family = find_family(CASES[case]["model_type"], DecoderConfig)
    with pytest.raises(ModelError, match=f"sets {setting} to"):
        family.read_config(Settings(CASES[case] | {setting: value}))
