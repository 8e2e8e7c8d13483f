"""Where an adapter's base and files come from, and what is refused. tests/interop has PEFT's arithmetic."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from lastword.convert.pull import pull
from lastword.modelfiles.templates import read_template_sources
from tests.support.encoders import write_bert, write_json
from tests.support.families import CASES
from tests.support.mock_hub import ADAPTER_ID, HUB_ID, MockHub
from tests.support.pulling import LFS_POINTER, complaint_about, damage, graph_bytes
from tests.support.tiny import LLAMA, llama_tensors, sentencepiece, write_checkpoint
from tests.support.versions import loaded, pulled

UP = "model.layers.1.mlp.up_proj"
A, B = (f"base_model.model.{UP}.lora_{part}.weight" for part in "AB")


def zeros(*shape):
    return np.zeros(shape, np.float32)


def write_adapter(folder, base, tensors=None, **settings):
    """It adds 6 to one weight. A tensor that is None is left out."""
    a, b = zeros(2, 64), zeros(128, 2)
    a[1, 5], b[7, 1] = 1, 3
    config = {"peft_type": "LORA", "base_model_name_or_path": base and str(base), "r": 2, "lora_alpha": 4}
    write_json(folder / "adapter_config.json", config | settings)
    tensors = {
        name: tensor for name, tensor in ({A: a, B: b} | (tensors or {})).items() if tensor is not None
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


@pytest.fixture
def base(tmp_path):
    return write_checkpoint(tmp_path / "base")


@pytest.fixture
def merged(tmp_path):
    tensors = llama_tensors(LLAMA)
    tensors[f"{UP}.weight"][7, 5] += 6
    return graph_bytes(pulled(tmp_path / "merged", tensors=tensors))


def test_the_base_is_the_one_named_or_given_or_beside_the_adapter(tmp_path, base, merged, caplog):
    def graph(source, **options):
        return graph_bytes(pull(str(source), tmp_path / "model", **options))

    assert graph(base) != merged
    assert graph(write_adapter(tmp_path / "named", base)) == merged
    assert not caplog.text
    assert graph(base, adapter=str(write_adapter(tmp_path / "moved", "/gone/other"))) == merged
    assert "was trained on '/gone/other'" in caplog.text
    assert graph(write_adapter(base, "/gone/other")) == graph(base, adapter=str(base)) == merged


def test_from_the_hub_with_the_bases_revision_and_again_with_no_network(tmp_path, base, merged):
    adapter = write_adapter(tmp_path / "adapter", HUB_ID, revision="v2")
    save_file({"merged": zeros(1)}, adapter / "model.safetensors")
    versions = tmp_path / "repository/adapter"
    with MockHub(base, tmp_path, adapter) as hub:
        assert hub.pull(ADAPTER_ID).stdout == f"{versions}/1\n"
        assert f"/api/models/{HUB_ID}/revision/v2?blobs=true" in hub.paths
        assert hub.pull(ADAPTER_ID, "--version", 2, offline=True).stdout == f"{versions}/2\n"
        flags = ("--adapter", ADAPTER_ID, "--adapter-revision", "v3", "--version", 3)
        assert hub.pull(HUB_ID, *flags).stdout == f"{versions}/3\n"
        assert f"/api/models/{ADAPTER_ID}/revision/v3?blobs=true" in hub.paths
    assert [graph_bytes(versions / number) for number in "123"] == [merged] * 3


def test_an_adapters_own_files_replace_the_bases(tmp_path, base):
    adapter = write_adapter(tmp_path / "adapter", base)
    (base / "chat_template.jinja").write_text("base {{ messages[0].content }}")
    write_json(base / "special_tokens_map.json", {"eos_token": "<s>"})
    write_json(base / "generation_config.json", {"temperature": 0.5})
    write_json(adapter / "tokenizer_config.json", {"eos_token": "</s>"})
    folder = pull(str(adapter), tmp_path / "model")
    assert read_template_sources(folder)["default"].text.startswith("base")
    assert not (folder / "special_tokens_map.json").exists()

    write_json(adapter / "tokenizer_config.json", {"chat_template": "own {{ messages[0].content }}"})
    write_json(adapter / "generation_config.json", {"temperature": 0.25})
    write_json(adapter / "config.json", {"model_type": "other"})
    folder = pull(str(adapter), tmp_path / "model")
    assert read_template_sources(folder)["default"].text.startswith("own")
    assert json.loads((folder / "generation_config.json").read_text()) == {"temperature": 0.25}
    assert json.loads((folder / "config.json").read_text()) == LLAMA


def test_added_tokens_come_with_their_rows(tmp_path, base):
    table = np.ones((400, 64), np.float32)
    adapter = write_adapter(tmp_path / "adapter", base, {"base_model.model.model.embed_tokens.weight": table})
    tokenizer = sentencepiece()
    tokenizer.add_special_tokens([f"<added {index}>" for index in range(400 - tokenizer.get_vocab_size())])
    tokenizer.save(str(adapter / "tokenizer.json"))
    folder = pull(str(adapter), tmp_path / "model")
    assert (folder / "tokenizer.json").read_bytes() == (adapter / "tokenizer.json").read_bytes()
    assert json.loads((folder / "config.json").read_text())["vocab_size"] == 400
    loaded(folder)


def test_added_tokens_that_gemma_4s_second_table_lacks_are_refused(tmp_path):
    write_json((base := write_checkpoint(tmp_path / "base")) / "config.json", CASES["gemma-4-E2B-it"])
    adapter = write_adapter(tmp_path / "adapter", base, {"model.embed_tokens.weight": zeros(999, 64)})
    assert "vocab_size_per_layer_input" in complaint_about(adapter, tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        *({"peft_type": kind} for kind in ("IA3", "PROMPT_TUNING", "ADALORA")),
        *({"init_lora_weights": start} for start in ("pissa_niter_4", "olora", "loftq", "corda", "new")),
        {"alora_invocation_tokens": [5]},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"trainable_token_indices": [5]},
        {"use_qalora": True},
        {"use_next_years_variant": True},
        {"task_type": "SEQ_CLS"},
        {"r": "2"},
        {"rank_pattern": {"*.up_proj": 2}},
    ],
    ids=str,
)
def test_a_setting_that_we_cannot_merge_is_named_before_weights_are_read(tmp_path, base, settings):
    adapter = write_adapter(tmp_path / "adapter", base, **settings)
    for path in (base / "model.safetensors", adapter / "adapter_model.safetensors"):
        path.write_bytes(b"")
    assert f"adapter_config.json sets {next(iter(settings))}" in complaint_about(adapter, tmp_path)


def test_a_setting_that_we_do_not_know_may_be_off(tmp_path, base, merged):
    adapter = write_adapter(tmp_path / "adapter", base, use_new=False, new_config={}, new_tokens=None)
    assert graph_bytes(pull(str(adapter), tmp_path / "model")) == merged


@pytest.mark.parametrize(
    ("tensors", "settings", "named"),
    [
        ({A: zeros(2, 96)}, {}, "as [2, 96], but its settings and the base imply [2, 64]"),
        ({}, {"r": 4}, "imply [4, 64]"),
        ({B: None}, {}, f"no lora_B for {UP}"),
        ({}, {"use_dora": True}, "no lora_magnitude_vector"),
        ({A.replace("A.weight", "magnitude_vector"): zeros(128)}, {}, "settings have no place"),
        ({B.replace("weight", "bias"): zeros(128)}, {}, f"changes {UP}.bias, which the base lacks"),
        ({A.replace(".1.", ".2."): zeros(2, 64)}, {}, "changes model.layers.2.mlp.up_proj.weight"),
        ({"base_model.model.score.weight": zeros(2, 64)}, {}, "score.weight, which the base lacks"),
        ({"base_model.model.model.norm.weight": zeros(32)}, {}, "imply [64]"),
        ({A: None, B: None, "embed_tokens.lora_embedding_A": zeros(2)}, {"use_dora": True}, "an embedding"),
        ({A: None, B: None}, {}, "holds no LoRA weights"),
        ({B: zeros(128, 2) * np.nan}, {}, "NaN"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(tmp_path, base, tensors, settings, named):
    assert named in complaint_about(write_adapter(tmp_path / "adapter", base, tensors, **settings), tmp_path)


def test_an_adapter_for_a_shallower_model_is_refused_unless_it_chose_its_layers(tmp_path):
    deeper = write_checkpoint(tmp_path / "deeper", num_hidden_layers=3)
    adapter = write_adapter(tmp_path / "adapter", deeper, target_modules=["up_proj"])
    assert "is for 2 layers, and the base has 3" in complaint_about(adapter, tmp_path)
    for chosen in ({"layers_to_transform": 1}, {"target_modules": ["1.mlp.up_proj"]}):
        write_adapter(adapter, deeper, **{"target_modules": ["up_proj"]} | chosen)
        pull(str(adapter), tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "named"),
    [(lambda data: data[:-8], "cut short"), (lambda data: LFS_POINTER, "git lfs pull"), (None, "unpickle")],
)
def test_weights_that_cannot_be_read_are_named(tmp_path, base, change, named):
    adapter = write_adapter(tmp_path / "adapter", base)
    (adapter / "adapter_model.bin").touch()
    damage(adapter / "adapter_model.safetensors", change)
    assert named in complaint_about(adapter, tmp_path)


def test_a_checkpoint_beside_half_an_adapter_is_not_taken_for_the_model(tmp_path, base):
    (write_adapter(base, base) / "adapter_model.safetensors").unlink()
    assert "a copy without adapter_config.json" in complaint_about(base, tmp_path)


def test_a_base_that_cannot_be_used_leads_to_the_flag(tmp_path):
    qlora = write_checkpoint(tmp_path / "qlora", quantization_config={"quant_method": "bitsandbytes"})
    for base in (
        None,
        "/content/gone",
        "~no-such-user/gone",
        "C:\\models\\gone",
        qlora,
        tmp_path / "adapter",
    ):
        assert "--adapter" in complaint_about(write_adapter(tmp_path / "adapter", base), tmp_path)


def test_a_route_that_cannot_merge_never_gives_the_base(tmp_path):
    export = write_checkpoint(tmp_path / "export")
    (export / "model.safetensors").rename(export / "model.onnx")
    exported = write_checkpoint(tmp_path / "olmo", model_type="olmo")
    for base in (export, exported, write_bert(tmp_path / "electra", model_type="electra")):
        assert "merges an adapter only" in complaint_about(
            write_adapter(tmp_path / "adapter", base), tmp_path
        )


def test_flags_that_make_no_sense_are_refused(tmp_path, base):
    assert "has no adapter_config.json" in complaint_about(base, tmp_path, adapter=str(base))
    assert "needs --adapter" in complaint_about(base, tmp_path, adapter_revision="main")
    other = str(write_adapter(tmp_path / "other", base))
    assert "only one" in complaint_about(write_adapter(base, base), tmp_path, adapter=other)
