"""The self-check, with the CPU in the GPU's place: rounded as a GPU would, or with a fault planted."""

import functools
import logging
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.errors import ModelError
from lastword.runtime import self_check
from lastword.runtime.encoder import GraphEncoder
from lastword.runtime.self_check import check_encoder
from lastword.runtime.self_check.first_layers import keep_first_layers, keep_first_words
from lastword.runtime.signature import read_signature
from lastword.runtime.stored_graph import read_graph
from lastword.text.tokenizer import Tokenizer
from tests.support import encoders, flawed
from tests.support.decoders import TOKENS, assert_near, build, load, logits_after
from tests.support.families import TINY
from tests.support.flawed import check
from tests.support.invented import build_invented
from tests.support.tiny import FAMILIES, LONGROPE


def in_attention(**attributes):
    def edit(graph):
        for node in graph:
            if node.op_type == "GroupQueryAttention":
                for attribute in ir.convenience.convert_attributes(attributes):
                    node.attributes.add(attribute)

    return edit


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return build(tmp_path_factory.mktemp("llama"), num_hidden_layers=4)


@pytest.fixture(params=["small", "large"])
def each_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(self_check, "WHOLE_BYTES", 0)


@pytest.mark.parametrize("name", TINY)
def test_every_family_passes_in_bfloat16_whole_and_cut(tmp_path, kernels, monkeypatch, caplog, name):
    caplog.set_level(logging.INFO)
    folder = build_invented(tmp_path, TINY[name])
    check(folder, kernels, edit=flawed.round_activations)
    monkeypatch.setattr(self_check, "WHOLE_BYTES", 0)
    check(folder, kernels, gpu_kernels=kernels)
    assert "its first layers passed the self-check against the CPU" in caplog.text


@pytest.mark.parametrize("settings", [*FAMILIES.values(), LONGROPE], ids=[*FAMILIES, "longrope"])
def test_first_layers_pass_in_bfloat16(tmp_path, kernels, monkeypatch, settings):
    monkeypatch.setattr(self_check, "WHOLE_BYTES", 0)
    folder = build(tmp_path, **settings | {"num_hidden_layers": 4})
    loaded = check(folder, kernels, edit=flawed.round_activations, hidden_states=True)
    assert len(loaded.signature.caches) == 8


@pytest.mark.parametrize(
    ("planted", "finding"),
    [
        ({"edit": in_attention(do_rotary=0)}, r"logits of text 1 in a prompt differ by \d+"),
        ({"edit": in_attention(scale=0.125)}, "logits of text 1 in a prompt differ"),
        ({"fault": flawed.stale_inputs}, "logits of text 1 in the steps of one answer differ"),
        ({"fault": flawed.wrong_first_block}, "logits of text 1 in the steps of one answer differ"),
        ({"fault": flawed.swapped_rows}, r"logits of text 5 in the steps of a batch differ .*\(2 of"),
        ({"fault": flawed.overflow}, "hold NaN or infinity"),
        ({"fault": flawed.top_that_misses_the_best}, "top log-probabilities of text 1 in a prompt differ"),
        ({"fault": lambda: {"after": lambda batch, logits: 0 * logits}}, "are all the same"),
        ({"fault": lambda: {"before": lambda batch: 1 / 0}}, "could not run .*: division by zero"),
    ],
)
def test_a_fault_is_caught_and_named(llama, kernels, each_size, planted, finding):
    with pytest.raises(ModelError, match=finding):
        check(llama, kernels, gpu_kernels=kernels, **planted)


def test_a_large_models_later_layers_are_checked_against_themselves(llama, kernels, monkeypatch):
    monkeypatch.setattr(self_check, "WHOLE_BYTES", 0)
    faults = iter([{}, flawed.stale_inputs()])
    with pytest.raises(ModelError, match="the model failed the self-check against its own prompts"):
        check(llama, kernels, gpu_kernels=kernels, fault=lambda: next(faults))


def test_a_cache_with_room_for_one_text_is_checked_with_one(tmp_path, kernels, caplog):
    caplog.set_level(logging.INFO)
    folder = build(tmp_path, head_dim=256, num_key_value_heads=4, num_hidden_layers=6)
    loaded = check(folder, kernels, gpu_kernels=kernels, megabytes=1)
    assert loaded.decoder.cache.token_capacity < 48
    assert "passed" in caplog.text


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        (TINY["qwen3_moe"] | {"sliding_window": None, "mlp_only_layers": [], "decoder_sparse_step": 1}, 2),
        (TINY["qwen3_moe"] | {"mlp_only_layers": [0, 1, 2]}, 4),
        (TINY["olmo3"] | {"layer_types": ["sliding_attention"] * 4 + ["full_attention"] * 2}, 5),
    ],
)
def test_the_first_layers_end_once_each_kind_has_come(tmp_path, config, layers):
    model = read_graph(build_invented(tmp_path, config | {"num_hidden_layers": 6}) / "model.onnx")
    assert keep_first_layers(model)
    assert len(read_signature(model).caches) == 2 * layers
    kept = {name.split(".")[2] for name in model.graph.initializers if name.startswith("model.layers.")}
    assert kept <= set(map(str, range(layers + 1)))


@pytest.mark.parametrize(
    ("name", "precision", "is_tied", "words"),
    [
        ("granite", "int8", True, 4233),
        ("gemma4 with shared caches", "int4", True, 4233),
        ("olmo3", "fp16", False, 4233),
        ("olmo3", "bf16", False, 4233),
        ("olmo3", "fp32", False, 5001),  # whose head has a column for each word
    ],
)
def test_the_first_words_keep_their_logits(tmp_path, kernels, name, precision, is_tied, words):
    def read(path):
        keep_first_words(model := read_graph(path))
        return model

    sizes = {"vocab_size": 5001, "vocab_size_per_layer_input": 5001, "tie_word_embeddings": is_tied}
    folder = build_invented(tmp_path, TINY[name] | sizes, precision)
    cut, whole = (
        logits_after(load(folder, kernels, read=each).decoder, TOKENS, [50]) for each in (read, read_graph)
    )
    assert_near(cut, whole[:, :words], 1e-5)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (lambda texts, run: [states.astype(np.float16) for states in run(texts)], None),
        (lambda texts, run: [run([text[::-1]])[0][::-1] for text in texts], "a text alone differ"),
        (lambda texts, run: run(texts)[::-1], "text 1 in a batch have shape"),
        (lambda texts, run: [run([[*t, *[1] * (24 - len(t))]])[0][: len(t)] for t in texts], "in a batch"),
    ],
    ids=["halves", "positions", "order", "padding"],
)
def test_an_encoder_is_checked_alone_and_in_a_batch(tmp_path, fault, finding):
    folder = encoders.build(encoders.write_bert(tmp_path / "source"), tmp_path / "model")
    on_cpu = GraphEncoder(folder / "model.onnx", threads=1)
    on_gpu = SimpleNamespace(run=lambda texts: fault(texts, on_cpu.run))
    tokenizer = Tokenizer(folder / "tokenizer.json")
    checking = functools.partial(check_encoder, folder, tokenizer, 24, on_gpu, on_cpu)
    if finding is None:
        checking()
    else:
        with pytest.raises(ModelError, match=finding):
            checking()
