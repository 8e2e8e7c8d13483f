"""Adapters that PEFT wrote, against its unmerged model and against its own merge."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from lastword.convert.pull import pull
from lastword.convert.sources import Folder
from lastword.convert.sources.adapted import with_its_base
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph
from tests.interop.tools import run, torch_python
from tests.support.decoders import assert_near, stock_logits
from tests.support.encoders import TINY_BERT, write_json
from tests.support.families import CASES
from tests.support.tiny import LLAMA, sentencepiece

TOKENS = np.random.default_rng(0).integers(3, 16, 20).tolist()

UNTIED = LLAMA | {"tie_word_embeddings": False}
BIASED = UNTIED | {"attention_bias": True, "mlp_bias": True}
EMBEDDER = TINY_BERT | {"architectures": ["BertModel"]}
RERANKER = TINY_BERT | {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"}}
EXPERTS = UNTIED | {"head_dim": 16, "num_experts_per_tok": 2}
QWEN3_MOE = EXPERTS | {"model_type": "qwen3_moe", "num_experts": 3, "moe_intermediate_size": 48}
GRANITE_MOE = EXPERTS | {"model_type": "granitemoe", "num_local_experts": 3, "intermediate_size": 32}
GPT_OSS = EXPERTS | {"model_type": "gpt_oss", "num_local_experts": 3, "intermediate_size": 64}

ALL = {"target_modules": "all-linear"}
STACKS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
TABLES = ["embed_tokens", "lm_head"]


def on(*modules, **settings):
    return {"target_modules": ["q_proj", *modules], **settings}


# Here PEFT's merge is its unmerged model.
MERGED_ALIKE = {
    "plain": (LLAMA, ALL | {"r": 4, "lora_alpha": 12}),
    "rslora": (LLAMA, ALL | {"use_rslora": True, "rank_pattern": {"v_proj": 2}}),
    "patterns": (
        LLAMA,
        ALL
        | {
            "rank_pattern": {"^model.layers.1.mlp.up_proj": 3, "proj": 5, "[qk]_proj": 2},
            "alpha_pattern": {"0.self_attn.q_proj": 30, "q_proj": 2.5, "^down_proj": 100},
        },
    ),
    "some layers": (LLAMA, on(layers_to_transform=[1], fan_in_fan_out=True)),
    "dora": (BIASED, ALL | {"use_dora": True}),
    **{start: (LLAMA, on(init_lora_weights=start)) for start in ("orthogonal", "nora", "mica")},
    "biases": (BIASED, on(bias="all")),
    "bias of B": (BIASED, on(lora_bias=True, bias="lora_only", lora_alpha=24)),
    "saved modules": (UNTIED, on(modules_to_save=[*TABLES, "norm", "layers.0.mlp"])),
    "tables": (UNTIED, on(*TABLES)),
    "resized": (UNTIED, on(vocabulary=310)),
    "resized tables": (UNTIED, on(*TABLES, vocabulary=310)),
    "resized and saved": (UNTIED, on(modules_to_save=TABLES, vocabulary=310)),
    "tied and resized": (LLAMA, on(vocabulary=310)),
    "phi3": (CASES["phi3"], ALL),
    "mistral3": (CASES["Ministral-3-3B-Instruct-2512"], on("patch_conv", "down_proj")),
    "qwen3_vl": (CASES["Qwen3-VL-2B-Instruct"], ALL),
    "qwen3_5": (CASES["qwen3_5"], ALL),
    "qwen3_5_moe": (CASES["Qwen3.6-35B-A3B"], on("in_proj_qkv", "shared_expert_gate", **STACKS)),
    "lfm2_moe": (CASES["lfm2_moe"], on("in_proj", **STACKS)),
    "gemma4": (CASES["gemma-4-E2B-it"], {"target_modules": r".*language_model.*(_proj|per_layer)"}),
    "gemma4 experts": (CASES["gemma4 with experts"], on("router.proj", **STACKS)),
    "qwen3_moe": (QWEN3_MOE, on(**STACKS, rank_pattern={"down_proj": 2}, alpha_pattern={"gate_up_proj": 20})),
    "qwen3_moe by module": (QWEN3_MOE, on("gate", "gate_proj", "up_proj", "down_proj")),
    "granitemoe": (GRANITE_MOE, on(target_parameters=[*STACKS["target_parameters"], "router.weight"])),
    "granitemoe square": (GRANITE_MOE, on(target_parameters=["0.block_sparse_moe.experts.gate_up_proj"])),
    "gpt_oss": (GPT_OSS, on(**STACKS)),
    "gpt_oss square": (GPT_OSS, on(target_parameters=["experts.down_proj"])),
    "embedder": (EMBEDDER, {"target_modules": ["query", "dense", "word_embeddings"]}),
    "reranker": (RERANKER, {"task_type": "SEQ_CLS"}),
}
# Here it changes a tied embedding and head together.
TIED = {
    "tied embedding": on("embed_tokens"),
    "tied head": on("lm_head", vocabulary=310),
    "tied tables": on(*TABLES),
    "tied copy": on(modules_to_save=["embed_tokens"]),
    "tied copy, resized": on(modules_to_save=["embed_tokens"], vocabulary=310),
    "tied copy of the head": on(modules_to_save=["lm_head"], vocabulary=310),
    "tied copies": on(modules_to_save=TABLES),
    "copy kept tied": on(modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "tables kept tied": on("embed_tokens", ensure_weight_tying=True),
}
ADAPTERS = MERGED_ALIKE | {name: (LLAMA, lora) for name, lora in TIED.items()}


@pytest.fixture(scope="module")
def originals(request, tmp_path_factory):
    """Holds the cases that were selected, since torch is slow to start."""
    root = tmp_path_factory.mktemp("adapters")
    names = {item.callspec.params["name"] for item in request.session.items if item.module is request.module}
    for name in names:
        for file, content in zip(("config.json", "lora.json"), ADAPTERS[name], strict=True):
            write_json(root / name / file, content)
    run(
        torch_python(),
        Path(__file__).with_name("make_adapters.py"),
        *names,
        input=json.dumps(TOKENS),
        cwd=root,
    )
    return root


@pytest.fixture
def case(originals, name):
    if (error := originals / name / "error.txt").exists():
        pytest.fail(error.read_text())
    return originals / name


def encoder_output(folder):
    model, ids = read_graph(folder / "model.onnx"), np.array([TOKENS])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return open_session(model, folder, threads=1).run(None, feeds)[0][0]


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_pulled_adapter_computes_what_was_trained(case, tmp_path, name):
    sentencepiece().save(str(case / "base/tokenizer.json"))
    folder = pull(str(case / "adapter"), tmp_path / "model", precision="fp32")
    expected = np.load(case / "output.npy")
    if ADAPTERS[name][0]["model_type"] == "bert":
        np.testing.assert_allclose(encoder_output(folder), expected, atol=1e-4)
    else:
        assert_near(stock_logits(folder, TOKENS), expected, 3e-4)


@pytest.mark.parametrize("name", MERGED_ALIKE)
def test_every_tensor_is_that_of_pefts_merge(case, name):
    source = with_its_base(Folder(case / "adapter"))
    checkpoint = Checkpoint(source)
    checkpoint.merge(source.read_lora(), tied_head=ADAPTERS[name][0].get("tie_word_embeddings", False))
    for tensor, expected in load_file(case / "merged/model.safetensors").items():
        if expected.ndim:  # only encoders of images and sound have bare numbers
            ours = np.concatenate(list(checkpoint.pieces(tensor, *expected.shape, rows=2)))
            np.testing.assert_allclose(ours, expected, atol=1e-6, err_msg=tensor)
