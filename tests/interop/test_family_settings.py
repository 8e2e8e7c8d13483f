"""Settings of Llama's relatives and each RoPE scaling, on checkpoints written here, against transformers."""

import json

import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import load_decoder
from tests.interop.tools import run, torch_python
from tests.support.decoders import logits_after, stock_logits
from tests.support.tiny import FAMILIES, LLAMA, LONGROPE, llama_tensors, write_checkpoint

TOKENS = np.random.default_rng(0).integers(3, 301, 60).tolist()
ENDS = [3, 11, 12, 13, 14, 30, 31, 32, 59, 60]  # on both sides of the windows' edge

YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}
MODELS = FAMILIES | {
    "llama with biases": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False},
    "mistral with no window": FAMILIES["mistral"] | {"sliding_window": None},
    "qwen2 with its window off": FAMILIES["qwen2"] | {"use_sliding_window": False},
    "qwen3 with padded heads": FAMILIES["qwen3"] | {"head_dim": 20, "attention_bias": True},
    "phi3 with padded heads": FAMILIES["phi3"] | {"hidden_size": 96, "partial_rotary_factor": 0.75},
    "gemma3 with listed layers": FAMILIES["gemma3"]
    | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"]},
    "linear": {"rope_scaling": {"type": "linear", "factor": 4}},
    "llama3": {"rope_scaling": LLAMA3},
    "yarn": FAMILIES["qwen3"] | {"rope_scaling": YARN},
    "yarn tuned": {
        "rope_scaling": YARN
        | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}
    },
    "yarn with a key for another program": {"rope_scaling": YARN | {"attn_factor": 0.88}},
    "longrope": LONGROPE,
    "a head that is tied only in name": {"tensors": llama_tensors(LLAMA | {"tie_word_embeddings": False})},
}

# Beside each checkpoint it leaves its logits, and the checkpoint again as transformers 5 writes it.
ORIGINALS = """
import json, pathlib, shutil, sys, numpy, torch, transformers
tokens = torch.tensor([json.load(sys.stdin)])

def record(model, folder):
    with torch.no_grad():
        numpy.savez(folder / "logits.npz", all=model(tokens).logits[0], short=model(tokens[:, :32]).logits[0])
    model.save_pretrained(folder / "saved")
    shutil.copy(folder / "source/tokenizer.json", folder / "saved")

for folder in pathlib.Path().iterdir():
    record(transformers.AutoModelForCausalLM.from_pretrained(folder / "source"), folder)

text = transformers.AutoModelForCausalLM.from_pretrained("gemma3/source")
vision = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=32)
config = transformers.Gemma3Config(text_config=text.config, vision_config=vision, mm_tokens_per_image=4)
model = transformers.Gemma3ForConditionalGeneration(config).eval()
model.model.language_model.load_state_dict(text.model.state_dict())
shutil.copytree("gemma3/source", "gemma3 with vision/source")
record(model, pathlib.Path("gemma3 with vision"))
"""


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    changed = {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2.5}}
    for name, settings in (MODELS | {"changed": changed}).items():
        write_checkpoint(root / name / "source", **settings)
    run(torch_python(), "-c", ORIGINALS, input=json.dumps(TOKENS), cwd=root)
    return root


def expected_logits(originals, name, length="all"):
    return np.load(originals / name / "logits.npz")[length]


def assert_decodes(folder, kernels, expected):
    budget = CacheBudget(128, 16)
    loaded = load_decoder(folder / "model.onnx", budget, threads=1, kernels=kernels)
    assert (loaded.why_plain is None) == bool(kernels), loaded.why_plain
    ends = [end for end in ENDS if end <= len(expected)]
    logits = logits_after(loaded.decoder, TOKENS, ends, is_long=len(expected) > (loaded.short_length or 128))
    # The lowered graph keeps its cache in fp16.
    np.testing.assert_allclose(logits, expected[np.array(ends) - 1], atol=1e-2 if kernels else 1e-4)


@pytest.mark.parametrize("written_by", ["source", "saved"])
@pytest.mark.parametrize("name", [*MODELS, "gemma3 with vision"])
def test_the_stored_graph_gives_transformers_logits(originals, tmp_path, name, written_by):
    folder = pull(str(originals / name / written_by), tmp_path / "model", precision="fp32")
    np.testing.assert_allclose(stock_logits(folder, TOKENS), expected_logits(originals, name), atol=1e-4)
    short = expected_logits(originals, name, "short")
    np.testing.assert_allclose(stock_logits(folder, TOKENS[:32]), short, atol=1e-4)


@pytest.mark.parametrize("lowered", [False, True], ids=["plain", "lowered"])
@pytest.mark.parametrize("name", MODELS)
def test_decoding_in_steps_gives_transformers_logits(originals, tmp_path, kernels, name, lowered):
    folder = pull(str(originals / name / "source"), tmp_path / "model", precision="fp32")
    kernels = kernels if lowered else None
    assert_decodes(folder, kernels, expected_logits(originals, name))
    assert_decodes(folder, kernels, expected_logits(originals, name, "short"))


def test_a_changed_base_and_scale_are_transformers_theta_and_linear_factor(originals, tmp_path):
    source = str(originals / "llama/source")
    folder = pull(source, tmp_path / "model", precision="fp32", rope_base=500, rope_scale=2.5)
    assert_decodes(folder, None, expected_logits(originals, "changed"))
